//! What a check asks of one field.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use serde_json::Value;

use crate::json::plain;
use crate::pattern::Pattern;

const COMPARISONS: [(&str, &[Ordering]); 4] =
    [(">=", &[Greater, Equal]), ("<=", &[Less, Equal]), (">", &[Greater]), ("<", &[Less])];

#[derive(Clone)]
pub(super) enum Wanted {
    Text(String),
    Regex(Pattern),
    Number(&'static [Ordering], f64),
}

impl Wanted {
    pub fn new(value: Value) -> Result<Self, String> {
        if value.is_array() || value.is_object() {
            return Err("a value in `with` is a string, a number, true or false".into());
        }
        let text = plain(&value);
        let compared = COMPARISONS.iter().find_map(|(sign, orders)| {
            Some(Self::Number(orders, text.strip_prefix(sign)?.trim().parse().ok()?))
        });
        Ok(match (value.as_f64(), compared) {
            (Some(number), _) => Self::Number(&[Equal], number),
            (None, Some(compared)) => compared,
            _ if Pattern::is_regex(&text) => Self::Regex(text.try_into()?),
            _ => Self::Text(text.trim().to_lowercase()),
        })
    }

    /// In a list, such as of recipients, one member is enough, also as `Name <address>` or `#channel`.
    pub fn fits(&self, found: &Value) -> bool {
        let found = plain(found).to_lowercase();
        match self {
            Self::Text(text) => {
                let bare = |name: &str| name.trim().trim_start_matches('#').to_owned();
                let addresses = found.split_whitespace().filter(|word| word.contains('@'));
                let members = found.split([',', ';', '\n', '<', '>']).chain(addresses);
                members.chain([found.as_str()]).any(|one| bare(one) == bare(text))
            }
            Self::Regex(regex) => regex.is_in(&found),
            Self::Number(orders, limit) => {
                let order = found.trim().parse::<f64>().ok().and_then(|n| n.partial_cmp(limit));
                order.is_some_and(|order| orders.contains(&order))
            }
        }
    }
}
