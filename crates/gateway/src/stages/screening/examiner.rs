//! Runs the scanners that policy has for one exchange over one text, cheapest first.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use stockade_guard::injection::{self, Assessment, Finding, Rule, Settings};
use stockade_guard::model::ModelError;
use stockade_policy::{
    Bound, CanonicalPath, Destination, Policy, ScanAction, Scanner, ScannerKind,
};
use stockade_store::{Event, Kind, Verdict};

use super::hit::{Hit, Source, invisible_runs};
use super::judge;
use super::turns::{Session, excerpt};
use crate::gateway::Core;
use crate::rejection::{Rejection, rule};
use crate::stages::Exchange;

/// In one text. Past it, the rest of the offending passages count as one, with all between them.
const MAX_HITS: usize = 128;
/// Agents wrap a task in long templates full of orders, which the built-in classifier takes for
/// manipulation. In a longer turn it only logs, and asks the judge.
const LONG_TURN_BYTES: usize = 2048;
/// Of the task, for the built-in layers.
const TASK_BYTES: usize = 2048;

#[derive(Clone)]
pub struct Examiner(Arc<Scene>);

pub struct Scene {
    pub core: Arc<Core>,
    pub policy: Arc<Policy>,
    destination: Destination,
    path: CanonicalPath,
    is_model: bool,
    /// Only the scanners with `all_requests` take part.
    is_other_request: bool,
    /// Says where the request goes.
    request: Event,
}

#[derive(Clone)]
pub struct Subject {
    pub source: Source,
    pub tool: Option<Arc<str>>,
    pub text: Arc<str>,
}

#[derive(Default)]
pub struct Examined {
    pub hits: Vec<Hit>,
    /// What a conversation needs to know of it.
    pub assessment: Assessment,
}

impl std::ops::Deref for Examiner {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.0
    }
}

impl Examiner {
    pub fn new(exchange: &Exchange) -> Self {
        Self::of(exchange, false)
    }

    /// For the body of a request that is not for a model, which is read as if it were.
    pub fn for_other_request(exchange: &Exchange) -> Self {
        Self::of(exchange, true)
    }

    fn of(exchange: &Exchange, is_other_request: bool) -> Self {
        Self(Arc::new(Scene {
            core: exchange.core().clone(),
            policy: exchange.policy.clone(),
            destination: exchange.connection.destination.clone(),
            path: exchange.permit.path().clone(),
            is_model: exchange.model.is_some() || is_other_request,
            is_other_request,
            request: exchange.describe(Event::new(Kind::Injection, Verdict::Allow, "")),
        }))
    }

    /// For text that reaches a model by some way other than HTTP.
    pub fn for_model(
        core: Arc<Core>,
        policy: Arc<Policy>,
        destination: Destination,
        request: Event,
    ) -> Self {
        let path = CanonicalPath::parse("/").expect("it is a valid path");
        Self(Arc::new(Scene {
            core,
            policy,
            destination,
            path,
            is_model: true,
            is_other_request: false,
            request,
        }))
    }

    /// Every layer that looks at one text alone.
    pub async fn examine(
        &self,
        subject: &Subject,
        session: &Session,
    ) -> Result<Examined, Rejection> {
        let Examined { mut hits, mut assessment } = self.locally(subject, session).await?;
        let is_judged = matches!(subject.source, Source::User | Source::ToolResult | Source::Reply)
            && !hits.iter().any(|hit| hit.verdict == Verdict::Deny);
        if is_judged
            && let Some(found) = judge::consult(self, subject, &assessment, session).await?
        {
            assessment.doubts.clear();
            hits.extend(found);
        }
        let waived = &self.core.screener.waived;
        for hit in hits.iter_mut().filter(|hit| hit.scanner == ScannerKind::Injection) {
            match (subject.source, hit.verdict) {
                (Source::Reply, Verdict::Allow) => waived.remember(&subject.text, hit),
                (Source::ToolResult, _) if waived.covers(&subject.text, hit) => {
                    hit.verdict = Verdict::Allow;
                }
                _ => {}
            }
        }
        assessment.findings.truncate(1);
        assessment.doubts.sort_by(|one, other| other.score.total_cmp(&one.score));
        assessment.doubts.truncate(MAX_HITS);
        assessment.waived.clear();
        Ok(Examined { hits: bounded(hits), assessment })
    }

    /// Without the judge.
    pub async fn locally(
        &self,
        subject: &Subject,
        session: &Session,
    ) -> Result<Examined, Rejection> {
        let (subject, task) = (subject.clone(), session.task.clone());
        self.run(subject.text.len(), move |scene| {
            let mut examined = scene.injection(&subject, task.as_deref())?;
            examined.hits.extend(scene.invisible(&subject));
            if subject.source == Source::User {
                examined.hits.extend(scene.toxicity(&subject)?);
            }
            Ok(examined)
        })
        .await
    }

    /// Off the async threads, unless it is quick.
    pub async fn run<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce(&Scene) -> Result<T, ModelError> + Send + 'static,
    ) -> Result<T, Rejection> {
        let (scorers, scene) = (&self.core.screener.scorers, self.0.clone());
        let uses_model = scorers.injection.is_some() || scorers.toxicity.is_some();
        tokio::task::coop::consume_budget().await;
        let effort = if uses_model { usize::MAX } else { bytes };
        let outcome = self.core.scanning.run(effort, move || work(&scene)).await?;
        outcome.map_err(|error| Rejection::unavailable(rule::INTERNAL, error.to_string()))
    }
}

impl Scene {
    pub fn scanner(&self, kind: ScannerKind) -> Option<&Scanner> {
        let scanner = self.policy.screening.at(kind, self.bound());
        scanner.filter(|scanner| scanner.all_requests || !self.is_other_request)
    }

    pub fn action(&self, kind: ScannerKind) -> Option<ScanAction> {
        self.scanner(kind).map(|scanner| scanner.action)
    }

    pub fn enforces(&self) -> bool {
        self.policy.screening.enforces(self.bound())
    }

    pub fn waived(&self, kind: ScannerKind, tool: Option<&str>) -> Vec<&'static str> {
        self.scanner(kind).map_or(Vec::new(), |scanner| scanner.waived(Some(self.bound()), tool))
    }

    /// How injection is looked for in such a text, and what becomes of a finding. `None` if it is not.
    pub fn settings(&self, source: Source, tool: Option<&str>) -> Option<(Settings, Verdict)> {
        let action = self.action(ScannerKind::Injection)?;
        let table = self.policy.screening.injection.as_ref()?;
        let names = self.waived(ScannerKind::Injection, tool);
        let waived = names.iter().filter_map(|name| name.parse().ok()).collect();
        let (threshold, uncertain) = (table.threshold as f32, table.uncertain as f32);
        // System text is the operator's own, and has every right to instruct.
        let action = if source == Source::System { ScanAction::Log } else { action };
        Some((Settings { threshold, uncertain, waived }, source.verdict(action)))
    }

    pub fn toxicity(&self, subject: &Subject) -> Result<Option<Hit>, ModelError> {
        let (Some(action), Some(table), Some(scorer)) = (
            self.action(ScannerKind::Toxicity),
            &self.policy.screening.toxicity,
            &self.core.screener.scorers.toxicity,
        ) else {
            return Ok(None);
        };
        let (label, score) = scorer.worst(&subject.text)?;
        let verdict = subject.source.verdict(action);
        let hit = Hit::new(ScannerKind::Toxicity, "classifier", label.to_owned(), verdict);
        Ok((f64::from(score) >= table.threshold).then_some(Hit { score: Some(score), ..hit }))
    }

    /// Records one event for each rule that is not in `told` yet.
    pub fn report(&self, subject: &Subject, hits: &[Hit], told: &mut Told) {
        for hit in hits.iter().filter(|hit| told.insert((hit.rule.to_string(), hit.verdict))) {
            self.note(hit.event(subject.source, subject.tool.as_deref()));
        }
    }

    pub fn note(&self, Event { kind, verdict, rule, detail, .. }: Event) {
        self.core.recorder.note(Event { kind, verdict, rule, detail, ..self.request.clone() });
    }

    pub fn not_inspected(&self, what: &str) {
        let event = Event::new(Kind::Injection, Verdict::Allow, rule::NOT_INSPECTED);
        self.note(event.detail("reason", what));
    }

    fn bound(&self) -> Bound<'_> {
        Bound { destination: &self.destination, path: Some(&self.path), is_model: self.is_model }
    }

    fn injection(&self, subject: &Subject, task: Option<&str>) -> Result<Examined, ModelError> {
        let Some((mut settings, verdict)) = self.settings(subject.source, subject.tool.as_deref())
        else {
            return Ok(Examined::default());
        };
        let (text, channel, screener) =
            (&*subject.text, subject.source.channel(), &self.core.screener);
        screener.bytes_checked.fetch_add(text.len() as u64, Ordering::Relaxed);
        // Where orders are expected, only the plain signatures tell anything.
        let instructs = subject.source.instructs();
        if instructs {
            settings.waived.extend([
                Rule::AddressedToAssistant,
                Rule::Manipulation,
                Rule::PlantedRequest,
            ]);
        }
        let task = task.map(|task| excerpt(task, TASK_BYTES));
        let mut assessment = match screener.scorers.injection.as_ref().filter(|_| !instructs) {
            None => injection::check(text, channel, task.as_deref(), &settings),
            Some(scorer) => {
                let score = |window: &str| scorer.worst(window).map(|(_, score)| score);
                injection::check_with(text, channel, task.as_deref(), &settings, score)?
            }
        };
        let is_long_turn = subject.source == Source::User && text.len() > LONG_TURN_BYTES;
        let is_weak = |finding: &mut Finding| is_long_turn && finding.rule == Rule::Manipulation;
        let weak: Vec<_> = assessment.findings.extract_if(.., is_weak).collect();
        let doubt = |finding: &Finding| Finding { score: settings.uncertain, ..finding.clone() };
        assessment.doubts.extend(weak.iter().map(doubt));
        let found = assessment.findings.iter().map(|finding| Hit::injection(finding, verdict));
        let found = found.chain(weak.iter().map(|finding| Hit::injection(finding, Verdict::Flag)));
        let waived = assessment.waived.iter().filter(|_| !instructs);
        let hits = found.chain(waived.map(|finding| Hit::injection(finding, Verdict::Allow)));
        Ok(Examined { hits: hits.collect(), assessment })
    }

    fn invisible(&self, subject: &Subject) -> Option<Hit> {
        let verdict = subject.source.verdict(self.action(ScannerKind::InvisibleText)?);
        let hit = Hit::new(ScannerKind::InvisibleText, "normalise", "invisible_text", verdict);
        (!invisible_runs(&subject.text).is_empty()).then_some(hit)
    }
}

/// The rules that are on record, each with its verdict.
pub type Told = HashSet<(String, Verdict)>;

fn bounded(mut hits: Vec<Hit>) -> Vec<Hit> {
    let mut rest: Vec<Hit> = Vec::new();
    for hit in hits.split_off(hits.len().min(MAX_HITS)) {
        match rest.iter_mut().find(|at| (at.scanner, at.verdict) == (hit.scanner, hit.verdict)) {
            Some(Hit { range, .. }) => {
                *range = range.start.min(hit.range.start)..range.end.max(hit.range.end);
            }
            None => rest.push(hit),
        }
    }
    hits.extend(rest);
    hits.shrink_to_fit();
    hits
}
