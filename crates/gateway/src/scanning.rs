//! What a sandbox's content checks share: the rules, the known secrets, and the threads to run on.

use std::sync::Arc;

use stockade_guard::known::{KnownSecrets, MASK, Matcher};
use stockade_guard::redact::{Finding, Inspection, Origin, Place, Redactor, Report};
use stockade_guard::transform::Transformation;
use stockade_policy::{Bound, Destination, Host, RedactAction};
use stockade_store::{Event, Kind, Verdict};
use tokio::sync::Semaphore;

use crate::gateway::{Core, GatewayConfig, GatewayError};
use crate::limits;
use crate::record::Lane;
use crate::rejection::{Rejection, rule};

pub struct Scanning {
    pub redactor: Arc<Redactor>,
    /// One for each of the policy's, which narrowing does not move.
    pub transformations: Vec<Transformation>,
    known: KnownSecrets,
    threads: Arc<Semaphore>,
}

impl Scanning {
    pub fn new(config: &GatewayConfig) -> Result<Self, GatewayError> {
        let GatewayConfig { policy, known, names, saved_redactions, .. } = config;
        let saved = saved_redactions.as_ref().map(|bytes| &bytes[..]);
        let rules = policy.transforms.iter().map(|t| Transformation::new(&t.regex, &t.replace));
        Ok(Self {
            redactor: Arc::new(Redactor::new(&policy.redact, names.clone(), saved)?),
            transformations: rules.collect::<Result<_, _>>()?,
            known: known.clone(),
            threads: Arc::new(Semaphore::new(limits::SCAN_THREADS)),
        })
    }

    /// Waits until the index has caught up with every file written so far.
    pub async fn known(&self) -> Result<Arc<Matcher>, Rejection> {
        let known = self.known.current().await;
        known.map_err(|error| Rejection::unavailable(rule::INDEX_UNAVAILABLE, error.to_string()))
    }

    /// Runs `work` on `bytes` of input: at once if that is little, and else off the async threads.
    pub async fn run<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Rejection> {
        if bytes <= limits::INLINE_SCAN_BYTES {
            return Ok(work());
        }
        // The thread keeps its slot until the work ends, even if nobody is waiting any more.
        let slot = self.threads.clone().acquire_owned().await;
        let outcome = tokio::task::spawn_blocking(move || (work(), slot).0).await;
        outcome.map_err(|_| Rejection::unavailable(rule::INTERNAL, "a content check failed"))
    }

    /// Takes pattern matches out of an event's path, and out of a remedy that quotes the path.
    pub fn mask_patterns(&self, event: &mut Event) {
        if let Some(path) = &mut event.path
            && let Some(masked) = self.redactor.mask_patterns(path, |_| true)
        {
            *path = masked;
        }
        if let Some(serde_json::Value::String(remedy)) = event.detail.get_mut("remedy")
            && remedy.contains('/')
            && let Some(masked) = self.redactor.mask_patterns(remedy, |kind| kind.is_secret())
        {
            *remedy = masked;
        }
    }

    pub fn mask_known(&self, text: &mut String) {
        let known = self.known.snapshot();
        if known.is_empty() {
            return;
        }
        let masked = known.mask(text);
        let words: Vec<_> = masked.split(' ').map(|word| mask_name(&known, word)).collect();
        *text = words.join(" ");
    }
}

/// Keeps the last two labels if they are clean, since they tell where it was going.
fn mask_name(known: &Matcher, word: &str) -> String {
    let holds_one = |name: &str| known.find_in_name(name.as_bytes()).is_some();
    if !holds_one(word) {
        return word.to_owned();
    }
    let suffix = word.rmatch_indices('.').nth(1).map_or("", |(at, _)| &word[at..]);
    format!("{MASK}{}", if holds_one(suffix) { "" } else { suffix })
}

/// A name that is looked up, or dialled, tells its labels to whoever runs its zone.
pub fn screen_name(core: &Core, known: Arc<Matcher>, to: &Destination) -> Result<(), Rejection> {
    let policy = core.control.policy();
    let Host::Name(name) = &to.host else { return Ok(()) };
    if known.is_empty() || policy.network.lists(name) {
        return Ok(());
    }
    let treatment = policy.redact.treatment(Bound { destination: to, path: None, is_model: false });
    let mut inspection = Inspection::new(core.scanning.redactor.clone(), treatment, to, known);
    inspection.name(Place::Dns, name.as_str().as_bytes());
    let report = inspection.report();
    events(&report).for_each(|event| core.recorder.note_folded(event.host(name), Lane::Main));
    report.blocker().map_or(Ok(()), |finding| Err(refusal(finding, to)))
}

pub fn events(report: &Report) -> impl Iterator<Item = Event> {
    let unread = report.not_inspected.iter().map(|what| not_inspected(what));
    report.findings.iter().map(event).chain(unread)
}

pub fn not_inspected(what: &str) -> Event {
    Event::new(Kind::Redaction, Verdict::Flag, rule::NOT_INSPECTED)
        .detail("inspected", false)
        .detail("reason", what)
}

pub fn refusal(finding: &Finding, to: &Destination) -> Rejection {
    let Finding { kind, origin, place, .. } = finding;
    let what = match origin {
        Some(Origin { name, source, .. }) => format!("{name} ({kind}, from {source})"),
        None => format!("a value of the type {kind}"),
    };
    let place_text = match place {
        Place::Dns => "the name",
        Place::Url => "the URL",
        Place::Header => "a header",
        Place::Credential => "the request's login",
        Place::Body => "the body",
        Place::WebSocket => "a WebSocket message",
    };
    let name = origin.as_ref().map_or("NAME", |origin| &origin.name);
    let remedy = match place {
        Place::Dns => "keep the value out of host names".into(),
        Place::Credential if finding.is_known => {
            // The guest can choose the name, and an operator may paste this.
            let is_variable = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            let host =
                if to.port == 443 || to.port == 80 { to.host.to_string() } else { to.to_string() };
            format!("--secret {}@{host}", if is_variable { name } else { "NAME" })
        }
        _ if finding.is_known => {
            "leave it out, or name it and this host in [[redact.allow]]".into()
        }
        _ => "leave it out, or add it to redact.exceptions".into(),
    };
    let reason = format!("{place_text} holds {what}, which may not go to this host");
    Rejection::refused(rule_of(finding), reason).remedy(remedy)
}

fn event(finding: &Finding) -> Event {
    let verdict = match finding.action {
        RedactAction::Allow => Verdict::Allow,
        RedactAction::Log => Verdict::Flag,
        RedactAction::Redact => Verdict::Redact,
        RedactAction::Block => Verdict::Deny,
    };
    let place = match finding.place {
        Place::Dns => "dns",
        Place::Url => "url",
        Place::Header | Place::Credential => "header",
        Place::Body => "body",
        Place::WebSocket => "websocket",
    };
    let origin = finding.origin.as_ref();
    let is_replaced = !finding.placeholders.is_empty();
    Event::new(Kind::Redaction, verdict, rule_of(finding))
        .detail("type", finding.kind.name())
        .detail("place", place)
        .detail("count", finding.count)
        .detail("source", origin.map(|origin| &*origin.source))
        .detail("name", origin.map(|origin| &*origin.name))
        .detail("form", origin.map(|origin| origin.form))
        .detail("placeholders", is_replaced.then(|| finding.placeholders.clone()))
        .detail("new", is_replaced.then_some(finding.new))
}

fn rule_of(finding: &Finding) -> &'static str {
    if finding.is_known { rule::KNOWN_SECRET } else { rule::PATTERN }
}
