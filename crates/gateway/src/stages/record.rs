//! Puts a request on record before anything of it leaves.

use http::Request;
use stockade_store::{Event, Kind, Verdict};

use super::{Exchange, Stage};
use crate::rejection::{Rejection, rule};
use crate::web::admit::with_action;
use crate::web::body::Body;

pub struct Record;

impl Stage<Request<Body>> for Record {
    fn is_on(_: &Exchange) -> bool {
        true
    }

    async fn apply(exchange: &mut Exchange, _: &mut Request<Body>) -> Result<(), Rejection> {
        if let Some(findings) = exchange.findings.take() {
            findings.stored().await?;
        }
        let recorder = &exchange.core().recorder;
        for name in &exchange.secrets {
            if recorder.is_first_use(name, &exchange.connection.destination) {
                let first_use = Event::new(Kind::Secret, Verdict::Allow, rule::SECRET_ATTACHED);
                // The request's own event is the one that counts towards the summary.
                exchange.note(first_use.detail("secret", &**name).detail("count", 0));
            }
        }
        let event = Event::new(Kind::Http, Verdict::Allow, exchange.permit.rule())
            .detail("secrets", (!exchange.secrets.is_empty()).then(|| exchange.secrets.clone()))
            .detail(
                "cookies_dropped",
                (exchange.cookies_dropped > 0).then_some(exchange.cookies_dropped),
            );
        let event = with_action(event, exchange.permit.action());
        Ok(recorder.record(exchange.describe(event)).await?)
    }
}
