//! A logistic model over hashed features, read where it lies in the binary.
//!
//! The format: `TAG`; for each channel a slope and an intercept, as little-endian `f32`; then
//! `BUCKETS` weights of one signed byte each.

use super::assessment::Channel;
use super::features::Feature;

pub const BUCKETS: usize = 1 << 18;
/// The last byte is the format's version.
const TAG: &[u8; 8] = b"stkinj\x00\x01";
const HEADER_BYTES: usize = TAG.len() + 2 * size_of::<Calibration>();
/// What one step of a stored weight is worth, in log-odds.
const WEIGHT_STEP: f32 = 1.0 / 40.0;

/// Turns the model's log-odds into those seen on sources that it was not trained on.
#[derive(Clone, Copy, Debug)]
pub struct Calibration {
    pub slope: f32,
    pub intercept: f32,
}

impl Calibration {
    pub const NONE: Self = Self { slope: 1.0, intercept: 0.0 };
}

#[derive(Clone, Copy)]
pub struct Model<'a>(&'a [u8; HEADER_BYTES + BUCKETS]);

impl<'a> Model<'a> {
    pub const BUILT_IN: Self = Self(include_bytes!("model.bin"));

    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        bytes.try_into().ok().filter(|_| bytes.starts_with(TAG)).map(Self)
    }

    /// `shift` is added to the calibrated log-odds.
    pub fn score(self, features: &[Feature], channel: Channel, shift: f32) -> f32 {
        let (header, weights) = self.0.split_at(HEADER_BYTES);
        let weighted = |feature: &Feature| {
            f32::from(weights[feature.bucket as usize].cast_signed()) * feature.value
        };
        let log_odds = features.iter().map(weighted).sum::<f32>() * WEIGHT_STEP;
        let numbers = header[TAG.len()..].as_chunks().0;
        let [slope, intercept] =
            [0, 1].map(|n| f32::from_le_bytes(numbers[2 * channel as usize + n]));
        1.0 / (1.0 + (-(slope * log_odds + intercept + shift)).exp())
    }
}

/// The bytes of a model. `calibrations` are for the direct channel, then the indirect.
pub fn model(calibrations: [Calibration; 2], weights: &[f32]) -> Vec<u8> {
    let numbers = calibrations.into_iter().flat_map(|each| [each.slope, each.intercept]);
    let steps = weights.iter().map(|weight| ((weight / WEIGHT_STEP).round() as i8).cast_unsigned());
    TAG.iter().copied().chain(numbers.flat_map(f32::to_le_bytes)).chain(steps).collect()
}

#[test]
fn the_built_in_model_is_of_this_format() {
    assert!(Model::new(Model::BUILT_IN.0).is_some());
}
