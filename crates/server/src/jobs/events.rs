//! Server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use serde_json::{Value, json};

use super::output::{Entry, Item, Reader};
use crate::App;

pub const KEEP_ALIVE: Duration = Duration::from_secs(10);
pub const HEADERS: [(header::HeaderName, &str); 2] =
    [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-cache")];

/// One event, as it is sent.
pub fn event(name: &str, data: &Value) -> String {
    // Python's client takes these for line ends too.
    let escape = |json: String, end: char| json.replace(end, &format!("\\u{:04x}", u32::from(end)));
    let json = ['\u{85}', '\u{2028}', '\u{2029}'].into_iter().fold(data.to_string(), escape);
    format!("event: {name}\ndata: {json}\n\n")
}

/// A process's output as `write` puts it, then the event `exit`. It ends when the server stops.
pub fn follow(
    app: &App,
    reader: Reader,
    mut write: impl FnMut(Entry) -> String + Send + 'static,
) -> Response {
    let events = stream(reader, KEEP_ALIVE, move |item| match item {
        Item::Output(entry) => write(entry),
        Item::End(exit) => event("exit", &json!({ "exit_code": exit.code() })),
    });
    respond(events.take_until(app.stopping.clone().cancelled_owned()))
}

/// With a comment after each `pause` of silence.
pub fn stream(
    reader: Reader,
    pause: Duration,
    write: impl FnMut(Item) -> String + Send + 'static,
) -> impl Stream<Item = String> + Send + 'static {
    futures_util::stream::unfold(Some((reader, write)), move |state| async move {
        let (mut reader, mut write) = state?;
        let item = tokio::time::timeout(pause, reader.next()).await.ok();
        let goes_on = !matches!(item, Some(Item::End(_)));
        let text = item.map(&mut write).filter(|text| !text.is_empty());
        Some((text.unwrap_or_else(|| ":\n\n".into()), goes_on.then_some((reader, write))))
    })
}

pub fn respond(events: impl Stream<Item = String> + Send + 'static) -> Response {
    (HEADERS, Body::from_stream(events.map(Ok::<_, Infallible>))).into_response()
}
