//! Finds secrets and personal data in text. This is a guardrail: it can miss, and it can raise
//! false alarms.
//!
//! Cheap passes find rare anchors ([`anchors`], [`fields`]). Small verifiers then read a bounded
//! stretch around each, so the time is linear in the length of the text.

mod anchors;
mod custom;
pub(crate) mod examples;
mod fields;
mod keys;
mod kinds;
mod personal;
mod span;
pub(crate) mod text;
mod url;

use std::ops::Range;
use std::sync::Arc;

use anchors::Anchor;
pub use custom::{Exception, Pattern, PatternError};
pub use keys::{Provider, key_formats};
pub use kinds::{DataType, UnknownType};
pub use span::Span;
pub(crate) use span::join_overlaps;

/// The longest find of a built-in rule, with the text around it that the rule reads. A stream that
/// holds back this much misses nothing at a seam, except that a table's rows need its header.
pub const MAX_MATCH_BYTES: usize = 16 * 1024;

/// Finds people's names in prose.
pub trait NameFinder: Send + Sync {
    /// Byte ranges. Text that could not be judged is returned too, so that a failure leaks nothing.
    fn names(&self, text: &str) -> Vec<Range<usize>>;
}

#[derive(Clone, Default)]
pub struct Settings {
    /// The built-in rules to run.
    pub types: Vec<DataType>,
    /// These run whatever `types` holds.
    pub patterns: Vec<Pattern>,
    pub exceptions: Vec<Exception>,
    /// Used when `types` holds [`DataType::PersonName`].
    pub names: Option<Arc<dyn NameFinder>>,
}

/// Making one costs nothing: each table and automaton is built when a text first needs it.
#[derive(Clone)]
pub struct Detector {
    settings: Settings,
}

impl Detector {
    pub fn new(settings: Settings) -> Self {
        Self { settings }
    }

    pub(crate) fn types(&self) -> &[DataType] {
        &self.settings.types
    }

    /// The finds, sorted and disjoint. `field` is the JSON key, form field or header that held the text.
    pub fn find(&self, text: &str, field: Option<&str>) -> Vec<Span> {
        let mut spans = self.find_bytes(text.as_bytes(), field);
        // A user's pattern may match single bytes.
        for span in &mut spans {
            span.start = text.floor_char_boundary(span.start);
            span.end = text.ceil_char_boundary(span.end);
        }
        span::join_overlaps(&mut spans);
        spans
    }

    /// The same for bytes that need not be UTF-8.
    pub fn find_bytes(&self, text: &[u8], field: Option<&str>) -> Vec<Span> {
        let Settings { types, patterns, exceptions, names } = &self.settings;
        let field = field.unwrap_or_default().as_bytes();
        let mut scan = Scan { text, field, types, found: Vec::new() };
        scan.run();
        if let Some(names) = names.as_ref().filter(|_| scan.wants(&DataType::PersonName)) {
            scan.find_names(names.as_ref());
        }
        let mut spans = scan.found;
        spans.extend(patterns.iter().flat_map(|pattern| pattern.find(text)));
        spans.retain(|span| !exceptions.iter().any(|waiver| waiver.covers(&text[span.range()])));
        span::join_overlaps(&mut spans);
        spans
    }
}

/// One text on its way through the rules.
struct Scan<'a> {
    text: &'a [u8],
    field: &'a [u8],
    types: &'a [DataType],
    found: Vec<Span>,
}

impl Scan<'_> {
    fn run(&mut self) {
        let secrets = self.types.iter().any(DataType::is_secret);
        let personal = self.types.iter().any(|kind| !kind.is_secret());
        if !secrets && !personal {
            return;
        }
        // One number or key may hold several anchors.
        let (mut number_end, mut key_end) = (0, 0);
        let streets = self.wants(&DataType::Address);
        anchors::find(self.text, personal, |anchor, at| match anchor {
            Anchor::Token if secrets && at >= key_end => key_end = keys::find(self, at),
            Anchor::AtSign if !url::password(self, at) => personal::email(self, at),
            Anchor::EncodedAtSign if self.text[at..].starts_with(b"%40") => {
                personal::email(self, at)
            }
            Anchor::Number if at >= number_end => number_end = personal::number(self, at),
            Anchor::Iban => personal::iban(self, at),
            Anchor::Ipv6 => personal::ipv6(self, at),
            Anchor::HouseNumber if streets => personal::street(self, at),
            _ => {}
        });
        fields::find(self, secrets, personal);
    }

    fn find_names(&mut self, names: &dyn NameFinder) {
        let mut base = 0;
        for chunk in self.text.utf8_chunks() {
            for name in names.names(chunk.valid()) {
                self.add(base + name.start..base + name.end, DataType::PersonName, "names-model");
            }
            base += chunk.valid().len() + chunk.invalid().len();
        }
    }

    fn wants(&self, kind: &DataType) -> bool {
        self.types.contains(kind)
    }

    fn add(&mut self, range: Range<usize>, kind: DataType, rule: &'static str) {
        self.push(Span::new(range, kind, rule));
    }

    fn push(&mut self, span: Span) {
        if self.wants(&span.kind) {
            self.found.push(span);
        }
    }
}
