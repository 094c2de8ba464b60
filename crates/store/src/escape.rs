//! Guest text made safe to show.

use std::fmt::Write;

/// Spells out every character that could drive a terminal, start a line, reorder or hide text.
/// Backslashes are doubled, so guest text cannot pose as an escaped character.
pub fn escape(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character == '\\' || is_unsafe(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// The same for compact JSON, whose meaning is kept: JSON itself escapes only C0 controls.
pub fn escape_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if is_unsafe(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(safe, "\\u{unit:04x}");
            }
        } else {
            safe.push(character);
        }
    }
    safe
}

fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{feff}'
            | '\u{200b}'..='\u{200f}' // zero widths and direction marks
            | '\u{2028}'..='\u{202e}' // line separators and direction overrides
            | '\u{2060}'..='\u{206f}' // invisible operators and direction isolates
            | '\u{fff9}'..='\u{fffb}' // annotations
            | '\u{e0000}'..='\u{e007f}' // tags
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\x1b[2J\r\n\x7f\u{9b}\u{202e}\u{e0041}\\n";

    #[test]
    fn controls_and_invisible_characters_are_spelled_out() {
        assert_eq!(escape(HOSTILE), r"a\u{1b}[2J\r\n\u{7f}\u{9b}\u{202e}\u{e0041}\\n");
    }

    #[test]
    fn ordinary_text_is_unchanged() {
        assert_eq!(escape("/naïve/日本語?q='a b'"), "/naïve/日本語?q='a b'");
    }

    #[test]
    fn escaped_json_means_the_same() {
        let safe = escape_json(&serde_json::to_string(HOSTILE).unwrap());
        assert!(safe.bytes().all(|byte| byte.is_ascii_graphic()));
        assert_eq!(serde_json::from_str::<String>(&safe).unwrap(), HOSTILE);
    }
}
