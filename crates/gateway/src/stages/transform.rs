//! The policy's `[[transform]]` tables, in their order.

use http::{Request, Response};
use hyper::body::Body as _;
use stockade_guard::body::apply;
use stockade_guard::reply::Editor;
use stockade_guard::transform::{TooManyMatches, Transformation};
use stockade_policy::Direction;
use stockade_store::{Event, Kind, Verdict};

use super::edit_reply::edit_reply;
use super::held::Content;
use super::{Exchange, Stage};
use crate::rejection::{Rejection, rule};
use crate::web::body::Body;

pub struct Transform;

impl Stage<Request<Body>> for Transform {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.content.is_some() && exchange.transformations(Direction::Outbound).next().is_some()
    }

    async fn apply(exchange: &mut Exchange, request: &mut Request<Body>) -> Result<(), Rejection> {
        let Some(content) = exchange.content.clone() else { return Ok(()) };
        match transformed(exchange, content).await? {
            Some(content) => exchange.replace_body(request, content),
            None => Ok(()),
        }
    }
}

impl Stage<Response<Body>> for Transform {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.transformations(Direction::Inbound).next().is_some()
    }

    async fn apply(exchange: &mut Exchange, reply: &mut Response<Body>) -> Result<(), Rejection> {
        if !reply.body().is_end_stream() {
            for editor in editors(exchange) {
                edit_reply(exchange, reply, editor).await?;
            }
        }
        Ok(())
    }
}

impl Exchange {
    /// Those that apply, each with its number in the policy.
    pub(super) fn transformations(
        &self,
        direction: Direction,
    ) -> impl Iterator<Item = (usize, &Transformation)> {
        let rules = self.policy.transforms.iter().zip(&self.core().scanning.transformations);
        (1..).zip(rules).filter_map(move |(number, (written, compiled))| {
            written.applies(direction, self.bound()).then_some((number, compiled))
        })
    }
}

/// `None` if nothing matched.
pub(super) async fn transformed(
    exchange: &Exchange,
    mut content: Content,
) -> Result<Option<Content>, Rejection> {
    let rules: Vec<_> =
        exchange.transformations(Direction::Outbound).map(|(n, rule)| (n, rule.clone())).collect();
    let mut is_changed = false;
    for (number, rule) in rules {
        let before = content.clone();
        let work = move || {
            let edits = before.read(|document, shape| rule.request(document, shape))?;
            Ok((!edits.is_empty()).then(|| apply(before.bytes(), &edits)))
        };
        let edited = exchange.core().scanning.run(content.bytes().len(), work).await?;
        let refuse =
            |error: TooManyMatches| Rejection::refused(rule::BODY_TOO_LARGE, error.to_string());
        if let Some(bytes) = edited.map_err(refuse)? {
            (content, is_changed) = (content.with_bytes(bytes.into()), true);
            exchange.note(event(number, "outbound"));
        }
    }
    Ok(is_changed.then_some(content))
}

pub(super) fn editors(exchange: &Exchange) -> Vec<Box<dyn Editor>> {
    let editors = exchange.transformations(Direction::Inbound).map(|(number, rule)| {
        let (core, event) = (exchange.core().clone(), exchange.describe(event(number, "inbound")));
        rule.editor(move || core.recorder.note(event))
    });
    editors.collect()
}

fn event(number: usize, direction: &str) -> Event {
    Event::new(Kind::Redaction, Verdict::Redact, rule::TRANSFORM)
        .detail("transform", number)
        .detail("direction", direction)
}
