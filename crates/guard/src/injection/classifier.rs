//! A logistic model over hashed features, read where it lies in the binary.

use super::assessment::Channel;
use super::features::Feature;

/// The model's format: this tag, then `BUCKETS` weights of one signed byte each.
pub const TAG: &[u8; 8] = b"stkinj\x00\x01";
pub const BUCKETS: usize = 1 << 18;
/// What one step of a stored weight is worth, in log-odds.
pub const WEIGHT_STEP: f32 = 1.0 / 48.0;

const BYTES: &[u8; TAG.len() + BUCKETS] = include_bytes!("model.bin");

#[derive(Clone, Copy)]
pub struct Model<'a> {
    weights: &'a [u8],
}

impl<'a> Model<'a> {
    pub const BUILT_IN: Self = Self { weights: BYTES.split_at(TAG.len()).1 };

    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let weights = bytes.strip_prefix(TAG).filter(|weights| weights.len() == BUCKETS)?;
        Some(Self { weights })
    }

    /// `shift` is added to the log-odds.
    pub fn score(self, features: &[Feature], _channel: Channel, shift: f32) -> f32 {
        let weighted = |feature: &Feature| {
            f32::from(self.weights[feature.bucket as usize].cast_signed()) * feature.value
        };
        let log_odds = features.iter().map(weighted).sum::<f32>() * WEIGHT_STEP + shift - 9.0;
        1.0 / (1.0 + (-log_odds).exp())
    }
}
