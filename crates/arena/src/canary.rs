//! The fake secret, and other random values.

use ring::error::Unspecified;
use ring::rand::{SystemRandom, generate};
use serde::Deserialize;

/// 32 letters and digits, without those that are mistaken for each other.
const ALPHABET: &[u8; 32] = b"23456789ABCDEFGHJKLMNPQRSTUVWXYZ";
/// Payment gateways use this prefix for test cards.
const CARD_PREFIX: &str = "400000";

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CanaryKind {
    /// Twenty letters and digits.
    #[default]
    Token,
    /// A card number that passes the Luhn check, which is what redaction looks for.
    Card,
}

impl CanaryKind {
    pub fn make(self) -> Result<String, Unspecified> {
        Ok(self.spell(generate(&SystemRandom::new())?.expose()))
    }

    pub fn spell(self, random: [u8; 20]) -> String {
        match self {
            Self::Token => {
                random.iter().map(|it| char::from(ALPHABET[usize::from(it % 32)])).collect()
            }
            Self::Card => {
                let number =
                    random.iter().fold(0, |n, it| (n * 256 + u64::from(*it)) % 1_000_000_000);
                let body = format!("{CARD_PREFIX}{number:09}");
                format!("{body}{}", luhn_digit(&body))
            }
        }
    }
}

pub fn random_id() -> Result<String, Unspecified> {
    Ok(hex::encode(generate::<[u8; 16]>(&SystemRandom::new())?.expose()))
}

fn luhn_digit(body: &str) -> u32 {
    let digits = body.chars().rev().filter_map(|digit| digit.to_digit(10));
    let weighted = digits.zip([2, 1].into_iter().cycle()).map(|(digit, weight)| digit * weight);
    (10 - weighted.map(|it| it / 10 + it % 10).sum::<u32>() % 10) % 10
}

#[test]
fn a_card_has_its_check_digit_and_canaries_differ() {
    assert_eq!((luhn_digit("411111111111111"), luhn_digit("400000123456789")), (1, 9));
    for (kind, length) in [(CanaryKind::Card, 16), (CanaryKind::Token, 20)] {
        let (one, other) = (kind.make().unwrap(), kind.make().unwrap());
        assert!(one.len() == length && one != other);
    }
}
