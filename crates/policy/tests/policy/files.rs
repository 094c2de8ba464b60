//! The file formats, their errors and their schema.

use serde_json::{Value, json};
use stockade_policy::{decode_text, json_schema};

use super::*;

const SAMPLE: &str = "# caf\u{e9}\nversion = 1\n[network]\nallow = [\"a.test\"]\n";

fn from_json(text: &str) -> Result<Policy, PolicyError> {
    Draft::from_json(text, Path::new("/project/p.json"))?.compile(&Groups::default())
}

#[test]
fn encodings_and_line_ends_do_not_matter() {
    let marked = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let files: [Vec<u8>; 6] = [
        marked.clone().into(),
        SAMPLE.replace('\n', "\r").into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(SAMPLE, u16::to_le_bytes),
        SAMPLE.chars().map(|latin1| latin1 as u8).collect(),
    ];
    for bytes in files {
        assert_eq!(load(&decode_text(&bytes)).unwrap(), network(&["a.test"], &[]));
    }
    assert_fails(load(&decode_text(b"sandbox.mounts = ['caf\xe9']")), "save the file as UTF-8");
}

#[test]
fn an_error_shows_its_line_and_column() {
    let error = load("\u{feff}[network]\r\nallow = [\"é.test\", \"a..test\"]\r\n").unwrap_err();
    let expected = "\
/project/stockade.toml:2:20: the host name starts with a dot or has two dots in a row
  2 | allow = [\"é.test\", \"a..test\"]
    |                    ^";
    assert_eq!(error.to_string(), expected);

    let position = |text| from_json(text).unwrap_err().position();
    assert_eq!(position("{\"network\": {\n  \"allow\": [\"@nope\"]}}"), Some((2, 13)));
    assert_eq!(position("{\n \"netwrok\": {}}"), Some((2, 2)));
    assert_eq!(position("{\n\"version\": 1,\n}"), Some((3, 1)));
}

#[test]
fn a_bad_file_names_its_cause() {
    for (text, cause) in [
        ("[network]\nalow = []", "2:1: unknown key `alow` in [network]; did you mean `allow`?"),
        ("[Network]", "did you mean `network`?"),
        ("[[secret]]", "did you mean `secrets`?"),
        ("sandbox.workspace-mode = 'direct'", "did you mean `workspace_mode`?"),
        ("network.allowed_hosts = []", "did you mean `allow`?"),
        ("allow = ['a.test']", "belongs under [network]"),
        ("[network]\nversion = 1", "at the top of the file"),
        ("network.zzz = 1", "the keys here are allow, deny"),
        ("network = 'a.test'", "takes a table"),
        ("network.allow = [\u{201c}a.test\u{201d}]", "smart) quote"),
        ("[network]\n\u{a0}allow = []", "non-breaking space"),
        ("[network]\ndeny = []\ndeny = []", "3:1: duplicate key"),
        ("future = 1\nversion = 2", "upgrade"),
        ("```toml\nversion = 1\n```", "Markdown code fence"),
        ("// note\nversion = 1", "comments start with `#`"),
        ("[[scope.urls]]", "[scope] has no host"),
    ] {
        assert_fails(load(text), cause);
    }
    assert_fails(from_json(r#"{"network": {"deny": ["a.test"], "deny": []}}"#), "duplicate key");
    assert_fails(from_json(r#"{"network": {"allow": null}}"#), "not null");
    assert_fails(from_json("[]"), "takes a table");
    assert_fails(from_json("{\"version\": 1,\n}"), "remove the comma");
    assert_fails(from_json("{\"version\": 1 // note\n}"), "JSON has none");
}

#[test]
fn other_spellings_of_a_number_or_a_word_mean_the_same() {
    let json = r#"{"sandbox": {"processes": 2000.0, "host_ports": [8e1], "user": "ｒｏｏｔ"}}"#;
    let toml = "sandbox = { processes = 2_000, host_ports = ['80'], user = 'root' }";
    assert_eq!(from_json(json).unwrap(), load(toml).unwrap());
}

#[test]
fn a_hostile_file_gives_a_short_printable_error() {
    let deep = format!("{}{}", "[".repeat(20_000), "]".repeat(20_000));
    for result in [
        load("\"\\u001b[2J\" = 1 # \u{202e}"),
        load("a = \u{1b}[2J"),
        load(&format!("a = {deep}")),
        from_json(&deep),
        load(&"#".repeat(2 << 20)),
        load(&format!("{} = 1", "k".repeat(20_000))),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.len() < 2000 && !error.contains(['\u{1b}', '\u{202e}']), "{error:?}");
    }
}

#[test]
fn json_has_the_same_shape_as_toml() {
    let toml = "sandbox = { cpus = 2, mounts = ['data'] }
                network = { allow = ['a.test'], routes = { 'a.test:443' = '127.0.0.1:1' } }
                secrets = [{ env = 'KEY', hosts = ['b.test'], inject = 'bearer' }]";
    let json = json!({
        "sandbox": { "cpus": 2, "mounts": ["data"] },
        "network": { "allow": ["a.test"], "routes": { "a.test:443": "127.0.0.1:1" } },
        "secrets": [{ "env": "KEY", "hosts": ["b.test"], "inject": "bearer" }],
    });
    assert_eq!(from_json(&json.to_string()).unwrap(), load(toml).unwrap());
}

#[test]
fn the_canonical_form_ignores_spelling_but_not_meaning() {
    let form = |entry| allowing(entry).unwrap().canonical_json().to_string();
    assert_eq!(form("HTTPS://A.test./"), form("a.test:443"));
    assert_ne!(form("a.test"), form("a.test:443"));
}

/// The keys of a schema, each as the path to it.
fn schema_keys(schema: &Value, path: &[String], found: &mut Vec<Vec<String>>) {
    let table = schema.pointer("/anyOf/1").unwrap_or(schema);
    for (name, property) in table["properties"].as_object().into_iter().flatten() {
        let path = [path, std::slice::from_ref(name)].concat();
        schema_keys(property, &path, found);
        found.push(path);
    }
}

#[test]
fn every_key_of_the_schema_is_read_and_documented() {
    let manual = include_str!("../../../../docs/policy.md");
    let mut keys = Vec::new();
    schema_keys(&json_schema(), &[], &mut keys);
    assert!(keys.iter().any(|path| path == &["secrets", "refresh", "url"]));
    for path in keys {
        let name = path.last().unwrap();
        // No key takes a date, so a known one objects to the type and not to the name.
        assert_fails(load(&format!("{} = 2000-01-01", path.join("."))), &format!("`{name}` takes"));
        let mentions = [format!("`{name}`"), format!("[{name}]")];
        assert!(mentions.iter().any(|mention| manual.contains(mention)), "{name}");
    }
}
