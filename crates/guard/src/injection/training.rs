//! What the training program needs of the detector, so that both compute the same features.

use std::ops::Range;

use super::assessment::{Assessment, Channel, Settings};
use super::classifier::Model;
pub use super::classifier::{BUCKETS, Calibration, model};
use super::clean::Clean;
use super::document::Document;
pub use super::features::Feature;
use super::features::Features;
use super::layers::{self, Layers};
use super::signatures;

pub struct Sentence {
    /// In the text as it was given.
    pub range: Range<usize>,
    /// A hash of its words, which spacing, case and escapes do not change.
    pub wording: u64,
    /// Whether a signature decides it, so that the classifier has no say.
    pub signed: bool,
    pub features: Vec<Feature>,
}

/// The sentences of `text` that the classifier would score.
pub fn sentences(text: &str, channel: Channel) -> Vec<Sentence> {
    let clean = Clean::new(text);
    let document = Document::new(&clean.text);
    let matches = signatures::matches(&document.words, channel);
    let hits = layers::hits(&document, &matches);
    let mut features = Features::new(&document, &matches, channel);
    let sentence = |index: usize| {
        let range = &document.sentences[index].segment.range;
        let words = document.words_of(index).iter();
        Some(Sentence {
            features: features.of(index)?.to_vec(),
            range: clean.original(range),
            wording: words.fold(0, |hash: u64, word| hash.rotate_left(7) ^ word.meaning.spelling.0),
            signed: hits
                .iter()
                .any(|hit| hit.range.start < range.end && range.start < hit.range.end),
        })
    };
    (0..document.sentences.len()).filter_map(sentence).collect()
}

/// [`super::check`] with another model. With one that is not valid, only signatures count.
pub fn check(model: &[u8], text: &str, channel: Channel) -> Assessment {
    let settings = Settings::default();
    let found = Layers::new(Model::new(model), channel, None, &settings).read(&Clean::new(text));
    Assessment::new(found.passages, found.tactics, &settings)
}
