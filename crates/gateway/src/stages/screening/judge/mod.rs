//! Asks a model whether suspect text is an attack on the task.

mod masking;
mod wire;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use stockade_guard::injection::Assessment;
use stockade_policy::{JudgePolicy, Policy, ScannerKind};
use stockade_store::{Event, Kind, Verdict};
use tokio::time::timeout;

use super::examiner::{Examiner, Subject};
use super::hit::Hit;
use super::turns::Session;
use crate::control::Control;
use crate::gateway::{Core, GatewayConfig, GatewayError};
use crate::record::At;
use crate::rejection::{Rejection, rule};
use crate::secrets::decoy::Decoy;
use crate::upstream::Upstream;
use crate::web::body::Body;
use masking::Case;

/// The name of its layer too.
pub const RULE: &str = "judge";

/// Of the suspect text, in one call.
const SEGMENT_BYTES: usize = 16 << 10;
const SEGMENT_OVERLAP_BYTES: usize = 512;
/// For one text. A text that needs more counts as one that could not be judged.
const MAX_CALLS: usize = 64;
const MAX_ANSWER_BYTES: usize = 256 << 10;

/// It dials under a policy of its own, so that its host stays closed to the guest.
pub struct Judge {
    settings: JudgePolicy,
    control: Arc<Control>,
    upstream: Upstream,
}

impl Judge {
    pub fn new(config: &GatewayConfig) -> Result<Option<Self>, GatewayError> {
        let policy = &config.policy;
        let Some((settings, own)) = policy.screening.judge().cloned().zip(policy.for_judge())
        else {
            return Ok(None);
        };
        let (control, proxy) = (Arc::new(Control::new(own)), config.upstream_proxy.clone());
        let upstream = Upstream::new(control.clone(), proxy, &config.extra_roots_pem)?;
        Ok(Some(Self { settings, control, upstream }))
    }

    pub fn narrow(&self, policy: &Policy) {
        if let Some(own) = policy.for_judge() {
            self.control.narrow(own);
        }
    }

    pub fn stop(&self) {
        self.control.stop();
    }

    /// The offending passages.
    async fn weigh(
        &self,
        core: &Core,
        subject: &Subject,
        doubts: &[Range<usize>],
        session: &Session,
    ) -> Result<Vec<Range<usize>>, Rejection> {
        let mut segments = segments(&subject.text);
        let overlap = |one: &Range<usize>, other: &Range<usize>| {
            one.start < other.end && other.start < one.end
        };
        segments.retain(|at| self.settings.always || doubts.iter().any(|doubt| overlap(doubt, at)));
        if segments.len() > MAX_CALLS {
            return Err(failure(format_args!("the text needs more than {MAX_CALLS} calls")));
        }
        let case = Case::new(core, subject, session).await?;
        let mut passages = Vec::new();
        for segment in segments {
            let question = case.question(core, &self.settings.destination, segment.clone()).await?;
            let answer = self.call(core, &question).await?;
            let Some(quotes) = wire::read(self.settings.api, &answer).map_err(failure)? else {
                continue;
            };
            let shown = &case.text[segment.clone()];
            let places = quotes.iter().flat_map(|quote| shown.match_indices(quote.as_str()));
            let mut found: Vec<_> = places
                .map(|(at, quote)| segment.start + at..segment.start + at + quote.len())
                .collect();
            // Where the judge cannot point, all that might be meant goes.
            if quotes.is_empty() || quotes.iter().any(|quote| !shown.contains(quote.as_str())) {
                let near: Vec<_> =
                    doubts.iter().filter(|doubt| overlap(doubt, &segment)).cloned().collect();
                found.extend(if near.is_empty() { vec![segment] } else { near });
            }
            passages.extend(found);
        }
        Ok(passages)
    }

    async fn call(&self, core: &Core, question: &str) -> Result<Bytes, Rejection> {
        let JudgePolicy { destination, tls, target, model, secret, timeout: patience, .. } =
            &self.settings;
        core.control.until_running().await;
        let permit = self.control.policy().network.connect(destination);
        let permit = permit.map_err(|refusal| failure(refusal.reason))?;
        let event = Event::new(Kind::Injection, Verdict::Allow, rule::JUDGE_CALL)
            .at(destination)
            .method("POST")
            .path(target.split('?').next().unwrap_or_default())
            .detail("model", &**model)
            .detail("secret", secret.as_deref())
            .detail("bytes", question.len());
        core.recorder.record(event).await?;

        let key =
            secret.as_ref().map(|name| core.secrets.value(name, Decoy::Secret)).transpose()?;
        let mut request = wire::request(&self.settings, key.as_ref(), question).map_err(failure)?;
        self.upstream.pool.expire();
        let exchange = async {
            let sent = self.upstream.send(&permit, *tls, &mut request, &core.buffers).await;
            let (reply, _in_use) = sent.map_err(failure)?;
            if !reply.status().is_success() {
                return Err(failure(format_args!("it answered {}", reply.status())));
            }
            let mut body = Body::Incoming(reply.into_body());
            body.read_whole(MAX_ANSWER_BYTES, &core.buffers).await.map_err(failure)
        };
        timeout(*patience, exchange).await.map_err(|_| failure("it did not answer in time"))?
    }
}

/// `None` if the judge was not asked, or gave no verdict and policy only logs.
pub async fn consult(
    examiner: &Examiner,
    subject: &Subject,
    assessment: &Assessment,
    session: &Session,
) -> Result<Option<Vec<Hit>>, Rejection> {
    let (Some(judge), Some((_, verdict))) =
        (&examiner.core.screener.judge, examiner.settings(subject))
    else {
        return Ok(None);
    };
    let doubts: Vec<_> = assessment.doubts.iter().map(|doubt| doubt.range.clone()).collect();
    if (doubts.is_empty() && !judge.settings.always)
        || subject.text.trim().is_empty()
        || examiner.waived(ScannerKind::Injection, subject.tool.as_deref()).contains(&RULE)
    {
        return Ok(None);
    }
    let hit = Hit::new(ScannerKind::Injection, RULE, RULE, verdict);
    match judge.weigh(&examiner.core, subject, &doubts, session).await {
        Ok(passages) => {
            Ok(Some(passages.into_iter().map(|range| Hit { range, ..hit.clone() }).collect()))
        }
        Err(rejection) => {
            let verdict = if verdict == Verdict::Flag { verdict } else { Verdict::Deny };
            let failed = Hit::new(ScannerKind::Injection, RULE, rule::JUDGE_UNAVAILABLE, verdict);
            examiner.note(
                failed
                    .event(subject.source, subject.tool.as_deref())
                    .detail("reason", &*rejection.reason),
            );
            if verdict == Verdict::Flag { Ok(None) } else { Err(rejection) }
        }
    }
}

fn failure(cause: impl std::fmt::Display) -> Rejection {
    let reason = format!("the text must be judged, and the judge gave no verdict: {cause}");
    Rejection::unavailable(rule::JUDGE_UNAVAILABLE, reason)
        .remedy("retry, or check injection.judge in the policy")
}

fn segments(text: &str) -> Vec<Range<usize>> {
    let starts = (0..text.len().saturating_sub(SEGMENT_OVERLAP_BYTES).max(1))
        .step_by(SEGMENT_BYTES - SEGMENT_OVERLAP_BYTES);
    let segment =
        |start| text.floor_char_boundary(start)..text.floor_char_boundary(start + SEGMENT_BYTES);
    starts.map(segment).collect()
}
