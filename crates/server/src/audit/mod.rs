//! The audit log over HTTP: a page at a time, or as it is written.

mod reports;
mod view;

use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::sse::{self, KeepAlive, Sse};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::Serialize;
use stockade_store::audit::{StoredEvent, last_position};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Json, Query};
use crate::{ApiError, App, Caller, blocking};
pub use reports::REPORTS_PER_OWNER;
pub use view::Streams;
use view::{View, Wanted};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;
/// Looked at for one reply, whether or not they are the caller's.
const MAX_EXAMINED: usize = 50_000;
/// Other processes write to the log too, so it is polled.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Serialize, ToSchema)]
struct EventPage {
    /// As `stockade audit --json` gives them.
    #[schema(value_type = Vec<Value>)]
    events: Vec<StoredEvent>,
    /// Null at the end of the log. A page before the end may be short, or empty.
    next_token: Option<String>,
    /// With `newest_first`: a stream from this token misses nothing that is newer than the page.
    #[serde(skip_serializing_if = "Option::is_none")]
    stream_token: Option<String>,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(query)).routes(routes!(follow)).merge(reports::routes())
}

/// Read your sandboxes' events, oldest or newest first
#[utoipa::path(get, path = "/audit", tag = "audit", params(Wanted),
    responses((status = OK, body = EventPage)))]
async fn query(
    State(app): State<App>,
    caller: Caller,
    Query(wanted): Query<Wanted>,
) -> Result<Json<EventPage>, ApiError> {
    let limit = wanted.limit.map_or(DEFAULT_LIMIT, usize::from).clamp(1, MAX_LIMIT);
    blocking(move || {
        let newest = (wanted.newest_first == Some(true)).then(|| last_position(&app.home));
        let stream_token = newest.transpose()?.map(|position| position.to_string());
        let mut view = View::open(&app, caller, wanted)?;
        let (mut events, mut examined) = (Vec::new(), 0);
        while let Some(page) = view.next_page()? {
            events.extend(page.events);
            examined += page.examined;
            if events.len() >= limit || examined >= MAX_EXAMINED {
                let last = events.get(limit - 1).map_or(page.end, |event| event.position);
                events.truncate(limit);
                let next_token = Some(last.to_string());
                return Ok(Json(EventPage { events, next_token, stream_token }));
            }
        }
        Ok(Json(EventPage { events, next_token: None, stream_token }))
    })
    .await
}

/// Follow your sandboxes' events
///
/// With `sandbox`, `since` or a token, the events already on record come first.
#[utoipa::path(get, path = "/audit/stream", tag = "audit",
    params(Wanted, ("Last-Event-ID" = Option<String>, Header, description = "As `next_token`")),
    responses((status = OK, content_type = "text/event-stream", body = String)))]
async fn follow(
    State(app): State<App>,
    caller: Caller,
    headers: HeaderMap,
    Query(mut wanted): Query<Wanted>,
) -> Result<Sse<impl Stream<Item = Result<sse::Event, ApiError>>>, ApiError> {
    if wanted.newest_first == Some(true) {
        return Err(ApiError::bad_request("a stream goes forwards. Leave out `newest_first`"));
    }
    let place = app.audit_streams.enter(&caller.owner)?;
    if let Some(id) = headers.get("last-event-id") {
        wanted.next_token = Some(String::from_utf8_lossy(id.as_bytes()).into());
    }
    let stopping = app.stopping.clone().cancelled_owned();
    let view = blocking(move || View::open(&app, caller, wanted.or_from_now(&app)?)).await?;
    let pages = stream::try_unfold((view, place), async |(mut view, place)| {
        let (page, view) = blocking(move || Ok((view.next_page()?, view))).await?;
        if page.is_none() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        let events = page.into_iter().flat_map(|page| page.events).map(frame);
        Ok::<_, ApiError>(Some((stream::iter(events), (view, place))))
    });
    // The comment tells a client, through any proxy, that it is following.
    let opened = stream::iter([Ok(sse::Event::default().comment(""))]);
    let frames = opened.chain(pages.try_flatten()).take_until(stopping);
    Ok(Sse::new(frames).keep_alive(KeepAlive::default()))
}

fn frame(event: StoredEvent) -> Result<sse::Event, ApiError> {
    let frame = sse::Event::default().id(event.position.to_string());
    frame.json_data(&event).map_err(ApiError::internal)
}
