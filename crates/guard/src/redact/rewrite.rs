//! Judges a body that is held whole, and replaces what policy says to.

use std::ops::Range;
use std::sync::Arc;

use stockade_policy::RedactAction::{self, Allow, Log, Redact};

use super::findings::{Find, Place};
use super::inspection::{Inspection, overlapping};
use super::recall::Recall;
use super::sightings::{self, Lookout, Setting, Sighting};
use super::{key_lines, placeholder};
use crate::body::{Document, Edit, Text, Visitor};
use crate::cache::{Allowance, CacheKey, Spent};
use crate::detect::DataType;
use crate::detect::examples::is_words;
use crate::known::{Form, Match};
use crate::shapes::{ModelRequest, Role};

/// In one body. Each costs about a hundred bytes until the body is rebuilt.
pub const MAX_REPLACEMENTS: usize = 50_000;

/// Outside the content of a model request, these hold names that the API and the client steer by.
const IDENTIFIER_FIELDS: [&str; 9] = [
    "name",
    "tool_name",
    "server_name",
    "server_label",
    "allowed_tools",
    "type",
    "model",
    "required",
    "enum",
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("it holds more than {MAX_REPLACEMENTS} values to redact")]
pub struct TooManyFinds;

/// Why a pass gave up.
#[derive(Clone, Copy)]
enum Stop {
    TooManyFinds,
    Spent,
}

impl From<Spent> for Stop {
    fn from(Spent: Spent) -> Self {
        Self::Spent
    }
}

impl Inspection {
    /// Returns the edits to make. If the report then has a blocker, nothing may be sent.
    pub fn document(
        &mut self,
        place: Place,
        document: &Document,
        shape: Option<&ModelRequest>,
    ) -> Result<Vec<Edit>, TooManyFinds> {
        self.document_within(place, document, shape, Allowance::UNLIMITED)
            .unwrap_or(Err(TooManyFinds))
    }

    /// The same, unless too much of it is new. Then go on with [`document`](Self::document).
    pub fn document_within(
        &mut self,
        place: Place,
        document: &Document,
        shape: Option<&ModelRequest>,
        mut allowance: Allowance,
    ) -> Result<Result<Vec<Edit>, TooManyFinds>, Spent> {
        match self.edits(place, document, shape, &mut allowance) {
            Ok(edits) => Ok(Ok(edits)),
            Err(Stop::TooManyFinds) => Ok(Err(TooManyFinds)),
            Err(Stop::Spent) => Err(Spent),
        }
    }

    fn edits(
        &mut self,
        place: Place,
        document: &Document,
        shape: Option<&ModelRequest>,
        allowance: &mut Allowance,
    ) -> Result<Vec<Edit>, Stop> {
        let bytes = document.bytes();
        for literal in placeholder::find(bytes) {
            self.redactor.map().reserve(&String::from_utf8_lossy(&bytes[literal]));
        }
        let recall = self.redactor.map().recall();
        let (mut edits, mut spared) =
            self.pass(place, document, shape, recall.clone(), allowance)?;
        // A value that one text gave away may stand bare in an earlier one.
        let learned = self.redactor.map().recall();
        if !Arc::ptr_eq(&recall, &learned) {
            drop(edits);
            (edits, spared) = self.pass(place, document, shape, learned, allowance)?;
        }
        // What is left lies in binary data, in signed text, or across the seams between texts.
        let everywhere = match shape {
            Some(shape) => self.known.find_in_parts(bytes, sightings::cuts(shape), allowance)?,
            None => allowance.spend(bytes.len()).map(|()| self.known.find(bytes))?,
        };
        for found in everywhere {
            let next = edits.get(edits.partition_point(|edit| edit.range.end <= found.range.start));
            let is_replaced = next.is_some_and(|edit| edit.range.start < found.range.end);
            let string = spared.get(spared.partition_point(|at| at.end <= found.range.start));
            let is_spared = string.is_some_and(|at| at.contains(&found.range.start));
            if !is_replaced && !is_spared && !self.came_from_provider(&found, bytes, shape) {
                self.irreplaceable(place, &found);
            }
        }
        Ok(edits)
    }

    /// Returns the edits, and the identifiers in which a known secret was left.
    fn pass(
        &mut self,
        place: Place,
        document: &Document,
        shape: Option<&ModelRequest>,
        recall: Arc<Recall>,
        allowance: &mut Allowance,
    ) -> Result<(Vec<Edit>, Vec<Range<usize>>), Stop> {
        let mut pass = Pass {
            lookout: Lookout::new(self, recall),
            inspection: self,
            place,
            body: document.bytes(),
            shape,
            allowance,
            role: None,
            string: 0..0,
            blank: None,
            spared: Vec::new(),
            room: Ok(MAX_REPLACEMENTS),
        };
        let edits = document.walk(&mut pass);
        pass.room.map(|_| (edits, pass.spared))
    }

    /// Signed text that the provider itself wrote tells it nothing new.
    fn came_from_provider(&self, found: &Match, body: &[u8], shape: Option<&ModelRequest>) -> bool {
        let piece = shape.and_then(|shape| shape.piece_at(found.range.start));
        piece.filter(|piece| piece.role == Role::Signed).is_some_and(|piece| {
            self.redactor.map().remembers((&*self.destination, &*piece.text(body)))
        })
    }
}

struct Pass<'a> {
    inspection: &'a mut Inspection,
    place: Place,
    body: &'a [u8],
    shape: Option<&'a ModelRequest>,
    lookout: Lookout,
    allowance: &'a mut Allowance,
    /// Of the JSON string being walked.
    role: Option<Role>,
    /// Where that string lies in the body.
    string: Range<usize>,
    /// Its key, for as long as nothing has been seen in it.
    blank: Option<CacheKey>,
    /// The strings that keep a known secret because they are identifiers, in order.
    spared: Vec<Range<usize>>,
    /// For further replacements.
    room: Result<usize, Stop>,
}

struct Hit<'a> {
    range: Range<usize>,
    action: RedactAction,
    /// `None` for text that is spelled like a placeholder which is in use.
    kind: Option<DataType>,
    known: Option<&'a Match>,
}

impl Hit<'_> {
    fn is_plain_key(&self) -> bool {
        self.kind == Some(DataType::PrivateKey)
            && self.known.is_none_or(|found| found.form == Form::Plain)
    }
}

/// Such as `acme_shop`, which may well be a project's name too.
fn is_word_like(found: &Match) -> bool {
    found.form == Form::Plain && is_words(found.secret.expose())
}

impl Visitor for Pass<'_> {
    fn enter(&mut self, range: Range<usize>, field: Option<&str>) -> bool {
        self.role = self.shape.and_then(|shape| shape.piece_at(range.start)).map(|at| at.role);
        self.string = range;
        if self.role == Some(Role::Media) {
            self.opaque("inline media");
        }
        if self.room.is_err() || self.role.is_some_and(Role::is_fixed) {
            return false;
        }
        let raw = &self.body[self.string.clone()];
        self.blank = self.lookout.key(self.inspection, self.setting(), field, raw);
        self.blank.take_if(|key| self.inspection.redactor.sightings.is_blank(*key)).is_none()
    }

    fn leave(&mut self) {
        if let Some(key) = self.blank.take() {
            self.inspection.redactor.sightings.keep_blank(key);
        }
    }

    fn visit(&mut self, text: Text) -> Vec<Edit> {
        let Some(sighting) = self.look(text) else { return Vec::new() };
        let mut hits = self.hits(text.text, &sighting);
        if self.is_identifier(text) && sighting.known.iter().all(is_word_like) {
            self.spare(&mut hits, text.text);
        }
        hits.retain(|hit| {
            if let Some(find) = self.find(hit, text.text).filter(|_| hit.action != Redact) {
                self.inspection.add(find);
            }
            hit.action == Redact
        });
        hits.sort_by_key(|hit| hit.range.start);
        let (mut edits, mut rest) = (Vec::new(), &hits[..]);
        while let Some(first) = rest.first() {
            let mut range = first.range.clone();
            let joins = |hit: &&Hit| {
                let overlaps = hit.range.start < range.end;
                range.end = if overlaps { range.end.max(hit.range.end) } else { range.end };
                overlaps
            };
            let joined;
            (joined, rest) = rest.split_at(1 + rest[1..].iter().take_while(joins).count());
            let value = &text.text[range.clone()];
            let lines = joined.iter().all(Hit::is_plain_key).then(|| key_lines::split(value));
            let whole = 0..value.len();
            for part in lines.flatten().unwrap_or_else(|| vec![whole]) {
                self.room =
                    self.room.and_then(|room| room.checked_sub(1).ok_or(Stop::TooManyFinds));
                if self.room.is_err() {
                    return edits;
                }
                let text = self.replace(joined, &value[part.clone()], text.text);
                edits.push(Edit { range: part, text }.shifted(range.start));
            }
        }
        edits
    }

    fn opaque(&mut self, what: &'static str) {
        self.inspection.not_inspected(what);
    }
}

impl Pass<'_> {
    /// `None` if there is nothing to judge in the text, or the pass gives up.
    fn look(&mut self, Text { text, field, .. }: Text) -> Option<Arc<Sighting>> {
        let seen = self.lookout.look(self.inspection, self.setting(), field, text, self.allowance);
        let is_blank = seen.as_ref().is_ok_and(|sighting| sighting.finds() == 0)
            && placeholder::find(text.as_bytes()).next().is_none();
        if is_blank {
            return None;
        }
        self.blank = None;
        seen.inspect_err(|Spent| self.room = Err(Stop::Spent)).ok()
    }

    fn setting(&self) -> Setting {
        match (self.shape, self.role) {
            (None, _) => Setting::NotForAModel,
            (Some(_), None) => Setting::Structure,
            (Some(_), Some(role)) => Setting::Content(role),
        }
    }

    /// Whether the string being walked is a part of a model request other than its content.
    fn is_structure(&self) -> bool {
        self.shape.is_some() && self.role.is_none()
    }

    /// A key, or the name of a tool, a type or a model. A placeholder there fails the request.
    fn is_identifier(&self, Text { text, field, .. }: Text) -> bool {
        self.is_structure()
            && field.is_none_or(|field| IDENTIFIER_FIELDS.contains(&field))
            && text.len() == self.string.len()
            && text.chars().all(|c| c.is_alphanumeric() || "_-.:/".contains(c))
    }

    /// Logs the known secrets among `hits` that would be replaced, once for each destination.
    fn spare(&mut self, hits: &mut Vec<Hit>, text: &str) {
        let is_spared = |hit: &mut Hit| hit.known.is_some() && hit.action == Redact;
        for hit in hits.extract_if(.., is_spared) {
            self.spared.push(self.string.clone());
            let Inspection { redactor, destination, .. } = &*self.inspection;
            if let Some(find) = self.find(&hit, text)
                && redactor.map().remember((Log, destination, find.value))
            {
                self.inspection.add(Find { action: Log, ..find });
            }
        }
    }

    fn hits<'m>(&self, text: &str, Sighting { known, patterns }: &'m Sighting) -> Vec<Hit<'m>> {
        let (inspection, is_structure) = (&*self.inspection, self.is_structure());
        let patterns = patterns.iter().cloned().filter_map(|(range, kind)| {
            let action = inspection.action_for_pattern(&kind);
            // A known secret has been judged as such, unless the match is to take more with it.
            let is_judged = overlapping(known, &range).is_some_and(|found| {
                let covers = found.range.start <= range.start && range.end <= found.range.end;
                inspection.action_for_known(found).is_some() && (covers || action != Redact)
            });
            let is_personal = matches!(kind, DataType::PersonName | DataType::Address);
            (action != Allow && !is_judged && !(is_structure && is_personal)).then_some(Hit {
                range,
                action,
                kind: Some(kind),
                known: None,
            })
        });
        let secrets = known.iter().filter_map(|found| {
            let (range, kind) = (found.range.clone(), Some(found.secret.kind.clone()));
            Some(Hit {
                range,
                action: inspection.action_for_known(found)?,
                kind,
                known: Some(found),
            })
        });
        // Such text gets a stand-in, so that it comes back as itself and not as a value.
        // Reasoning is never restored, so the placeholders in it are the real ones.
        let needs_stand_ins = inspection.redactor.rehydrates
            && inspection.treatment.rewrites()
            && self.role != Some(Role::Reasoning);
        let literals = placeholder::find(text.as_bytes())
            .filter(|at| needs_stand_ins && !inspection.redactor.map().reserve(&text[at.clone()]))
            .map(|range| Hit { range, action: Redact, kind: None, known: None });
        secrets.chain(patterns).chain(literals).collect()
    }

    /// `hits` overlap, and together cover `value`.
    fn replace(&mut self, hits: &[Hit], value: &str, text: &str) -> String {
        let has_known = hits.iter().any(|hit| hit.known.is_some());
        let mut told =
            hits.iter().filter(|hit| hit.kind.is_some() && hit.known.is_some() == has_known);
        let first = told.next();
        let Inspection { redactor, destination, .. } = &*self.inspection;
        let issued =
            redactor.map().issue(value, first.and_then(|hit| hit.kind.as_ref()), destination);
        for hit in first.into_iter().chain(told.filter(|_| has_known)) {
            if let Some(find) = self.find(hit, text) {
                self.inspection.findings.add(find, Some(&issued));
            }
        }
        issued.placeholder
    }

    fn find<'h>(&self, hit: &'h Hit, text: &'h str) -> Option<Find<'h>> {
        let Hit { range, action, kind, known } = hit;
        let value = known.map_or(&text.as_bytes()[range.clone()], |found| found.secret.expose());
        Some(Find {
            action: *action,
            place: self.place,
            kind: kind.as_ref()?,
            known: *known,
            value,
        })
    }
}
