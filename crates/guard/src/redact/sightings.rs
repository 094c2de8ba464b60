//! What the searches see in a text, remembered for the history that each model request repeats.
//!
//! Only searching is spared. What becomes of a find is judged anew in every request.

use std::ops::Range;
use std::sync::Arc;

use super::inspection::Inspection;
use super::recall::{Recall, could_be_identifier};
use crate::cache::{Allowance, Cache, CacheKey, Spent};
use crate::detect::DataType;
use crate::known::Match;
use crate::shapes::{ModelRequest, Role};

/// Together these bound the cache to a few megabytes. A text with more finds is searched again.
const REMEMBERED_TEXTS: usize = 2048;
const MAX_REMEMBERED_FINDS: usize = 16;
/// A body is cut after each string of this size, so that the cuts move with the strings.
const CUT_AFTER_BYTES: usize = 512;
/// Or else after about this much of shorter ones.
const MAX_PART_BYTES: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Sightings {
    /// JSON strings, as they are written, with nothing in any layer.
    blank: Cache<()>,
    /// Decoded texts with something in them.
    marked: Cache<Arc<Sighting>, REMEMBERED_TEXTS>,
}

pub(super) struct Sighting {
    pub known: Vec<Match>,
    /// By a detector, or as a value that was replaced before.
    pub patterns: Vec<(Range<usize>, DataType)>,
}

impl Sighting {
    pub fn finds(&self) -> usize {
        self.known.len() + self.patterns.len()
    }
}

/// Where a text stands, which decides how it is searched.
#[derive(Clone, Copy, Hash)]
pub(super) enum Setting {
    NotForAModel,
    /// A part of a model request other than its content.
    Structure,
    Content(Role),
}

/// The searches of one pass over a body.
pub(super) struct Lookout {
    recall: Arc<Recall>,
    /// Of all that is looked for. One more value to look for makes every text new again.
    edition: CacheKey,
}

impl Lookout {
    pub fn new(inspection: &Inspection, recall: Arc<Recall>) -> Self {
        let sought = (inspection.known.edition(), recall.edition(), inspection.quick.types());
        Self { edition: inspection.redactor.sightings.blank.key(&sought), recall }
    }

    /// Names a string as it is written. `None` if it is not to be remembered.
    pub fn key(
        &self,
        inspection: &Inspection,
        setting: Setting,
        field: Option<&str>,
        bytes: &[u8],
    ) -> Option<CacheKey> {
        let keys = &inspection.redactor.sightings.blank;
        let is_repeated = !matches!(setting, Setting::NotForAModel);
        is_repeated.then(|| keys.key(&(self.edition, setting, field, bytes)))
    }

    pub fn look(
        &self,
        inspection: &Inspection,
        setting: Setting,
        field: Option<&str>,
        text: &str,
        allowance: &mut Allowance,
    ) -> Result<Arc<Sighting>, Spent> {
        let marked = &inspection.redactor.sightings.marked;
        let key = self.key(inspection, setting, field, text.as_bytes());
        if let Some(sighting) = key.and_then(|key| marked.get(key)) {
            return Ok(sighting);
        }
        allowance.spend(text.len())?;
        let sighting = Arc::new(self.search(inspection, setting, field, text));
        if let Some(key) = key.filter(|_| (1..=MAX_REMEMBERED_FINDS).contains(&sighting.finds())) {
            marked.keep(key, sighting.clone());
        }
        Ok(sighting)
    }

    fn search(
        &self,
        inspection: &Inspection,
        setting: Setting,
        field: Option<&str>,
        text: &str,
    ) -> Sighting {
        // A tool's `name` is not a person's, and neither is a model's.
        let reads_prose = match setting {
            Setting::NotForAModel => inspection.treatment.rewrites(),
            Setting::Structure => false,
            Setting::Content(_) => true,
        };
        let detector = inspection.thorough.as_ref().filter(|_| reads_prose);
        let field = field.filter(|_| !matches!(setting, Setting::Content(Role::ToolDescription)));
        let spans = detector.unwrap_or(&inspection.quick).find(text, field);
        let spans = spans.into_iter().map(|span| (span.range(), span.kind));
        let recalled = self.recall.find(text).map(|(range, kind)| (range, kind.clone()));
        let recalled = recalled.filter(|(at, _)| {
            !(matches!(setting, Setting::Structure) && could_be_identifier(&text[at.clone()]))
        });
        let known = inspection.known.find(text.as_bytes());
        Sighting { known, patterns: spans.chain(recalled).collect() }
    }
}

impl Sightings {
    pub fn is_blank(&self, key: CacheKey) -> bool {
        self.blank.get(key).is_some()
    }

    pub fn keep_blank(&self, key: CacheKey) {
        self.blank.keep(key, ());
    }
}

/// Where to cut a request, so that most parts recur in the next one.
pub(super) fn cuts(shape: &ModelRequest) -> impl Iterator<Item = usize> {
    let mut last = 0;
    shape.pieces.iter().filter_map(move |piece| {
        let Range { start, end } = piece.range;
        let is_due = end - start >= CUT_AFTER_BYTES || end.saturating_sub(last) >= MAX_PART_BYTES;
        (is_due && end > last).then(|| {
            last = end;
            end
        })
    })
}
