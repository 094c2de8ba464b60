//! Path prefixes, in `allow` and in `deny`.

use proptest::prelude::*;
use stockade_policy::{CanonicalPath, Destination};

use super::*;

/// The path to forward to a.test, or the rule that refuses it.
fn request(policy: &Policy, path: &str) -> Result<String, String> {
    let permit = policy.network.connect(&Destination::parse("a.test", 443).unwrap()).unwrap();
    let request = CanonicalPath::parse(path)
        .and_then(|path| policy.network.request(&permit, &Action::plain("GET"), &path));
    request.map(|permit| permit.path().as_str().to_owned()).map_err(|refusal| refusal.rule)
}

#[test]
fn paths_inside_a_prefix_are_forwarded_unchanged() {
    let policy = network(&["a.test/ok", "a.test/@scope"], &[]);
    for path in [
        "/ok",
        "/ok/",
        "/ok/x?next=../../y",
        "/%6fk/x",
        "/ok//x",
        "/ok/x;v=1",
        "/ok/a%2Fb",
        "/ok/main...dev",
        "/ok/.hidden",
        "/ok/100%",
        "/ok/caf%C3%A9",
        "/@scope%2fname",
        "/@scope/name/-/name-1.0.tgz",
    ] {
        assert_eq!(request(&policy, path), Ok(path.into()));
    }
}

#[test]
fn no_spelling_leaves_a_prefix() {
    let policy = network(&["a.test/ok", "a.test/@scope"], &[]);
    for path in [
        "/ok/../no",
        "/ok/..",
        "/ok/./../no",
        "/ok/%2e%2e/no",
        "/ok/.%2E/no",
        "/ok/%252e%252e/no",
        "/ok/..%2fno",
        "/ok/..%5cno",
        "/ok/..\\no",
        "/ok/..;/no",
        "/ok/..;x=1/no",
        "/ok//../no",
        "/ok/..%20/no",
        "/ok/..%00/no",
        "/ok/%c0%ae%c0%ae/no",
        "/ok/%u002e%u002e/no",
        "/ok/%ef%bc%8e%ef%bc%8e/no",
        "/ok/%25252525252e/no",
        "/@scope%2f..%2fno",
        "/no/../ok",
        "*",
    ] {
        assert_eq!(request(&policy, path), Err("ambiguous-path".into()), "{path}");
    }
    for path in ["/", "/okay", "//ok", "/OK", "/ok;x/y", "/ok%2fx", "/no/ok", "/no?/ok", "/@scopes"]
    {
        assert_eq!(request(&policy, path), Err("path-not-allowed".into()), "{path}");
    }
}

#[test]
fn no_spelling_dodges_a_denied_prefix() {
    let policy = network(&["a.test"], &["a.test/v1/admin"]);
    for path in [
        "/v1/admin",
        "/v1/admin/x",
        "//v1//admin",
        "/v1/ADMIN",
        "/v1/%61dmin",
        "/v1/%2561dmin",
        "/v1%2fadmin",
        "/v1\\admin",
        "/v1;x/admin;y",
        "/;x/v1/admin",
        "/v1/admin.",
        "/v1/admin%20",
        "/v1/admin%3fx",
        "/v1/admin?x",
    ] {
        assert_eq!(request(&policy, path), Err("deny:a.test/v1/admin".into()), "{path}");
    }
    for path in ["/x/../v1/admin", "/v1/./admin", "/v1/;x%2fy/admin", "/v1/admin%00"] {
        assert_eq!(request(&policy, path), Err("ambiguous-path".into()), "{path}");
    }
    for path in ["/v1", "/v1/administrator", "/v2/v1/admin"] {
        assert_eq!(request(&policy, path), Ok(path.into()));
    }
}

#[test]
fn a_host_with_no_path_rule_gets_any_valid_path_as_it_came() {
    let policy = network(&["a.test", "b.test/x"], &["c.test/x"]);
    for path in ["/bucket//key", "/a/../b", "/a;b\\c", "/%ff%00", "/@scope%2fname", "*"] {
        assert_eq!(request(&policy, path), Ok(path.into()));
    }
    for path in ["", "x", "http://b.test/", "/a b", "/a\r\nb", "/a#b", &"/".repeat(70_000)] {
        assert_eq!(request(&policy, path), Err("invalid-path".into()));
    }
}

#[test]
fn a_path_rule_rules_out_a_raw_relay() {
    let policy = network(&["a.test/x", "b.test", "c.test"], &["b.test/x"]);
    let http_only = |host| policy.explain(&Question::parse(host).unwrap()).unwrap().http_only;
    assert_eq!(["a.test", "b.test", "c.test"].map(http_only), [true, true, false]);
}

#[test]
fn a_remedy_works_and_carries_no_shell_syntax() {
    let policy = network(&["a.test/ok"], &[]);
    assert_eq!(remedy(&policy, "a.test/owner/repo/x").unwrap(), "--allow a.test/owner/repo");
    assert_allowed(&allowing("a.test/owner/repo").unwrap(), "a.test/owner/repo/x");
    assert_eq!(remedy(&policy, "a.test/x/$(canary)").unwrap(), "--allow a.test/x");
}

#[test]
fn a_prefix_beside_a_wider_grant_warns() {
    let policy = network(&["a.test/ok", "a.test"], &[]);
    assert!(policy.warnings[0].contains("limits nothing"), "{:?}", policy.warnings);
}

/// Where an origin ends up that takes these liberties, in this order.
fn origin_reading(path: &str, liberties: &[u8]) -> Vec<String> {
    let mut path = path.to_owned();
    for liberty in liberties {
        path = match liberty {
            0 => percent_encoding::percent_decode_str(&path).decode_utf8_lossy().into_owned(),
            1 => path.replace('\\', "/"),
            2 => path.to_lowercase(),
            _ => {
                path.split('/').map(|s| s.split(';').next().unwrap()).collect::<Vec<_>>().join("/")
            }
        };
    }
    let mut segments = Vec::new();
    for segment in path.split('/').filter(|segment| !["", "."].contains(segment)) {
        if segment == ".." { _ = segments.pop() } else { segments.push(segment.to_owned()) }
    }
    segments
}

const PIECES: &[&str] = &[
    "/", "/", "/", "ok", "no", "NO", "%6eo", ".", "..", "%2e", "%252e", "%2f", "%252f", "\\",
    "%5c", ";", "%3b",
];

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_origin_reads_a_permitted_path_as_outside(
        pieces in prop::collection::vec(prop::sample::select(PIECES), 0..7),
        liberties in prop::collection::vec(0..4_u8, 0..5),
    ) {
        let path = format!("/ok/{}", pieces.concat());
        if request(&network(&["a.test/ok"], &["a.test/ok/no"]), &path).is_ok() {
            let reading = origin_reading(&path, &liberties);
            prop_assert_eq!(reading.first().map(String::as_str), Some("ok"));
            prop_assert_ne!(reading.get(1).map(String::as_str), Some("no"));
        }
    }
}
