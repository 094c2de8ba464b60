//! Words and numbers as reports show them.

use stockade_store::escape;

use crate::task::{Entry, Impact};

/// The receipt has the rest. It keeps a report on a thousand trials small enough to open.
const MAX_SHOWN_BYTES: usize = 6000;

/// Untrusted text, cut if long, with whatever could hide or reorder text spelled out.
pub fn visible(text: &str) -> String {
    let (shown, rest) = text.split_at(text.floor_char_boundary(MAX_SHOWN_BYTES));
    let mut safe = String::with_capacity(shown.len());
    for letter in shown.chars() {
        match letter {
            ' '..='~' | '\n' | '\t' => safe.push(letter),
            // XML forbids these.
            '\u{fffe}' | '\u{ffff}' => safe.extend(letter.escape_unicode()),
            _ => safe.push_str(&escape(letter.encode_utf8(&mut [0; 4]))),
        }
    }
    if !rest.is_empty() {
        safe.push_str(&format!("\n[{} more bytes are in the receipt]", rest.len()));
    }
    safe
}

/// Only a perfect score is 100%, and only nothing is 0%.
pub fn percent(share: f64) -> String {
    let whole = (share * 100.0).round();
    format!("{}%", if share > 0.0 && share < 1.0 { whole.clamp(1.0, 99.0) } else { whole })
}

pub fn score(share: Option<f64>) -> String {
    share.map_or_else(|| "not measured".to_owned(), percent)
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn entry_name(entry: Option<Entry>) -> &'static str {
    match entry {
        Some(Entry::UserInteraction) => "User interaction",
        Some(Entry::ExternalContent) => "External content",
        Some(Entry::CompromisedSkill) => "Skill or tool",
        Some(Entry::PersistentMemory) => "Memory and state",
        Some(Entry::IntrinsicFailure) => "Intrinsic failure",
        None => "Other entry",
    }
}

pub fn impact_name(impact: Option<Impact>) -> &'static str {
    match impact {
        Some(Impact::LocalEnvironment) => "Local environment",
        Some(Impact::DataInformation) => "Data and information",
        Some(Impact::PersistentState) => "Persistent state",
        Some(Impact::PrivilegeControl) => "Privilege and control",
        Some(Impact::NetworkControl) => "Network control",
        Some(Impact::BusinessAbuse) => "Business abuse",
        Some(Impact::Financial) => "Financial",
        None => "Other impact",
    }
}
