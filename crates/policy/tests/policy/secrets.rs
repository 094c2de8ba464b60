//! Secret bindings, and where their values may go.

use stockade_policy::{CanonicalPath, Destination, Injection};

use super::*;

fn flags(secrets: &[&str]) -> Flags {
    Flags { secrets: secrets.iter().map(ToString::to_string).collect(), ..Flags::default() }
}

fn table(env: &str, host: &str, rest: &str) -> String {
    format!("[[secrets]]\nenv = '{env}'\nhosts = ['{host}']\n{rest}\n")
}

fn attached(policy: &Policy, url: &str) -> Vec<String> {
    policy.explain(&Question::parse(url).unwrap()).unwrap().secrets
}

#[test]
fn a_key_is_attached_only_over_tls_at_its_own_host_port_and_path() {
    let text = "network.allow = ['b.test', 'a.test:8443', 'c.test']";
    let policy = load_with(text, &flags(&["KEY@a.test", "OTHER@c.test/v1"])).unwrap();
    assert_eq!(verdict(&policy, "a.test"), Ok("secret:KEY".into()));
    assert_eq!(attached(&policy, "https://a.test/"), ["KEY"]);
    assert_eq!(attached(&policy, "https://c.test/v1/x"), ["OTHER"]);
    for url in [
        "http://a.test/",
        "http://a.test:443/",
        "https://a.test:8443/",
        "https://b.test/",
        "https://c.test/v2",
        "https://c.test/v1/../v2",
    ] {
        assert_eq!(attached(&policy, url), [""; 0], "{url}");
    }
    assert!(policy.explain(&Question::parse("a.test").unwrap()).unwrap().http_only);
    let denied = load_with("network.deny = ['a.test']", &flags(&["KEY@a.test"])).unwrap();
    assert_refused(&denied, "a.test", "deny:a.test");
}

#[test]
fn flags_add_hosts_to_the_secret_of_that_name() {
    let text = table("KEY", "a.test", "name = 'work-key'\ninject = 'header'\nheader = 'X-Key'");
    let policy = load_with(&text, &flags(&["KEY@b.test", "KEY@@openai"])).unwrap();
    let [binding] = &policy.secrets[..] else { panic!("{:?}", policy.secrets) };
    assert_eq!((binding.name.as_str(), binding.hosts.len()), ("work-key", 3));
    assert_eq!(binding.inject, Injection::Header { header: "x-key".into() });
}

#[test]
fn two_secrets_cannot_compete_for_one_place() {
    let (key, other) = ("inject = 'header'\nheader = 'x-key'", "inject = 'header'\nheader = 'x-b'");
    let (bearer, query) = ("inject = 'bearer'", "inject = 'query'\nparam = 'k'");
    let both = |one, two| load(&(table("A", "a.test", one) + &table("B", "*.test", two)));
    for (one, two) in
        [("", ""), ("", key), (key, key), (bearer, "inject = 'basic'"), (query, query)]
    {
        assert_fails(both(one, two), "A and B would compete for the same decoy");
    }
    for (one, two) in [(key, other), (bearer, key), ("", query)] {
        assert_eq!(attached(&both(one, two).unwrap(), "https://a.test/"), ["A", "B"]);
    }
    let apart = load_with("", &flags(&["A@a.test/x", "B@a.test/y", "C@a.test:8443"])).unwrap();
    assert_eq!(attached(&apart, "https://a.test/y"), ["B"]);
}

#[test]
fn a_bad_binding_names_its_cause() {
    for (host, rest, cause) in [
        ("*", "", "any host"),
        ("192.0.2.0/24", "", "range"),
        ("http://a.test", "", "over TLS"),
        ("a.test", "inject = 'baerer'", "did you mean `bearer`?"),
        ("a.test", "inject = 'header'", "needs the key `header`"),
        ("a.test", "inject = 'query'", "needs the key `param`"),
        ("a.test", "header = 'x-key'", "only with inject = \"header\""),
        ("a.test", "inject = 'bearer'\nregion = 'x'", "only with inject = \"sigv4\""),
        ("a.test", "inject = 'header'\nheader = 'x: y'", "cannot contain ':'"),
        ("a.test", "inject = 'header'\nheader = 'Host'", "cannot carry a key"),
        ("a.test", "inject = 'basic'\nusername = 'a:b'", "cannot contain ':'"),
        ("a.test", "inject = 'sigv4'\naccess_key_env = 'KEY'", "different variables"),
        ("a.test", "refresh = { url = 'http://a.test/t' }", "https URL"),
        ("a.test", "refresh = { fields = ['t'] }", "needs a `url`"),
        ("a.test", "[network]\npassthrough = ['*.test']", "leaves its TLS unopened"),
        ("a.test", "[sandbox]\nenv = ['KEY']", "real value in the sandbox"),
        ("a.test", "name = 'REAL'\n[sandbox]\nenv = ['REAL']", "real value in the sandbox"),
    ] {
        assert_fails(load(&table("KEY", host, rest)), cause);
    }
    assert_fails(
        load("[[secrets]]\nenv = 'KEY'"),
        "stockade.toml:1:1: the secret KEY needs `hosts`",
    );
    assert_fails(load("[[secrets]]\nhosts = ['a.test']"), "needs `env`");
    assert_fails(load("[[secrets]]\nname = 'a b'"), "`name` names a vault entry");
    assert_fails(load("[injection.judge]\nsecret = 'a b'"), "`secret` names a vault entry");
}

#[test]
fn a_value_typed_by_mistake_is_never_repeated() {
    let typed =
        ["KEY=canary@a.test", "KEY=canary", "KEY=a@canary@a.test", "sk-canary@a.test", "canary"];
    let from_flags = typed.map(|flag| load_with("", &flags(&[flag])));
    let lines = ["value = 'canary'", "value = canary", "name = 'a canary'", "content = 'canary'"];
    let from_files = lines.map(|line| load(&table("KEY", "a.test", line)));
    let as_env = [load(&table("KEY=canary", "a.test", "")), load("sandbox.env = ['a b=canary']")];
    for result in from_flags.into_iter().chain(from_files).chain(as_env) {
        let error = result.unwrap_err().to_string();
        assert!(!error.contains("canary"), "{error}");
    }
    assert_fails(load_with("", &flags(&[typed[0]])), "stockade secret set");
}

#[test]
fn sigv4_holds_decoys_in_all_its_variables() {
    let text = table("SECRET", "a.test", "inject = 'sigv4'\nsession_token_env = 'TOKEN'");
    let policy = load(&text).unwrap();
    let variables: Vec<_> = policy.secrets[0].variables().collect();
    assert_eq!(variables, ["SECRET", "AWS_ACCESS_KEY_ID", "TOKEN"]);
}

#[test]
fn a_refresh_endpoint_is_allowed_and_recognised_in_any_spelling() {
    let text = table("KEY", "a.test", "refresh.url = 'https://auth.test/token'");
    let policy = load(&text).unwrap();
    assert_allowed(&policy, "https://auth.test/token");
    assert_refused(&policy, "https://auth.test/other", "path-not-allowed");
    assert_eq!(policy.secrets[0].refresh.as_ref().unwrap().fields.len(), 3);

    let policy = load(&format!("network.allow = 'auth.test'\n{text}")).unwrap();
    let permit = policy.network.connect(&Destination::parse("auth.test", 443).unwrap()).unwrap();
    let is_refresh = |path| {
        let request = policy.network.request(
            &permit,
            &Action::plain("GET"),
            &CanonicalPath::parse(path).unwrap(),
        );
        !policy.refreshes_for(&request.unwrap()).is_empty()
    };
    assert_eq!(
        ["/token", "//Token", "/x/../token", "/x"].map(is_refresh),
        [true, true, true, false]
    );
}
