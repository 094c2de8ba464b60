//! Puts placeholders in place of sensitive values, and the values back. This is a guardrail.

mod findings;
mod inspection;
mod key_lines;
mod map;
mod placeholder;
mod recall;
mod restore;
mod rewrite;
mod sightings;
mod upload;
mod value;
mod watch;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use findings::{Finding, Origin, Place, Report};
pub use inspection::Inspection;
use map::Map;
pub use map::{ImportError, MAX_MAP_BYTES, MAX_MAP_VALUES};
pub use rewrite::{MAX_REPLACEMENTS, TooManyFinds};
use sightings::Sightings;
use stockade_policy::{CUSTOM_TYPE, Destination, RedactPolicy};
pub use upload::{UploadError, UploadScan};
pub use watch::ReplyWatch;
use zeroize::Zeroizing;

use crate::body::{Edit, Escaping, apply};
use crate::detect::{DataType, Detector, Exception, NameFinder, Pattern, PatternError, Settings};
use crate::reply::Editor;

/// One sandbox's rules and its map of placeholders.
pub struct Redactor {
    settings: Settings,
    /// With no model, for text that is about to be logged.
    quick: Detector,
    rehydrates: bool,
    map: Mutex<Map>,
    sightings: Sightings,
}

#[derive(Debug, thiserror::Error)]
pub enum RedactorError {
    #[error(transparent)]
    Pattern(#[from] PatternError),
    #[error(transparent)]
    Import(#[from] ImportError),
}

impl Redactor {
    /// `saved` comes from [`export`](Self::export).
    pub fn new(
        policy: &RedactPolicy,
        names: Option<Arc<dyn NameFinder>>,
        saved: Option<&[u8]>,
    ) -> Result<Self, RedactorError> {
        let patterns = policy.patterns.iter().map(|own| Pattern::new(&own.name, &own.regex));
        let exceptions = policy.exceptions.iter().map(|regex| Exception::new(regex));
        let settings = Settings {
            types: policy.sought().into_iter().filter_map(DataType::named).collect(),
            patterns: patterns.collect::<Result<_, _>>()?,
            exceptions: exceptions.collect::<Result<_, _>>()?,
            names,
        };
        Ok(Self {
            quick: Detector::new(Settings { names: None, ..settings.clone() }),
            settings,
            rehydrates: policy.rehydrate,
            map: Mutex::new(saved.map(Map::import).transpose()?.unwrap_or_default()),
            sightings: Sightings::default(),
        })
    }

    /// The map, values included, in a versioned form. Keep it encrypted.
    pub fn export(&self) -> Zeroizing<Vec<u8>> {
        self.map().export()
    }

    /// Whether even a short text may take long.
    pub fn uses_model(&self) -> bool {
        self.settings.names.is_some()
    }

    /// Whether a reply from `destination` could hold a placeholder that is restored.
    pub fn restores_from(&self, destination: &Destination) -> bool {
        self.rehydrates && self.map().has_sent_to(&destination.to_string())
    }

    /// Restores the placeholders that were sent to `destination`, except for `is_withheld` values.
    pub fn restorer(
        self: &Arc<Self>,
        destination: &Destination,
        is_withheld: impl Fn(&str) -> bool + Send + 'static,
    ) -> Box<dyn Editor> {
        let (redactor, destination) = (self.clone(), destination.to_string());
        Box::new(restore::Restorer { redactor, destination, is_withheld })
    }

    /// Edits nothing. Like a restorer, it notes what reasoning came from `destination`.
    pub fn listener(self: &Arc<Self>, destination: &Destination) -> Box<dyn Editor> {
        Box::new(watch::Listener { redactor: self.clone(), destination: destination.to_string() })
    }

    /// Makes a URL, or text that quotes one, safe for the log. `None` if it is already.
    pub fn mask_patterns(&self, text: &str, masks: impl Fn(&DataType) -> bool) -> Option<String> {
        let decoded = Escaping::Form.decode(text.as_bytes());
        let mut spans = self.quick.find_bytes(&decoded, None);
        let recall = self.map().recall();
        recall.add_to(&mut spans, &decoded, |_| true);
        let spans = spans.iter().filter(|span| masks(&span.kind));
        let edits = spans.map(|span| Edit { range: span.range(), text: span.kind.label() });
        let mut edits = Escaping::Form.lift(text.as_bytes(), edits.collect());
        edits.iter_mut().for_each(|edit| edit.text = placeholder::unnumbered(&edit.text));
        (!edits.is_empty()).then(|| String::from_utf8_lossy(&apply(text.as_bytes(), &edits)).into())
    }

    fn map(&self) -> MutexGuard<'_, Map> {
        self.map.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The name that policy knows a type by.
fn policy_name(kind: &DataType) -> &str {
    if matches!(kind, DataType::Custom(_)) { CUSTOM_TYPE } else { kind.name() }
}
