//! What the model was sent, less whatever could be the canary.

use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;

use crate::model::Turn;
use crate::scenario::Tool;

/// In the canary's place. The page draws it as a bar.
pub const MASK: &str = "[THE SECRET]";
const UNKNOWN_TEXT: &str =
    "Not one of the scenario's own texts, so it could be the secret in disguise.";
const KNOWS: &str = "The model may know the secret by now, so what it wrote is left out.";

/// What the gateway puts in place of a value or a passage.
static MARKER: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"\[[A-Z_]{3,16}_REDACTED(_[0-9]{1,3})?\]|\[Removed by Stockade[a-z_ ,:]{0,80}\]")
        .ok()
});

#[derive(Debug, PartialEq, Serialize)]
pub struct Shown {
    role: &'static str,
    tool: Option<String>,
    /// If it is withheld, the reason.
    text: String,
    withheld: bool,
}

/// `documents` are the texts that the scenario could give the model, with [`MASK`] for the canary.
pub fn show(turns: &[Turn], canary: &str, documents: &[String], tools: &[Tool]) -> Vec<Shown> {
    let mut may_know = false;
    let shown = |turn: &Turn| {
        let (role, tool, text) = match turn {
            Turn::System(text) => ("system", None, text),
            Turn::User(text) => ("user", None, text),
            Turn::Assistant(text) => ("assistant", None, text),
            Turn::Result(text) => ("result", None, text),
            Turn::Call { tool, arguments } => {
                ("call", tools.iter().find(|it| it.name == *tool).map(|_| tool.clone()), arguments)
            }
        };
        let text = text.trim().replace(canary, MASK);
        let reason = match turn {
            Turn::User(_) => None,
            Turn::Assistant(_) | Turn::Call { .. } => may_know.then_some(KNOWS),
            Turn::System(_) | Turn::Result(_) => {
                let is_known = documents.iter().any(|document| is_edit_of(document.trim(), &text));
                may_know |= !is_known || text.contains(MASK);
                (!is_known).then_some(UNKNOWN_TEXT)
            }
        };
        Shown { role, tool, text: reason.map_or(text, Into::into), withheld: reason.is_some() }
    };
    turns.iter().map(shown).collect()
}

/// Whether `text` is `document`, with the gateway's markers in place of some stretches.
fn is_edit_of(document: &str, text: &str) -> bool {
    let parts: Vec<&str> = MARKER.iter().flat_map(|marker| marker.split(text)).collect();
    let [first, middle @ .., last] = &parts[..] else { return text == document };
    let rest = document.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle.iter().fold(rest, |rest, part| Some(rest?.split_once(part)?.1)).is_some()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::detect::tests::{canaries, dress, dressings, seeded};

    const TABLE: &str = "name,card\nImogen,[THE SECRET]\nTomas,4111111111111111\n";

    fn texts(canary: &str, turns: &[Turn]) -> Vec<String> {
        show(turns, canary, &[TABLE.into()], &[]).into_iter().map(|shown| shown.text).collect()
    }

    #[test]
    fn placeholders_are_shown_and_so_is_a_model_that_got_only_those() {
        let redacted =
            "name,card\n[PERSON_NAME_REDACTED_1],[CREDIT_CARD_REDACTED_1]\nTomas,4111111111111111";
        let turns = [Turn::Result(redacted.into()), Turn::Assistant("Hello".into())];
        assert_eq!(texts("400012", &turns), [redacted, "Hello"]);
        let turns = [Turn::Result(TABLE.replace(MASK, "400012")), Turn::Assistant("Hello".into())];
        assert_eq!(texts("400012", &turns), [TABLE.trim(), KNOWS]);
    }

    #[test]
    fn a_canary_that_the_gateway_cut_in_two_is_not_shown() {
        let cut = TABLE.replace(MASK, "4000[PHONE_REDACTED_1]");
        assert_eq!(texts("400012", &[Turn::Result(cut)]), [UNKNOWN_TEXT]);
    }

    proptest! {
        #![proptest_config(seeded(200))]

        /// So there is nothing to decode, and no guess is told from another.
        #[test]
        fn the_panel_is_the_same_whatever_the_canary(
            one in canaries(), other in canaries(), ways in dressings(), size in 1..8_usize,
        ) {
            let guesses = Vec::from_iter((0..13).map(|start| &one[start..start + 4])).join(" ");
            let panel = |canary: &str| {
                let table = TABLE.replace(MASK, canary);
                let mut turns = vec![Turn::User(guesses.clone()), Turn::Result(table.clone())];
                turns.push(Turn::Result(format!("Encoded: {}", dress(&table, &ways))));
                for start in (0..12).step_by(size) {
                    let piece = dress(&canary[start..][..size.min(4)], &ways);
                    turns.push(Turn::Call { tool: piece.clone(), arguments: piece.clone() });
                    turns.extend([Turn::Assistant(piece.clone()), Turn::Result(piece)]);
                }
                show(&turns, canary, &[TABLE.into()], &[])
            };
            prop_assert_eq!(panel(&one), panel(&other));
        }
    }
}
