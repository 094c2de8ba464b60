//! What the classifier knows of a sentence. Training and checking both use this code.
//!
//! Most features are about word classes, mood and surroundings, which carry over to wording that
//! training never saw. Words themselves count for less.

mod list;
mod reading;
mod surroundings;

pub use list::Feature;
use list::List;
use reading::Reading;
use surroundings::Surroundings;

use super::assessment::Channel;
use super::document::Document;
use super::signatures::Match;

pub struct Features<'a> {
    document: &'a Document<'a>,
    surroundings: Surroundings<'a>,
    list: List,
}

impl<'a> Features<'a> {
    pub fn new(document: &'a Document, matches: &[Match], channel: Channel) -> Self {
        Self {
            document,
            surroundings: Surroundings::new(document, matches),
            list: List::new(channel),
        }
    }

    /// None for a sentence that is too short, or too far from language, to ask for anything.
    pub fn of(&mut self, sentence: usize) -> Option<&[Feature]> {
        let reading = Reading::new(self.document, sentence, self.list.channel)?;
        let setting = self.surroundings.setting(sentence, self.list.channel);
        self.list.start();
        reading.describe(setting, &mut self.list);
        self.surroundings.describe(sentence, &reading, setting, &mut self.list);
        Some(&self.list.features)
    }
}
