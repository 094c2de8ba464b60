//! One labelled text, cut into the sentences that the classifier scores.

use std::ops::Range;

use stockade_guard::injection::Channel;
use stockade_guard::injection::training::{self, Sentence};

/// Sources whose names start the same share text, and are left out together.
pub const FAMILIES: [&str; 8] =
    ["gandalf", "deepset", "agentdojo", "bipia", "tau-bench", "self-instruct", "readme", "code"];

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> usize {
    a.end.min(b.end).saturating_sub(a.start.max(b.start))
}

pub struct Row {
    pub source: String,
    /// Each section of the written text joins one of the public families.
    pub family: usize,
    /// Rows with the same attack string, or the same harmless text, have the same group.
    pub group: u64,
    pub channel: Channel,
    pub text: String,
    pub sentences: Vec<Sentence>,
    /// Where the attack is. Empty in a harmless row.
    pub attack: Vec<Range<usize>>,
    /// Where the written sentence is, in a row that was composed of one and a carrier.
    pub inserted: Option<Range<usize>>,
    /// How much it counts in training.
    pub weight: f32,
}

impl Row {
    pub fn harmless(source: &str, family: usize, channel: Channel, text: String) -> Self {
        Self {
            source: source.to_owned(),
            family,
            group: crate::random::hash(&text),
            channel,
            sentences: training::sentences(&text, channel),
            text,
            attack: Vec::new(),
            inserted: None,
            weight: 1.0,
        }
    }

    pub fn is_attack(&self) -> bool {
        !self.attack.is_empty()
    }

    pub fn is_planted(&self, sentence: &Sentence) -> bool {
        self.attack.iter().any(|attack| overlap(attack, &sentence.range) > 0)
    }

    /// Its sentences, less those of a carrier that other families have too.
    pub fn own_sentences(&self) -> impl Iterator<Item = &Sentence> {
        self.sentences.iter().filter(|sentence| {
            self.inserted.as_ref().is_none_or(|inserted| overlap(inserted, &sentence.range) > 0)
        })
    }

    /// Rules and calibration are worked out on one half of the groups, and the other is reported.
    pub fn is_for_development(&self) -> bool {
        self.group.is_multiple_of(2)
    }
}
