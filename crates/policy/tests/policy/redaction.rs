use stockade_policy::RedactAction::{Allow, Block, Log, Redact};
use stockade_policy::{Bound, Direction, NamesModel, Question, RedactAction, Treatment};

use crate::{assert_fails, load};

fn treatment(toml: &str, target: &str, is_model: bool) -> Treatment {
    let Question { destination, path, .. } = Question::parse(target).unwrap();
    let bound = Bound { destination: &destination, path: path.as_ref(), is_model };
    load(toml).unwrap().redact.treatment(bound)
}

/// For a known value and for a pattern match.
fn actions(treatment: &Treatment, name: &str) -> (RedactAction, RedactAction) {
    (treatment.of_known(name), treatment.of_pattern(name))
}

#[test]
fn by_default_only_secrets_in_model_requests_are_rewritten() {
    let (model, other) = (treatment("", "a.test/", true), treatment("", "a.test/", false));
    assert_eq!(actions(&model, "api_key"), (Redact, Redact));
    assert_eq!(actions(&model, "email"), (Allow, Allow));
    assert_eq!(actions(&other, "api_key"), (Block, Log));
    assert!(model.rewrites() && !other.rewrites());
}

#[test]
fn the_action_reaches_listed_hosts_on_any_port_and_log_blocks_nowhere() {
    let toml = "redact = { types = 'Credit-Card', action = 'block', hosts = 'a.test/api' }";
    let at = |target| actions(&treatment(toml, target, false), "credit_card").1;
    assert_eq!(["a.test:8443/api/x", "a.test/x/../api", "a.test/x"].map(at), [Block, Block, Log]);
    let logging = treatment("redact.action = 'log'", "a.test/", false);
    assert_eq!(actions(&logging, "credential"), (Log, Log));
}

#[test]
fn the_first_matching_rule_decides_and_an_ambiguous_path_earns_no_waiver() {
    let toml = "redact.rules = [
        { hosts = 'a.test/open', action = 'allow' },
        { hosts = 'a.test', types = ['pii', 'api_key'], action = 'block' }]";
    let at = |target, name| actions(&treatment(toml, target, true), name).1;
    assert_eq!(at("a.test/open", "api_key"), Allow);
    assert_eq!(at("a.test/open/../shut", "api_key"), Block);
    assert_eq!(at("a.test/open", "email"), Block);
    assert_eq!((at("b.test/", "email"), at("b.test/", "api_key")), (Allow, Redact));
}

#[test]
fn a_secret_is_granted_to_the_named_hosts_only() {
    let toml = "redact.allow = [{ secrets = ['TOKEN', './.npmrc'], hosts = 'a.test' }]";
    assert_eq!(treatment(toml, "a.test/", false).granted, ["TOKEN", ".npmrc"]);
    assert!(treatment(toml, "b.test/", false).granted.is_empty());
}

#[test]
fn an_empty_list_of_types_turns_redaction_off_but_not_the_users_patterns() {
    assert!(load("").unwrap().redact.seeks_secrets());
    for off in ["redact.types = []", "redact.types = 'none'"] {
        assert!(load(off).unwrap().redact.sought().is_empty());
    }
    let own = load("redact = { types = [], patterns = { name = 'Case id', regex = 'C\\d+' } }");
    let own = own.unwrap().redact;
    assert_eq!((own.sought(), &*own.patterns[0].name), (vec!["custom"], "case_id"));
}

#[test]
fn settings_are_kept_as_written() {
    let policy = load(
        "redact = { types = 'pii', rehydrate = false, names_model = '~/ner' }
         transform = [{ regex = ' (a) ', replace = '' }, { regex = 'b', replace = '$$0', direction = 'inbound' }]",
    );
    let policy = policy.unwrap();
    assert!(!policy.redact.rehydrate);
    assert_eq!(policy.redact.names_model, Some(NamesModel::Folder("/home/me/ner".into())));
    assert_eq!(policy.canonical_json()["redact"]["names_model"], "/home/me/ner");
    assert_eq!((&*policy.transforms[0].regex, &*policy.transforms[0].replace), (" (a) ", ""));
    assert_eq!(policy.transforms[1].direction, Direction::Inbound);
}

#[test]
fn mistakes_are_explained() {
    for (text, cause) in [
        ("redact.types = ['emial']", "did you mean `email`?"),
        ("redact.rehydrate = 'no'", "true or false"),
        ("redact.exceptions = '(a'", "unclosed group"),
        ("redact.names_model = 'names'", "only when names are looked for"),
        ("redact.patterns = { name = 'a', regex = 'b*' }", "matches empty text"),
        ("redact.patterns = { name = '1]', regex = 'b' }", "a name is a letter"),
        ("redact.patterns = { regex = 'b' }", "needs the key `name`"),
        ("redact.rules = { action = 'log' }", "needs the key `hosts`"),
        ("redact.allow = { hosts = 'a.test' }", "needs the key `secrets`"),
        ("transform = { regex = '(a)', replace = '$1st' }", "the group `1st`"),
        ("transform = { regex = 'a' }", "needs the key `replace`"),
        ("network.passthrough = 'a.test'\nredact.hosts = 'a.test'", "cannot be read"),
    ] {
        assert_fails(load(text), cause);
    }
}
