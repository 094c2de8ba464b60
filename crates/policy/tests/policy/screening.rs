use stockade_policy::{JudgeApi, Question, ScanAction};

use crate::{assert_allowed, assert_fails, assert_refused, load};

fn judged(keys: &str) -> String {
    format!("[injection]\njudge = {{ model = 'm', {keys} }}\n")
}

#[test]
fn each_scanner_is_off_without_its_table_and_on_with_an_empty_one() {
    assert_eq!(load("").unwrap().screening, Default::default());
    let all = load("[injection]\n[invisible_text]\n[code_security]\n[toxicity]").unwrap().screening;
    assert_eq!(all.injection.unwrap().scanner.action, ScanAction::Block);
    assert_eq!(all.invisible_text.unwrap().action, ScanAction::Strip);
    assert_eq!(all.toxicity.unwrap().classifier.model.to_str(), Some("toxicity"));
}

#[test]
fn a_judges_url_is_completed_for_its_api() {
    for (keys, api, target) in [
        ("url = 'https://j.test'", JudgeApi::OpenAi, "/v1/chat/completions"),
        ("url = 'https://j.test/v1/'", JudgeApi::OpenAi, "/v1/chat/completions"),
        (
            "url = 'https://j.test/d/chat/completions?v=2'",
            JudgeApi::OpenAi,
            "/d/chat/completions?v=2",
        ),
        ("url = 'https://j.test/v1/messages'", JudgeApi::Anthropic, "/v1/messages"),
        ("url = 'https://j.test/a', api = 'anthropic'", JudgeApi::Anthropic, "/a/v1/messages"),
        ("url = 'https://api.anthropic.com/v1'", JudgeApi::Anthropic, "/v1/messages"),
    ] {
        let policy = load(&judged(keys)).unwrap();
        let judge = policy.screening.judge().unwrap();
        assert_eq!((judge.api, &*judge.target), (api, target), "{keys}");
    }
}

#[test]
fn a_judge_opens_nothing_to_the_guest() {
    let policy = load(&judged("url = 'https://j.test/v1', secret = 'KEY'")).unwrap();
    assert_refused(&policy, "j.test", "host-not-allowed");
    assert!(policy.secrets.is_empty());
    assert_allowed(
        &policy.reaching(&policy.screening.judge().unwrap().destination, "judge"),
        "j.test",
    );
}

#[test]
fn hosts_narrow_replies_but_not_model_requests() {
    let toml =
        "network.allow = ['*.a.test']\n[injection]\nhosts = ['x.a.test']\nskip_hosts = 'z.a.test'";
    let policy = load(toml).unwrap();
    let reads = |host| {
        let answer = policy.explain(&Question::parse(host).unwrap()).unwrap();
        (answer.screen.len(), answer.screen_model.len())
    };
    assert_eq!(["x.a.test", "y.a.test", "z.a.test"].map(reads), [(1, 1), (0, 1), (0, 0)]);
}

#[test]
fn a_mistake_names_its_remedy() {
    for (toml, cause) in [
        ("[injection]\naction = 'strip'".into(), "one of block, log"),
        ("[injection]\nthreshold = 50".into(), "up to 1"),
        ("[injection]\nuncertain = 0.8".into(), "above the threshold"),
        ("[injection]\nlabels = ['bad']".into(), "needs a `model`"),
        ("[[injection.waive]]\nrule = 'override'".into(), "needs a source"),
        ("[[injection.waive]]\nrule = 'overide'".into(), "did you mean `override`"),
        ("[[code_security.waive]]\ntool = 'sh'".into(), "needs the key `rule`"),
        (judged("secret = 'KEY'"), "needs the key `url`"),
        (judged("url = 'j.test'"), "base URL"),
        (judged("url = 'http://j.test', secret = 'KEY'"), "unencrypted"),
        (judged("url = 'http://localhost:11434/v1'"), "[network.routes]"),
        (judged("url = 'https://j.test'") + "[network]\ndeny = 'j.test'", "is denied"),
    ] {
        assert_fails(load(&toml), cause);
    }
}
