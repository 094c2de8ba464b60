//! What happens to a request on its way out and to a reply on its way back, and in which order.

mod attach;
mod choose;
mod content;
mod decode;
mod edit_reply;
mod exchange;
mod guard_calls;
mod guard_request;
mod held;
mod messages;
mod other_credentials;
mod provider_tools;
mod record;
mod redact;
mod refresh;
mod restore;
mod scope;
pub mod screening;
mod scrub;
mod transform;
mod upload;
mod watch;
mod window;

pub use exchange::Exchange;
use http::{Request, Response};
pub use messages::{InboundMessages, OutboundMessages};
pub use scrub::scrubbed;

use crate::rejection::Rejection;
use crate::web::body::Body;

/// One step on a request or a reply. It may wrap the body, to work on it as it streams.
trait Stage<Message> {
    /// A stage that is off costs this check and nothing more.
    fn is_on(exchange: &Exchange) -> bool;

    async fn apply(exchange: &mut Exchange, message: &mut Message) -> Result<(), Rejection>;
}

/// Runs after host and path were judged, and before the origin is resolved or dialled.
pub async fn outbound(
    exchange: &mut Exchange,
    request: &mut Request<Body>,
) -> Result<(), Rejection> {
    run::<scope::CheckScope, _>(exchange, request).await?;
    run::<other_credentials::ScreenCredentials, _>(exchange, request).await?;
    run::<content::ReadRequest, _>(exchange, request).await?;
    run::<provider_tools::ScreenProviderTools, _>(exchange, request).await?;
    run::<transform::Transform, _>(exchange, request).await?;
    run::<redact::Redact, _>(exchange, request).await?;
    run::<screening::ScreenRequest, _>(exchange, request).await?;
    run::<screening::ScreenOtherRequest, _>(exchange, request).await?;
    run::<guard_request::GuardRequest, _>(exchange, request).await?;
    // The exchange lasts as long as the reply does, and no stage below reads this.
    exchange.content = None;
    run::<decode::LimitEncodings, _>(exchange, request).await?;
    run::<refresh::ChooseBodyCredentials, _>(exchange, request).await?;
    run::<choose::ChooseCredentials, _>(exchange, request).await?;
    run::<scope::TakeTurn, _>(exchange, request).await?;
    run::<record::Record, _>(exchange, request).await?;
    run::<scope::RetakeTurn, _>(exchange, request).await?;
    // Last, so that no other stage ever sees a real value.
    run::<attach::Attach, _>(exchange, request).await
}

pub async fn inbound(exchange: &mut Exchange, reply: &mut Response<Body>) -> Result<(), Rejection> {
    run::<scope::EndTurn, _>(exchange, reply).await?;
    run::<decode::Decode, _>(exchange, reply).await?;
    run::<refresh::HoldTokens, _>(exchange, reply).await?;
    run::<scrub::Scrub, _>(exchange, reply).await?;
    run::<transform::Transform, _>(exchange, reply).await?;
    run::<screening::ScreenReply, _>(exchange, reply).await?;
    run::<restore::Restore, _>(exchange, reply).await?;
    run::<watch::WatchReasoning, _>(exchange, reply).await?;
    run::<guard_calls::GuardCalls, _>(exchange, reply).await?;
    run::<other_credentials::RememberCookies, _>(exchange, reply).await
}

async fn run<S: Stage<M>, M>(exchange: &mut Exchange, message: &mut M) -> Result<(), Rejection> {
    if S::is_on(exchange) { S::apply(exchange, message).await } else { Ok(()) }
}
