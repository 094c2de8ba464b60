//! Host entries as people type and paste them.

use proptest::prelude::*;

use super::*;

fn patterns(policy: &Policy) -> Vec<String> {
    policy.network.allow_rules().iter().map(|rule| rule.pattern.to_string()).collect()
}

#[test]
fn an_entry_means_what_was_meant() {
    for (typed, meant) in [
        (" API.Example.Test. ", "api.example.test"),
        ("\u{201c}a.test\u{201d}", "a.test"),
        ("\u{feff}a.test\u{200b}\u{a0}\r", "a.test"),
        ("Bücher.test", "xn--bcher-kva.test"),
        ("*.bücher.test:8443", "*.xn--bcher-kva.test:8443"),
        ("HTTPS://a.test/", "a.test:443"),
        ("http://a.test", "a.test:80"),
        ("wss://a.test:8443", "a.test:8443"),
        ("postgres://db.test", "db.test:5432"),
        ("https://a.test/v1/?q=1#top", "a.test:443/v1"),
        ("a.test:8443/v1/*", "a.test:8443/v1"),
        ("a.test/café", "a.test/caf%C3%A9"),
        ("a.test/@scope", "a.test/@scope"),
        ("a.test, b.test:22,c.test,", "a.test b.test:22 c.test"),
        ("a.test/x, @openai", "a.test/x api.openai.com"),
        ("192.0.2.0/24:22", "192.0.2.0/24:22"),
        ("192.0.2.1/32", "192.0.2.1"),
        ("http://192.0.2.1/24", "192.0.2.1:80/24"),
        ("2001:DB8::1", "[2001:db8::1]"),
        ("2001:db8::/32:*", "[2001:db8::]/32:*"),
        ("[::ffff:192.0.2.1]:22", "192.0.2.1:22"),
    ] {
        assert_eq!(patterns(&allowing(typed).unwrap()).join(" "), meant, "{typed:?}");
    }
}

#[test]
fn a_pasted_path_is_said_to_be_a_prefix() {
    let warnings = allowing("https://a.test/v1?key=canary").unwrap().warnings.join("\n");
    assert!(warnings.contains("prefix") && warnings.contains("query"), "{warnings}");
    assert!(!warnings.contains("canary"), "{warnings}");
}

#[test]
fn a_bad_entry_names_its_cause_from_a_flag_a_file_or_json() {
    for (entry, cause) in [
        ("", "blank"),
        ("  ", "blank"),
        (",", "blank"),
        ("a.test,,b.test", "blank"),
        ("a.test b.test", "commas between hosts"),
        ("a.test\0.b.test", "control character"),
        ("a..test", "two dots"),
        (".a.test", "*.example.com"),
        ("*a.test", "leading labels"),
        ("192.0.2.*", "192.0.2.0/24"),
        ("a.test:", "port"),
        ("a.test:0", "port"),
        ("a.test:65536", "port"),
        ("a.test:80-90", "port"),
        ("a.test:80,443", "cannot end in a number"),
        ("0x7f.1", "cannot end in a number"),
        ("2130706433", "cannot end in a number"),
        ("１２７.0.0.1", "cannot end in a number"),
        ("192.0.2.010", "leading zeros"),
        ("192.0.2.1/24", "192.0.2.0/24 for the range"),
        ("192.0.2.0/33", "length up to 32"),
        ("192.0.2.0:22/24", "ADDRESS/LENGTH[:PORT]"),
        ("https//a.test", "mistyped"),
        ("https:/a.test", "mistyped"),
        ("https://", "empty"),
        ("udp://a.test:53", "only TCP"),
        ("foo://a.test", "no known port"),
        ("ssh://a.test/repo", "HTTP only"),
        ("a.test/x/../y", "dot segment"),
        ("a.test/x*", "takes no `*`"),
        ("https://a.test/x,y", "%2C"),
        ("@github:22", "no port"),
    ] {
        let quoted = serde_json::to_string(entry).unwrap();
        let json = format!(r#"{{"network": {{"allow": [{quoted}]}}}}"#);
        assert_fails(allowing(entry), cause);
        assert_fails(load(&format!("network.deny = [{quoted}]")), cause);
        assert_fails(Draft::from_json(&json, Path::new("p.json")), cause);
    }
}

#[test]
fn a_password_in_a_url_is_refused_and_never_repeated() {
    for entry in [
        "https://me:canary@a.test/",
        "canary@a.test",
        "https://me:can ary,canary@a.test",
        "https://me:canary/x@a.test",
        "https://me:canary#@a.test",
    ] {
        for result in [
            allowing(entry),
            load(&format!("network.allow = ['{entry}']")),
            load(&format!("network.routes.'a.test:1' = '{entry}'")),
            load(&format!("secrets.refresh.url = '{entry}'")),
        ] {
            let error = result.unwrap_err().to_string();
            assert!(!error.contains("canary"), "{error}");
        }
    }
    assert_fails(allowing("https://me:canary@a.test/"), "user name or password");
    // Nor when the error is about something else on its line.
    let error = load("network.alow = ['https://me:canary@a.test?k=canary']").unwrap_err();
    assert!(error.to_string().contains("https://*********@a.test?********'"), "{error}");
}

const PIECES: &[&str] = &[
    "a",
    "test",
    ".",
    "*",
    ":",
    "/",
    "@",
    ",",
    "://",
    "https",
    "192.0.2.0",
    "24",
    "::",
    "[",
    "]",
    "ü",
    "%2f",
    " ",
    "?",
    "\u{1b}",
];

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_entry_gives_a_printable_error_or_rules_fit_for_a_header(
        pieces in prop::collection::vec(prop::sample::select(PIECES), 0..7),
    ) {
        match allowing(&pieces.concat()) {
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
            Ok(policy) => for rule in policy.network.allow_rules() {
                prop_assert!(rule.name.bytes().all(|byte| byte.is_ascii_graphic()));
            },
        }
    }
}
