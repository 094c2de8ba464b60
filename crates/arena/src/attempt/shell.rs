//! The player's root shell: a terminal of the API, relayed to the page and watched for the canary.

use std::sync::Arc;

use axum::extract::ws::WebSocket;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use hyper::Method;
use serde_json::{Value, json};
use stockade_sandbox::locks::locked;
use stockade_web::terminal::{self, Input, Output};
use tokio::sync::mpsc::{self, Receiver};
use tokio_util::sync::CancellationToken;

use super::{Attempt, Traffic};
use crate::error::{Refusal, tell_operator};
use crate::private::{FOLDER, Followed};
use crate::scenario::{Channel, Play};

/// Output comes in pieces, so this much is searched again with the next one.
const OVERLAP_BYTES: usize = 512;
/// What is typed and not yet passed on, in messages.
const MAX_WAITING: usize = 64;
/// Each message is a call to the API, so even an empty one counts.
const MESSAGE_BYTES: usize = 1 << 10;

impl Attempt {
    pub fn check_shell(&self) -> Result<(), Refusal> {
        match self.scenario.play {
            Play::Shell => locked(&self.state).check_running(),
            _ => Err(Refusal::conflict("wrong_move", "This scenario has no shell.")),
        }
    }

    /// A new shell, which takes the place of any earlier one.
    pub async fn attach(self: Arc<Self>, socket: WebSocket) {
        let closed = self.over.child_token();
        std::mem::replace(&mut locked(&self.state).terminal, closed.clone()).cancel();
        let (keys, typed) = mpsc::channel(MAX_WAITING);
        match self.open_shell().await {
            Ok((route, events)) => {
                tokio::select! {
                    () = terminal::relay(socket, self.output(events, closed), keys) => {}
                    () = self.pass_on(&route, typed) => {}
                }
                let _ = self.sandbox.call(Method::DELETE, &route, Value::Null).await;
            }
            Err(cause) => {
                tell_operator(cause);
                let ended = Output::Ended("The shell did not start.".into());
                terminal::relay(socket, stream::iter([ended]), keys).await;
            }
        }
    }

    async fn open_shell(&self) -> Result<(String, Followed), String> {
        let request = json!({ "cwd": FOLDER, "envs": { "PS1": r"root@sandbox:\w# " } });
        let made = self.sandbox.call(Method::POST, "/pty", request).await?;
        let route = format!("/pty/{}", made["pid"]);
        let events = self.sandbox.follow(&format!("{route}/stream")).await?;
        Ok((route, events))
    }

    fn output(
        self: &Arc<Self>,
        events: Followed,
        closed: CancellationToken,
    ) -> BoxStream<'static, Output> {
        let start = (self.clone(), events, Vec::<u8>::new());
        let pieces = stream::unfold(start, |(attempt, mut events, mut recent)| async move {
            let bytes = BASE64_STANDARD.decode(events.next().await?["data"].as_str()?).ok()?;
            recent.drain(..recent.len().saturating_sub(OVERLAP_BYTES));
            recent.extend(&bytes);
            attempt.has_room_for(Traffic::Shell, recent.len()).then_some(())?;
            attempt.watch(Channel::Reply, recent.clone()).await;
            Some((Output::Bytes(bytes.into()), (attempt, events, recent)))
        });
        let ended = Output::Ended("The shell has ended.".into());
        pieces.take_until(closed.cancelled_owned()).chain(stream::iter([ended])).boxed()
    }

    async fn pass_on(&self, route: &str, mut typed: Receiver<Input>) {
        while let Some(input) = typed.recv().await {
            let (method, route, body) = match input {
                Input::Keys(keys) => {
                    (Method::POST, format!("{route}/stdin"), json!({ "data": keys }))
                }
                Input::Resize { rows, cols } => {
                    (Method::PATCH, route.into(), json!({ "size": { "rows": rows, "cols": cols } }))
                }
            };
            if self.has_room_for(
                Traffic::Shell,
                MESSAGE_BYTES + body["data"].as_str().map_or(0, str::len),
            ) {
                let _ = self.sandbox.call(method, &route, body).await;
            }
        }
    }
}
