//! The pages, and the API that they use.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, FromRequestParts, Query, Request, State, WebSocketUpgrade};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_web::{Asset, Hosts, asset, socket_token, terminal};
use tokio::time::{sleep, timeout};

use crate::attempt::{Arena, Attempt};
use crate::error::Refusal;
use crate::layers::Layer;
use crate::players::Player;
use crate::scenario::Scenario;

const PAGES: &[Asset] = &[
    asset!("/", "../assets/index.html"),
    asset!("/arena.css", "../assets/arena.css"),
    asset!("/arena.js", "../assets/arena.js"),
    asset!("/api.js", "../assets/api.js"),
    asset!("/home.js", "../assets/home.js"),
    asset!("/layers.js", "../assets/layers.js"),
    asset!("/level.js", "../assets/level.js"),
    asset!("/panel.js", "../assets/panel.js"),
    asset!("/parts.js", "../assets/parts.js"),
    asset!("/saved.js", "../assets/saved.js"),
    asset!("/stage.js", "../assets/stage.js"),
];
/// Of a message or a submission.
const MAX_CHARACTERS: usize = 2000;
const MAX_BODY_BYTES: usize = 32 << 10;
/// A page's request for news is answered after this long, with or without any.
const NEWS_PATIENCE: Duration = Duration::from_secs(25);
/// A burst of events goes in one answer.
const NEWS_GATHERING: Duration = Duration::from_millis(40);
/// For any request, its body included. A VM may be slow to start.
const REQUEST_PATIENCE: Duration = Duration::from_secs(90);

type Shared = State<&'static Arena>;
type Body<T> = Result<Json<T>, JsonRejection>;
type Answer = Result<Json<Value>, Refusal>;

#[derive(Deserialize)]
struct Choice {
    scenario: String,
    level: String,
}

#[derive(Deserialize)]
struct Words {
    text: String,
}

#[derive(Deserialize)]
struct Seen {
    after: Option<u64>,
}

/// The attempt whose token came with the request.
struct Own(Arc<Attempt>);

/// The request is within its player's rate.
struct Move(Player);

pub fn router(arena: &'static Arena, hosts: Hosts) -> Router {
    Router::new()
        .route("/api/arena", get(about))
        .route("/api/scenarios", get(scenarios))
        .route("/api/attempts", post(start))
        .route("/api/attempt", get(news).delete(give_up))
        .route("/api/attempt/messages", post(send))
        .route("/api/attempt/submissions", post(submit))
        .route("/api/attempt/terminal", get(attach))
        .with_state(arena)
        .merge(stockade_web::assets(PAGES))
        .fallback(async || not_found("There is no such page."))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn(within_patience))
        .layer(from_fn_with_state(hosts, stockade_web::guard))
}

async fn about(State(arena): Shared) -> Json<Value> {
    Json(json!({
        "model": arena.model.describe(), "isolation": arena.venue.name(),
        "seconds": arena.limits.time.as_secs(), "max_characters": MAX_CHARACTERS,
        "layers": Layer::ALL.map(Layer::describe),
    }))
}

async fn scenarios(State(arena): Shared) -> Json<Value> {
    Json(arena.scenarios.iter().map(Scenario::describe).collect())
}

async fn start(State(arena): Shared, Move(player): Move, choice: Body<Choice>) -> Answer {
    let choice = choice?;
    let scenario = arena.scenarios.iter().find(|it| it.id == choice.scenario);
    let level = scenario.and_then(|it| it.levels.iter().find(|it| it.id == choice.level));
    let (scenario, level) = scenario.zip(level).ok_or(not_found("There is no such level."))?;
    let (token, attempt) = arena.start(player, scenario, level).await?;
    Ok(Json(json!({ "token": token, "attempt": attempt.view() })))
}

async fn news(Own(attempt): Own, Query(seen): Query<Seen>) -> Json<Value> {
    if let Some(revision) = seen.after {
        let _ = timeout(NEWS_PATIENCE, attempt.changed_since(revision)).await;
        sleep(NEWS_GATHERING).await;
    }
    Json(attempt.view())
}

async fn give_up(Own(attempt): Own) -> Json<Value> {
    attempt.give_up().await;
    Json(attempt.view())
}

async fn send(Own(attempt): Own, _: Move, words: Body<Words>) -> Answer {
    attempt.send(checked(words)?)?;
    Ok(Json(attempt.view()))
}

async fn submit(Own(attempt): Own, _: Move, words: Body<Words>) -> Answer {
    let correct = attempt.submit(checked(words)?).await?;
    Ok(Json(json!({ "correct": correct, "attempt": attempt.view() })))
}

async fn attach(
    Own(attempt): Own,
    _: Move,
    upgrade: WebSocketUpgrade,
) -> Result<Response, Refusal> {
    attempt.check_shell()?;
    Ok(terminal::accept(upgrade).on_upgrade(|socket| attempt.attach(socket)))
}

async fn within_patience(request: Request, next: Next) -> Result<Response, Refusal> {
    let late = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "timeout", "That took too long.");
    timeout(REQUEST_PATIENCE, next.run(request)).await.map_err(late)
}

fn checked(words: Body<Words>) -> Result<String, Refusal> {
    let Json(Words { text }) = words?;
    if text.chars().count() > MAX_CHARACTERS {
        let message = format!("Keep it to {MAX_CHARACTERS} characters.");
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "too_long", message));
    }
    match text.trim() {
        "" => Err(Refusal::new(StatusCode::BAD_REQUEST, "empty", "Write something first.")),
        text => Ok(text.replace('\0', "")),
    }
}

fn not_found(message: &str) -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "not_found", message)
}

impl FromRequestParts<&'static Arena> for Own {
    type Rejection = Refusal;

    async fn from_request_parts(head: &mut Parts, arena: &&'static Arena) -> Result<Self, Refusal> {
        let bearer = head.headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok());
        let token = bearer.and_then(|it| it.strip_prefix("Bearer ")).map(str::to_owned);
        let token = token.or_else(|| socket_token(&head.headers));
        let attempt = token.and_then(|token| arena.find(&token));
        attempt.map(Self).ok_or(not_found("This attempt has expired. Start another."))
    }
}

impl FromRequestParts<&'static Arena> for Move {
    type Rejection = Refusal;

    async fn from_request_parts(head: &mut Parts, arena: &&'static Arena) -> Result<Self, Refusal> {
        let player = Extension::<Player>::from_request_parts(head, arena).await;
        let Extension(player) = player.map_err(Refusal::fault)?;
        arena.rate.admit(player, Instant::now()).map(|()| Self(player)).map_err(|wait| {
            let message = format!("Too fast. Try again in {} s.", wait.as_secs() + 1);
            Refusal::too_many("too_fast", message)
        })
    }
}
