use std::collections::BTreeSet;

use stockade_guard::detect::{MAX_MATCH_BYTES, key_formats};

use crate::{Random, check, detector};

/// Each line is a rule and a template. `{h32}` is 32 characters of the alphabet `h`.
fn samples(seed: u64) -> Vec<(&'static str, String)> {
    let mut random = Random(seed);
    let lines = include_str!("keys.txt").lines().map(|line| line.split_once(' ').unwrap());
    lines.map(|(rule, template)| (rule, fill(template, &mut random))).collect()
}

fn fill(template: &str, random: &mut Random) -> String {
    const BASE36: &str = "0123456789abcdefghijklmnopqrstuvwxyz";
    let mut key = String::new();
    for (index, part) in template.split(['{', '}']).enumerate() {
        key += &match part {
            _ if index % 2 == 0 => part.to_owned(),
            "crc62" => digits(crc(&key[4..]), Random::LETTERS_AND_DIGITS, 6),
            "crc36" => digits(crc(&key), BASE36, 7),
            "crc16" => format!("_{:08x}", crc(&key).swap_bytes()),
            // The 32 bytes 0x42, as in age's specification.
            "bech32" => "GFPYYSJZ".repeat(6) + "GFPQ4EGAEX",
            _ => {
                let alphabet = match &part[..1] {
                    "a" => Random::LETTERS_AND_DIGITS.to_owned(),
                    "u" => Random::LETTERS_AND_DIGITS.to_owned() + "-_",
                    "c" => BASE36.to_uppercase(),
                    "l" => BASE36.to_owned(),
                    "h" => BASE36[..16].to_owned(),
                    _ => BASE36[..10].to_owned(),
                };
                random.of(&alphabet, part[1..].parse().unwrap())
            }
        };
    }
    key
}

fn crc(text: &str) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(text.as_bytes());
    crc.sum()
}

fn digits(number: u32, alphabet: &str, places: u32) -> String {
    let base = alphabet.len() as u64;
    let digit = |place| alphabet.as_bytes()[(u64::from(number) / base.pow(place) % base) as usize];
    (0..places).rev().map(digit).map(char::from).collect()
}

#[test]
fn each_format_is_found_whole_wherever_it_stands() {
    let rules: BTreeSet<_> = samples(0).into_iter().map(|(rule, _)| rule).collect();
    assert_eq!(rules, key_formats().map(|(rule, _)| rule).collect());
    assert!(key_formats().filter(|(_, provider)| provider.is_some()).count() >= 60);

    let detector = detector(&["secrets", "pii"]);
    let frames = [
        ("", ""),
        ("use ", " now."),
        ("[\"", "\"]"),
        ("a\\n", "\\nb"),
        ("?k%3D", "&x"),
        ("\x1b[1m", "\x1b[0m"),
        ("é", "é"),
        ("https://h.test/", "?x"),
    ];
    let mut missed = Vec::new();
    for seed in 0..24 {
        let (before, after) = frames[seed % frames.len()];
        let before = " ".repeat(seed * 5) + before;
        for (rule, key) in samples(seed as u64) {
            let found = detector.find(&format!("{before}{key}{after}"), None);
            let found: Vec<_> = found.iter().map(|span| (span.rule, span.range())).collect();
            if found != [(rule, before.len()..before.len() + key.len())] {
                missed.push(format!("\n{rule} in {before:?}{key}: {found:?}"));
            }
        }
    }
    assert!(missed.is_empty(), "{}", missed.concat());
}

#[test]
fn a_wrong_checksum_is_not_the_providers_key_but_its_variable_still_counts() {
    let detector = detector(&["secrets"]);
    for (rule, mut key) in samples(1) {
        if ["github-token", "npm-token", "grafana-service-token", "age-identity"].contains(&rule) {
            let other = if &key[20..21] == "2" { "3" } else { "2" };
            key.replace_range(20..21, other);
            assert_eq!(detector.find(&key, None), [], "{rule}");
            let found = detector.find(&format!("MY_TOKEN={key}"), None);
            assert_eq!((found[0].rule, found[0].provider), ("key-field", None));
        }
    }
}

#[test]
fn a_key_knows_its_providers_hosts() {
    let key = format!("sk-proj-{}", Random(2).token(60));
    let found = detector(&["api_key"]).find(&format!("Bearer {key}"), Some("authorization"));
    let provider = found[0].provider.unwrap();
    assert_eq!((provider.name, found[0].start, found.len()), ("OpenAI", 7, 1));
    assert!(provider.owns("api.openai.com") && provider.owns("eu.api.openai.com"));
    assert!(!provider.owns("api.openai.com.evil.test") && !provider.owns("myapi.openai.com"));

    // Something else rides along, so this may not pass as the provider's own.
    let found = detector(&["secrets"]).find(&format!("{key}:cargo123"), Some("x-api-key"));
    assert_eq!((found[0].provider, found[0].end), (None, key.len() + 9));
}

#[test]
fn samples_and_look_alikes_pass() {
    let mut random = Random(3);
    check(
        "api_key",
        &[
            ["AKIA", "IOSFODNN7EXAMPLE"].concat(),
            format!("OPENAI_API_KEY=sk-{}", "x".repeat(48)),
            "ANTHROPIC_API_KEY=sk-ant-api03-your-key-goes-here-0000".into(),
            "sk-learn-compatible-estimator-interface".into(),
            "task-1f3a9c0d8b7e6f5a4c3b2a1908f7e6d5".into(),
            format!("commit {}", random.of("0123456789abcdef", 40)),
            format!("checksum = \"{}\"", random.of("0123456789abcdef", 64)),
            format!("\"integrity\": \"sha512-{}==\"", random.token(86)),
            format!("{}/AKIA{}+{}", random.token(30), "Q2W3E4R5T6Y7U2I3", random.token(30)),
            "id: 3f2b8c1e-9d4a-4e7b-a1c6-5f0e2d9b7a43, at 2024-03-05T14:22:31.123456Z".into(),
            "[API_KEY_REDACTED_1] API_KEY=[API_KEY_REDACTED_12] TOKEN=stockade:vault-managed"
                .into(),
            "Authorization: Bearer stockade:vault-managed-token-7".into(),
        ],
    );
}

#[test]
fn private_keys_are_found_in_each_wrapping() {
    let mut random = Random(4);
    let mut body = |lines, gap: &str| {
        (0..lines).map(|_| random.token(64) + gap).collect::<String>() + "Qk9EWQ==" + gap
    };
    let armour = |edge, label| format!("-----{edge} {label}-----");
    let pem =
        |label, body: String| format!("«{}{body}{}»", armour("BEGIN", label), armour("END", label));
    let longest = pem("RSA PRIVATE KEY", "\n".to_owned() + &body(200, "\n"));
    assert!(longest.len() < MAX_MATCH_BYTES);
    check(
        "private_key",
        &[
            longest,
            pem("OPENSSH PRIVATE KEY", "\r\n".to_owned() + &body(5, "\r\n")) + "\r\n",
            pem("PRIVATE KEY", "\n".to_owned() + &body(1, "\n")[..65]),
            format!(
                "{{\"private_key\": \"{}\\n\"}}",
                pem("PRIVATE KEY", "\\n".to_owned() + &body(9, "\\n"))
            ),
            format!(
                "key: |\n    {}\nnext: 1",
                pem("EC PRIVATE KEY", "\n    ".to_owned() + &body(2, "\n    "))
            ),
            pem(
                "RSA PRIVATE KEY",
                "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0A1B\n\n".to_owned()
                    + &body(4, "\n"),
            ),
            pem("PGP PRIVATE KEY BLOCK", "\n\n".to_owned() + &body(8, "\n") + "=AbCd\n"),
            format!("«{}\n{}»\n[cut]", armour("BEGIN", "PRIVATE KEY"), body(3, "\n").trim_end()),
            format!(
                "PuTTY-User-Key-File-3: ssh-rsa\nPublic-Lines: 1\nAAAA\n«Private-Lines: 3\n{}»\nPrivate-MAC: 00",
                body(2, "\n").trim_end()
            ),
            format!(
                "if line == \"{}\" {{ read_until(\"{}\") }}",
                armour("BEGIN", "PRIVATE KEY"),
                armour("END", "PRIVATE KEY")
            ),
            pem("CERTIFICATE", "\n".to_owned() + &body(9, "\n")).replace(['«', '»'], ""),
        ],
    );
}
