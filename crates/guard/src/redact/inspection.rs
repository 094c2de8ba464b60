//! Judges the parts of one request that cannot be rewritten, and collects what is found in all.

use std::sync::Arc;

use stockade_policy::RedactAction::{self, Allow, Block, Log, Redact};
use stockade_policy::{Destination, Treatment};

use super::findings::{Find, Findings, Place, Report};
use super::recall::could_be_identifier;
use super::{Redactor, policy_name};
use crate::detect::{DataType, Detector, Provider, Settings, Span};
use crate::known::{Match, Matcher, Source};

pub struct Inspection {
    pub(super) redactor: Arc<Redactor>,
    pub(super) treatment: Treatment,
    /// The host and port.
    pub(super) destination: String,
    host: String,
    pub(super) known: Arc<Matcher>,
    /// With no model. It is for what is not prose, and what is only logged.
    pub(super) quick: Detector,
    pub(super) thorough: Option<Detector>,
    pub(super) findings: Findings,
}

impl Inspection {
    pub fn new(
        redactor: Arc<Redactor>,
        treatment: Treatment,
        destination: &Destination,
        known: Arc<Matcher>,
    ) -> Self {
        let mut settings = redactor.settings.clone();
        settings.types.retain(|kind| treatment.of_pattern(kind.name()) != Allow);
        Self {
            quick: Detector::new(Settings { names: None, ..settings.clone() }),
            thorough: settings.names.is_some().then(|| Detector::new(settings)),
            redactor,
            treatment,
            destination: destination.to_string(),
            host: destination.host.to_string(),
            known,
            findings: Findings::default(),
        }
    }

    /// The index may have grown while a body was arriving.
    pub fn update(&mut self, known: Arc<Matcher>) {
        self.known = known;
    }

    /// What has been found since the last report.
    pub fn report(&mut self) -> Report {
        self.findings.take()
    }

    pub fn not_inspected(&mut self, what: &'static str) {
        self.findings.not_inspected.insert(what);
    }

    /// A name, whose case may have been lost.
    pub fn name(&mut self, place: Place, name: &[u8]) {
        if let Some(found) = self.known.find_in_name(name) {
            self.irreplaceable(place, &found);
        }
    }

    /// A path or a header. Headers hold session tokens by design, so there a pattern is only logged.
    pub fn fixed(&mut self, place: Place, bytes: &[u8]) {
        let known = self.known.find(bytes);
        known.iter().for_each(|found| self.irreplaceable(place, found));
        self.fixed_patterns(place, bytes, &known);
    }

    /// What logs the client in. With `any_key`, policy lets the guest use its own keys on this host.
    pub fn credential(&mut self, bytes: &[u8], any_key: bool) {
        let known = self.known.find(bytes);
        for found in &known {
            match any_key || self.is_own(provider_of(found)) {
                true => self.add_known(Allow, Place::Credential, found),
                false => self.irreplaceable(Place::Credential, found),
            }
        }
        self.fixed_patterns(Place::Credential, bytes, &known);
    }

    /// `None` if it is not looked for here.
    pub(super) fn action_for_known(&self, found: &Match) -> Option<RedactAction> {
        let (secret, exceptions) = (&found.secret, &self.redactor.settings.exceptions);
        let names = |granted: &String| {
            *granted == secret.name
                || matches!(&secret.source, Source::File(path) if path == granted)
        };
        match self.treatment.of_known(policy_name(&secret.kind)) {
            Allow => None,
            _ if exceptions.iter().any(|waiver| waiver.covers(secret.expose())) => None,
            _ if self.treatment.granted.iter().any(names) => Some(Allow),
            action => Some(action),
        }
    }

    pub(super) fn action_for_pattern(&self, kind: &DataType) -> RedactAction {
        self.treatment.of_pattern(policy_name(kind))
    }

    pub(super) fn irreplaceable(&mut self, place: Place, found: &Match) {
        if let Some(action) = self.action_for_known(found) {
            self.add_known(if action == Redact { Block } else { action }, place, found);
        }
    }

    /// What every request repeats, such as its login, is told once for each destination.
    pub(super) fn add(&mut self, find: Find) {
        let repeats = find.action == Allow
            || (find.action == Log && matches!(find.place, Place::Header | Place::Credential));
        if !repeats || self.redactor.map().remember((find.action, &self.destination, find.value)) {
            self.findings.add(find, None);
        }
    }

    fn add_known(&mut self, action: RedactAction, place: Place, found: &Match) {
        let (kind, value) = (&found.secret.kind, found.secret.expose());
        self.add(Find { action, place, kind, known: Some(found), value });
    }

    /// Pattern matches, and values that were replaced before, in what is not rewritten.
    pub(super) fn spans(&self, bytes: &[u8]) -> Vec<Span> {
        let mut spans = self.quick.find_bytes(bytes, None);
        let recall = self.redactor.map().recall();
        recall.add_to(&mut spans, bytes, |value| !could_be_identifier(value));
        spans
    }

    fn fixed_patterns(&mut self, place: Place, bytes: &[u8], known: &[Match]) {
        for span in self.spans(bytes) {
            let action = match (self.action_for_pattern(&span.kind), place) {
                _ if overlapping(known, &span.range()).is_some() => continue,
                (_, Place::Credential) if self.is_own(span.provider) => continue,
                (Allow, _) => continue,
                (Redact | Block, Place::Url) => Block,
                _ => Log,
            };
            self.add(Find {
                action,
                place,
                kind: &span.kind,
                known: None,
                value: &bytes[span.range()],
            });
        }
    }

    fn is_own(&self, provider: Option<&Provider>) -> bool {
        provider.is_some_and(|provider| provider.owns(&self.host))
    }
}

/// The first of `matches`, which are in order and disjoint, that overlaps `range`.
pub(super) fn overlapping<'a>(
    matches: &'a [Match],
    range: &std::ops::Range<usize>,
) -> Option<&'a Match> {
    let next = matches.get(matches.partition_point(|found| found.range.end <= range.start))?;
    (next.range.start < range.end).then_some(next)
}

/// Judged by the value alone. Its name is no evidence, since the guest can write that.
fn provider_of(found: &Match) -> Option<&'static Provider> {
    let detector =
        Detector::new(Settings { types: DataType::SECRETS.into(), ..Settings::default() });
    let value = found.secret.expose();
    let spans = detector.find_bytes(value, None);
    spans.first().filter(|span| span.range() == (0..value.len()))?.provider
}
