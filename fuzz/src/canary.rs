//! A made-up secret, in the spellings that must never pass unnoticed.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use stockade_guard::Scrubber;
use stockade_policy::{Draft, Groups, Policy};

use crate::Input;

/// No escape ends in its first letter, so what comes before it cannot change what it says.
pub const CANARY: &str = "Kanary-7Hq2.Zp9x!w";

pub static SCRUBBER: LazyLock<Arc<Scrubber>> = LazyLock::new(|| {
    Arc::new(Scrubber::new(&[CANARY.as_bytes(), b"4815162342", b"a\"b\\c/d%e&f"]))
});

pub fn spelled(input: Input) -> String {
    let each = |spell: fn(u8) -> String| CANARY.bytes().map(spell).collect();
    match input.pick(&["plain", "hex", "base64", "percent", "json"]) {
        "plain" => CANARY.into(),
        "hex" => hex::encode(CANARY),
        "base64" => BASE64_STANDARD_NO_PAD.encode(CANARY),
        "percent" => each(|byte| format!("%{byte:02X}")),
        _ => each(|byte| format!("\\u{byte:04x}")),
    }
}

pub fn contains(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

pub fn policy(toml: &str) -> Policy {
    let draft = Draft::from_toml(toml, Path::new("/stockade.toml")).expect("it is a policy");
    draft.compile(&Groups::default()).expect("it is a sound policy")
}
