//! Methods in entries, and `only`.

use stockade_policy::{CanonicalPath, Destination};

use super::*;

fn only(allow: &[&str], only: &[&str]) -> Policy {
    load(&format!("[network]\nallow = {allow:?}\nonly = {only:?}")).unwrap()
}

/// The rule that refuses a request to a.test with one header, if any does.
fn refusal(policy: &Policy, method: &str, path: &str, header: (&str, &str)) -> Option<String> {
    let permit = policy.network.connect(&Destination::parse("a.test", 443).unwrap()).unwrap();
    let path = CanonicalPath::parse(path).unwrap();
    let action = Action::of(method, &path, [(header.0, header.1.as_bytes())].into_iter());
    policy.request(&permit, &action, &path).err().map(|refusal| refusal.rule)
}

#[test]
fn methods_limit_an_entry() {
    let policy = network(&["read a.test", "post  PUT a.test/v1"], &[]);
    for target in ["a.test/x", "HEAD a.test", "POST a.test/v1/x", "PUT a.test/v1", "a.test/./x"] {
        assert_allowed(&policy, target);
    }
    for target in ["POST a.test/x", "DELETE a.test/v1", "wss://a.test/v1"] {
        assert_refused(&policy, target, "method-not-allowed");
    }
    assert_refused(&policy, "POST a.test/v1/../x", "ambiguous-path");
    assert_eq!(verdict(&policy, "PUT a.test/v1").unwrap(), "allow:POST PUT a.test/v1");
    assert_eq!(remedy(&policy, "DELETE a.test/x/y/z").unwrap(), "--allow 'DELETE a.test/x/y'");
    assert!(policy.explain(&Question::parse("a.test").unwrap()).unwrap().http_only);
}

#[test]
fn no_other_spelling_of_a_method_gets_round_a_rule() {
    let (reads, no_delete) =
        (network(&["read a.test"], &[]), network(&["a.test"], &["DELETE a.test"]));
    let plain = ("accept", "*/*");
    for (method, path, header) in [
        ("GET", "/", ("x-http-method-override", "DELETE")),
        ("GET", "/", ("x_http_method_override", "get, delete")),
        ("GET", "/", ("x-http-method", "DELETE")),
        ("GET", "/", ("x-method-override", "DELETE")),
        ("GET", "/?a=1&_method=delete", plain),
        ("GET", "/?%5Fmethod=%44ELETE", plain),
        ("GET", "/?%24httpMethod=DELETE", plain),
        ("GET", "/", ("upgrade", "websocket")),
        ("delete", "/", plain),
    ] {
        assert!(refusal(&reads, method, path, header).is_some(), "{path} {header:?}");
        assert!(refusal(&no_delete, method, path, header).is_some(), "{path} {header:?}");
    }
    assert_eq!(refusal(&reads, "GET", "/?method=DELETE", ("x-http-method", "head")), None);
    assert_eq!(refusal(&no_delete, "POST", "/", plain), None);
}

#[test]
fn a_header_cannot_replace_a_path_that_rules_judge() {
    let header = ("x-original-url", "/admin");
    assert_eq!(
        refusal(&network(&["a.test/ok"], &[]), "GET", "/ok", header).unwrap(),
        "ambiguous-path"
    );
    assert_eq!(refusal(&network(&["read a.test"], &[]), "GET", "/ok", header), None);
}

#[test]
fn git_fetch_is_one_repository_and_no_push() {
    for entry in ["git-fetch a.test/acme/app", "git-fetch https://a.test/acme/app.git"] {
        let policy = network(&[entry], &[]);
        for target in [
            "a.test/acme/app.git/info/refs?service=git-upload-pack",
            "POST a.test/acme/app/git-upload-pack",
            "git-fetch a.test/acme/app.git",
        ] {
            assert_allowed(&policy, target);
        }
        for target in [
            "a.test/acme/app/info/refs?service=git-receive-pack",
            "a.test/acme/app/info/refs?service=git-upload-pack&service=git-receive-pack",
            "git-push a.test/acme/app",
            "git-fetch a.test/acme/app2",
            "git-fetch a.test/acme/app/../other",
            "POST a.test/acme/app/git-receive-pack?/git-upload-pack",
            "POST a.test/acme/app/issues",
            "a.test/acme/app",
        ] {
            assert!(verdict(&policy, target).is_err(), "{target}");
        }
    }
    let policy = network(&["a.test"], &["git-push a.test/acme/app"]);
    assert_allowed(&policy, "git-fetch a.test/acme/app");
    assert_allowed(&policy, "git-push a.test/acme/fork");
    assert_refused(&policy, "git-push a.test/ACME/app.git", "deny:git-push a.test/acme/app");
}

#[test]
fn only_narrows_whatever_allows_the_host_and_grants_nothing() {
    let policy =
        only(&["@github", "github.com:22"], &["git-fetch github.com/acme/app", "read b.test"]);
    assert_allowed(&policy, "git-fetch github.com/acme/app");
    assert_refused(&policy, "git-push github.com/acme/app", "only");
    assert_allowed(&policy, "POST api.github.com/x");
    assert_refused(&policy, "b.test/", "host-not-allowed");
    assert!(policy.warnings[0].contains("no entry allows"));
    assert!(policy.explain(&Question::parse("github.com:22").unwrap()).unwrap().http_only);

    let policy = only(&["@github"], &["read @github"]);
    assert_refused(&policy, "POST api.github.com/x", "only");
    assert_allowed(&policy, "api.github.com/x");
}

#[test]
fn a_key_is_attached_for_its_methods_alone() {
    let text = "network.allow = ['a.test']\nsecrets = { env = 'KEY', hosts = ['read a.test'] }";
    let keys =
        |target| load(text).unwrap().explain(&Question::parse(target).unwrap()).unwrap().secrets;
    assert_eq!((keys("a.test/").len(), keys("POST a.test/").len()), (1, 0));
}

#[test]
fn rules_that_could_not_hold_are_errors() {
    assert_fails(allowing("GET,POST a.test"), "spaces and no commas");
    assert_fails(allowing("DELTE a.test"), "did you mean `delete`");
    assert_fails(allowing("read ssh://a.test"), "HTTP only");
    assert_fails(load("network.only = ['a.test']"), "narrows nothing");
    assert_fails(load("network.passthrough = ['read a.test']"), "takes no methods");
    assert_fails(load("redact.hosts = ['read a.test']"), "takes no methods");
    for list in ["allow", "deny", "only"] {
        let text = format!("[network]\npassthrough = ['*.test']\n{list} = ['read a.test']");
        assert_fails(load(&text), "cannot be checked");
    }
}
