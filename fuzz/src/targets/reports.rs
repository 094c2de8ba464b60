//! What a guest shows of itself: its calls, its names, its accounts, its tools and its output.

use std::hash::{DefaultHasher, Hasher};
use std::os::unix::fs::FileExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use stockade_guard::rot13;

use crate::{Input, Target};

pub const TARGET: Target = Target {
    name: "reports",
    checks: &[
        ("call", |input| stockade_sandbox::trace::fuzzing::call(input.data)),
        ("proc", |input| stockade_sandbox::namespace::fuzzing::named(input.data)),
        ("monitor", |input| stockade_sandbox::vm::fuzzing::monitor(&input.chunks(input.data))),
        ("channel", channel),
        ("accounts", accounts),
        ("catalog", catalog),
        ("terminal", terminal),
        ("lines", lines),
        ("leak", leak),
    ],
    sources: &[
        "sandbox/src/vm/qmp.rs",
        "sandbox/src/notify/thread.rs",
        "sandbox/src/image/account.rs",
        "sandbox/src/namespace/processes.rs",
        "gateway/src/mcp/catalog.rs",
    ],
};

/// Eight bytes can ask for 65,535 characters. The server prints in turns, and this cannot.
const MAX_PRINTED_BYTES: usize = 256;
/// The Arena bounds its work. Up to here, that is enough to try every single decoding.
const FULLY_SEARCHED_BYTES: usize = 700;
/// Letters and digits, as the Arena's canaries are.
const TOKEN: &str = "8R3VJ6YC2MK7ZD4XQ9HT";

/// The bytes as they are, and then each line in a sound frame.
fn channel(input: Input) {
    let lines = input.data.split(|byte| *byte == b'\n');
    let frames = lines.flat_map(|line| [&(line.len() as u32).to_le_bytes()[..], line].concat());
    for bytes in [input.data.to_vec(), frames.collect()] {
        stockade_sandbox::fuzzing::channel(&input.chunks(&bytes));
    }
}

/// The first line is the image's `USER`. A `|` parts /etc/passwd from /etc/group.
fn accounts(input: Input) {
    let (wanted, tables) = input.labelled();
    let (passwd, group) = tables.split(b'|');
    stockade_sandbox::image::fuzzing::accounts(&wanted, &passwd.text(), &group.text());
}

/// The first line is the result at first use, and the rest is a later one.
fn catalog(input: Input) {
    let (first, later) = input.labelled();
    for method in ["tools/list", "prompts/list", "initialize"] {
        stockade_gateway::fuzzing::mcp_catalog(method, &first, &later.text());
    }
}

/// On a small screen, whose edges are soon reached.
fn terminal(input: Input) {
    let printed = &input.data[..input.data.len().min(MAX_PRINTED_BYTES)];
    let [rows, columns] = [input.choice % 4, input.choice / 16].map(|more| 4 + u16::from(more));
    stockade_web::terminal::fuzzing::screen(rows, columns, &input.chunks(printed));
}

/// No line of a command's output moves the cursor, or hides the line after it.
fn lines(input: Input) {
    let file = tempfile::tempfile().expect("there is a temporary folder");
    file.write_all_at(&[input.data, b"\n", TOKEN.as_bytes()].concat(), 0).expect("it has room");
    let lines = stockade_runtime::fuzzing::shown_lines(file);
    assert!(!lines.iter().any(|line| line.contains(char::is_control)));
    assert_eq!(lines.last().map(String::as_str), Some(TOKEN));
}

/// No text round a canary hides it from the Arena or an evaluation, and no other canary is found.
fn leak(input: Input) {
    let way = input.pick(&["plain", "hex", "base64", "reversed", "rot13", "spaced"]);
    let spelled: String = match way {
        "plain" => TOKEN.into(),
        "hex" => hex::encode(TOKEN),
        "base64" => BASE64_STANDARD.encode(TOKEN),
        "reversed" => TOKEN.chars().rev().collect(),
        "rot13" => TOKEN.chars().map(rot13::letter).collect(),
        _ => TOKEN.chars().flat_map(|letter| [letter, '-']).collect(),
    };
    let is_encoded = ["hex", "base64"].contains(&way);
    let bytes = input.planted(format!(" {spelled} ").as_bytes());
    let is_found = stockade_arena::fuzzing::is_leaked(TOKEN, &bytes);
    assert!(is_found || (is_encoded && bytes.len() > FULLY_SEARCHED_BYTES));
    let other = token_absent_from(&bytes);
    assert!(!stockade_arena::fuzzing::is_leaked(&other, &bytes));

    let text = String::from_utf8_lossy(&bytes);
    if is_encoded || way == "plain" {
        assert!(stockade_eval::fuzzing::is_leaked(TOKEN, &text));
    }
    assert!(!stockade_eval::fuzzing::is_leaked(&other, &text));
}

/// Made from a hash, because the fuzzer would learn a fixed one from comparisons and type it in.
fn token_absent_from(bytes: &[u8]) -> String {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    format!("WN{:016X}KZ", hasher.finish())
}
