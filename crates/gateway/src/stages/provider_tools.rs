//! Logs or refuses a model request that has the provider reach out on the guest's behalf.

use http::Request;
use stockade_policy::ProviderTools;
use stockade_store::{Event, Kind, Verdict};

use super::held::Content;
use super::{Exchange, Stage};
use crate::rejection::{Rejection, rule};
use crate::web::body::Body;

pub struct ScreenProviderTools;

impl Stage<Request<Body>> for ScreenProviderTools {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.model.is_some()
    }

    async fn apply(exchange: &mut Exchange, _: &mut Request<Body>) -> Result<(), Rejection> {
        exchange.content.as_ref().map_or(Ok(()), |content| screen(exchange, content))
    }
}

pub(super) fn screen(exchange: &Exchange, content: &Content) -> Result<(), Rejection> {
    let tools = Vec::from_iter(content.provider_tools.iter().copied());
    let verdict = match exchange.policy.redact.provider_tools {
        _ if tools.is_empty() => return Ok(()),
        ProviderTools::Allow => return Ok(()),
        ProviderTools::Log => Verdict::Flag,
        ProviderTools::Refuse => Verdict::Deny,
    };
    let event = Event::new(Kind::Redaction, verdict, rule::PROVIDER_TOOL);
    exchange.note(event.detail("tools", tools.clone()));
    if verdict == Verdict::Flag {
        return Ok(());
    }
    let reason = format!(
        "the request switches on {}, which the provider runs outside the allow list",
        tools.join(" and ")
    );
    Err(Rejection::refused(rule::PROVIDER_TOOL, reason)
        .remedy("turn the tool off in the agent, or set redact.provider_tools = \"log\""))
}
