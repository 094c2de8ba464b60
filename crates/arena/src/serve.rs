//! The Arena, from its start to its end.

use std::net::SocketAddr;
use std::time::Duration;

use axum::{Extension, Router};
use serde::Serialize;
use serde_json::json;
use stockade_store::Home;
use stockade_web::Hosts;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, interval, interval_at};

use crate::attempt::{Arena, Identity};
use crate::listen::{accept, serve_http};
use crate::model::Model;
use crate::model::relay::Unread;
use crate::players::Seats;
use crate::private::{Client, Server, Venue};
use crate::{ArenaError, Settings, routes, scenario};

const MAX_CONNECTIONS: usize = 1024;
/// Everyone behind one proxy counts as one player.
const MAX_CONNECTIONS_EACH: usize = 256;
const CHECK_GAP: Duration = Duration::from_secs(1);
const PRUNE_GAP: Duration = Duration::from_secs(60);
const TRIAL_SECONDS: u64 = 60;

#[derive(Serialize)]
pub struct Ready {
    pub url: String,
    pub address: SocketAddr,
    pub pid: u32,
    pub isolation: &'static str,
    /// `None` with the stand-in.
    pub model: Option<String>,
}

/// Call it before any thread is started. It takes the whole process off the network, and returns
/// once it has been told to stop.
pub fn serve(
    home: &Home,
    settings: Settings,
    on_ready: impl FnOnce(&Ready),
) -> Result<(), ArenaError> {
    let scenarios =
        settings.scenarios.as_deref().map_or_else(scenario::built_in, scenario::from_folder)?;
    let venue = Venue::choose(home, &settings)?;
    let relay = settings.model.as_ref().map(Unread::start).transpose()?;
    let listener = std::net::TcpListener::bind(settings.listen).map_err(|cause| {
        let address = settings.listen;
        ArenaError::failed(format!(
            "cannot listen on {address}: {cause}. Choose another address with --listen"
        ))
    })?;
    let state = venue.enter(home, &scenarios, settings.limits.attempts)?;
    stockade_runtime::allow_many_descriptors();
    let mut server = Server::start(&state)?;
    let identity = Identity::new(&scenarios, &state).map_err(ArenaError::failed)?;
    let model = relay.map_or(Model::StandIn, |relay| Model::Remote(relay.read()));

    let runtime = tokio::runtime::Runtime::new().map_err(ArenaError::failed)?;
    let outcome = runtime.block_on(async {
        try_a_sandbox(&server.client, &venue).await?;
        let (isolation, client) = (venue.name(), server.client.clone());
        let arena = Arena::open(scenarios, model, venue, settings.limits, identity, client).await;
        let router =
            routes::router(arena.map_err(ArenaError::Failed)?, Hosts::new(settings.public_hosts));

        listener.set_nonblocking(true).map_err(ArenaError::failed)?;
        let address = listener.local_addr().map_err(ArenaError::failed)?;
        tokio::spawn(admit_players(
            TcpListener::from_std(listener).map_err(ArenaError::failed)?,
            router,
        ));
        let (url, model) = (format!("http://{address}"), settings.model.map(|model| model.name));
        let ready = Ready { url, address, pid: std::process::id(), isolation, model };
        keep_up(&mut server, || on_ready(&ready)).await
    });
    runtime.shutdown_background();
    outcome
}

/// So that what is missing is told to the operator now, and not to a player later.
async fn try_a_sandbox(client: &Client, venue: &Venue) -> Result<(), ArenaError> {
    let mut policy = json!({});
    venue.complete(&mut policy);
    let failed = |cause| ArenaError::failed(format!("a sandbox did not start: {cause}"));
    let sandbox = client.create(json!({ "policy": policy })).await.map_err(failed)?;
    let ran = sandbox.run("command -v curl", json!({}), TRIAL_SECONDS).await;
    sandbox.end().await;
    match (ran.map_err(failed)?.exit_code, venue) {
        (0, _) => Ok(()),
        (_, Venue::Namespace) => Err(ArenaError::failed(
            "the Arena's sandboxes need curl in /usr/bin. Install it, as with `apt install curl`",
        )),
        (_, Venue::Vm { image, .. }) => Err(ArenaError::failed(format!(
            "the image {image} has no curl. Use one that has, such as `stockade image build base` makes"
        ))),
    }
}

async fn admit_players(listener: TcpListener, router: Router) {
    let seats = Seats::new(MAX_CONNECTIONS, MAX_CONNECTIONS_EACH);
    accept(listener, MAX_CONNECTIONS, move |stream, peer| {
        let player = peer.ip().into();
        let (seat, router) = (seats.take(player), router.clone());
        async move {
            if let Ok(_seat) = seat {
                serve_http(stream, router.layer(Extension(player))).await;
            }
        }
    })
    .await;
}

async fn keep_up(server: &mut Server, announce: impl FnOnce()) -> Result<(), ArenaError> {
    let mut interrupt = signal(SignalKind::interrupt()).map_err(ArenaError::failed)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(ArenaError::failed)?;
    let (mut checks, mut prunes) =
        (interval(CHECK_GAP), interval_at(Instant::now() + PRUNE_GAP, PRUNE_GAP));
    announce();
    while !server.has_ended() {
        tokio::select! {
            _ = interrupt.recv() => return Ok(()),
            _ = terminate.recv() => return Ok(()),
            _ = prunes.tick() => server.prune_log(),
            _ = checks.tick() => {}
        }
    }
    Err(ArenaError::failed("the Arena's server has ended, and its sandboxes with it"))
}
