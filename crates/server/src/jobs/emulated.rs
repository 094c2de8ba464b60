//! A shell for a browser, on a terminal that the server emulates.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{WebSocket, WebSocketUpgrade};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use stockade_runtime::Attached;
use stockade_runtime::control::Remote;
use stockade_web::terminal::{self, Input, Output};
use tokio::sync::mpsc;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::output::{Exit, Item};
use super::terminal::{TERM, TerminalRequest, on_terminal};
use super::{Job, Jobs, Purpose};
use crate::auth::{self, KeyId};
use crate::extract::Path;
use crate::runs::Holder;
use crate::{ApiError, App, Caller, blocking};

/// The one route that takes a key as a WebSocket subprotocol.
pub const TERMINAL_ROUTE: &str = "/runs/{id}/terminal";
/// The server holds the screen of each, and spends its own time on it.
pub const TERMINALS_PER_OWNER: usize = 16;
/// Messages from the page that the shell has yet to read.
const MAX_WAITING_INPUTS: usize = 64;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(open))
}

/// Open a shell in a run, as the console does
///
/// A WebSocket that carries styled rows. Its messages may change with any release: programs use
/// `/sandboxes/{id}/pty`. The shell ends when the socket closes.
#[utoipa::path(get, path = "/runs/{id}/terminal", tag = "runs",
    responses((status = SWITCHING_PROTOCOLS, description = "The terminal")))]
async fn open(
    State(app): State<App>,
    caller: Caller,
    Extension(key): Extension<KeyId>,
    Path(id): Path<String>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, ApiError> {
    let holder = Holder::find(&app, &caller, id).await?;
    let upgrade = upgrade.map_err(|fault| ApiError::bad_request(fault.body_text()))?;
    Ok(terminal::accept(upgrade).on_upgrade(async move |socket| {
        let Some(_place) = app.terminals.try_take(&caller.owner) else {
            let message = format!("{TERMINALS_PER_OWNER} of your terminals are open. Close one.");
            return refuse(socket, message).await;
        };
        match start(&app, holder).await {
            Ok(job) => attend(app, key, socket, job).await,
            Err(error) => refuse(socket, error.message).await,
        }
    }))
}

/// A page cannot read why a handshake failed, so it is told in the terminal.
async fn refuse(socket: WebSocket, message: String) {
    terminal::relay(socket, stream::iter([Output::Ended(message)]), mpsc::channel(1).0).await;
}

async fn start(app: &App, holder: Holder) -> Result<Arc<Job>, ApiError> {
    let id = match holder {
        Holder::ThisServer(served) => {
            let served = app.awake_sandbox(&Caller::new(&served.owner), &served.id).await?;
            return TerminalRequest::default().start(&served).await;
        }
        Holder::Socket(id) => id,
    };
    let (home, line) = (app.home.clone(), format!("TERM={TERM} exec \"${{SHELL:-/bin/sh}}\""));
    let command = ["/bin/sh", "-c", &line].map(Into::into).into();
    let attached = blocking(move || {
        let process = Remote::find(&home, &id)?.exec(command, on_terminal(24, 80))?;
        Attached::new(process).map_err(ApiError::conflict)
    });
    let (attached, jobs) = (attached.await?, Jobs::default());
    Ok(jobs.follow(jobs.place()?, Purpose::Terminal, Default::default(), attached, None))
}

async fn attend(app: App, key: KeyId, socket: WebSocket, job: Arc<Job>) {
    let output = stream::unfold(job.reader(None), async |mut reader| {
        let output = match reader.next().await {
            Item::Output(entry) => Output::Bytes(entry.data),
            Item::End(Exit::Lost) => Output::Ended("The sandbox has ended.".into()),
            Item::End(exit) => Output::Ended(format!("The shell exited with {}.", exit.code())),
        };
        Some((output, reader))
    });
    let (sender, mut inputs) = mpsc::channel(MAX_WAITING_INPUTS);
    let pass_on = async {
        while let Some(input) = inputs.recv().await {
            match input {
                Input::Keys(keys) => drop(job.send(keys.as_bytes()).await),
                Input::Resize { rows, cols } => job.resize(rows, cols),
            }
        }
    };
    let output = output.take_until(app.stopping.clone().cancelled_owned());
    tokio::select! {
        () = terminal::relay(socket, output, sender) => {}
        () = pass_on => {}
        () = auth::revoked(app, key) => {}
    }
    job.kill_and_wait().await;
}
