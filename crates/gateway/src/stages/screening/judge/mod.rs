//! Asks a model whether suspect text is an attack on the task.

pub mod client;
pub mod masking;
pub(crate) mod wire;

use std::ops::Range;

use stockade_guard::injection::Assessment;
use stockade_policy::ScannerKind;
use stockade_store::{Kind, Verdict};

use super::examiner::{Examiner, Subject};
use super::hit::Hit;
use super::turns::Session;
use crate::gateway::{Core, GatewayConfig, GatewayError};
use crate::rejection::{Rejection, rule};
use client::ModelClient;
use masking::Case;

/// The name of its layer too.
pub const RULE: &str = "judge";

/// Of the suspect text, in one call.
const SEGMENT_BYTES: usize = 16 << 10;
const SEGMENT_OVERLAP_BYTES: usize = 512;
/// For one text. A text that needs more counts as one that could not be judged.
const MAX_CALLS: usize = 64;

pub struct Judge {
    pub client: ModelClient,
}

impl Judge {
    pub fn new(config: &GatewayConfig) -> Result<Option<Self>, GatewayError> {
        let settings = config.policy.screening.judge();
        let client = settings.map(|at| ModelClient::new(config, at, "injection.judge"));
        Ok(client.transpose()?.map(|client| Self { client }))
    }

    /// The offending passages.
    async fn weigh(
        &self,
        core: &Core,
        subject: &Subject,
        doubts: &[Range<usize>],
        session: &Session,
    ) -> Result<Vec<Range<usize>>, Rejection> {
        let settings = &self.client.settings;
        let mut segments = segments(&subject.text);
        let overlap = |one: &Range<usize>, other: &Range<usize>| {
            one.start < other.end && other.start < one.end
        };
        segments.retain(|at| settings.always || doubts.iter().any(|doubt| overlap(doubt, at)));
        if segments.len() > MAX_CALLS {
            return Err(failure(format_args!("the text needs more than {MAX_CALLS} calls")));
        }
        let case = Case::new(core, subject, session).await?;
        let mut passages = Vec::new();
        for segment in segments {
            let question = case.question(core, &settings.destination, segment.clone()).await?;
            let answer =
                self.client.ask(core, Kind::Injection, wire::INSTRUCTIONS, &question).await;
            let answer = answer.map_err(|error| error.or(failure))?;
            let Some(quotes) = wire::read(&answer).map_err(failure)? else {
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
}

/// `None` if the judge was not asked, or gave no verdict and policy only logs.
pub async fn consult(
    examiner: &Examiner,
    subject: &Subject,
    assessment: &Assessment,
    session: &Session,
) -> Result<Option<Vec<Hit>>, Rejection> {
    let (Some(judge), Some((_, verdict))) =
        (&examiner.core.screener.judge, examiner.settings(subject.source, subject.tool.as_deref()))
    else {
        return Ok(None);
    };
    let doubts: Vec<_> = assessment.doubts.iter().map(|doubt| doubt.range.clone()).collect();
    if (doubts.is_empty() && !judge.client.settings.always)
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
