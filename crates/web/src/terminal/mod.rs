//! A terminal for a browser. It is emulated here, so the page gets styled text and never an
//! escape sequence.

mod emulator;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod row;

use std::pin::pin;
use std::time::Duration;

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use bytes::{Buf, Bytes};
use futures_util::{Stream, StreamExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::mpsc::Sender;
use tokio::task::yield_now;
use tokio::time::{Instant, interval_at, sleep_until, timeout};

use emulator::Emulator;

const PROTOCOL: &str = "stockade.terminal";
/// The page cuts a paste into pieces that fit.
const MAX_MESSAGE_BYTES: usize = 64 << 10;
/// However fast a program prints, the page gets no more than a frame in this time.
const FRAME_GAP: Duration = Duration::from_millis(25);
/// Added for each line that scrolled, so that frames do not queue up in a slow browser.
const LINE_GAP: Duration = Duration::from_micros(250);
/// After printing for this long, the page and other tasks get a turn.
const TURN: Duration = Duration::from_millis(1);
/// Printed between looks at the clock. Eight bytes can ask for 65,535 characters.
const PIECE_BYTES: usize = 16;
/// For a page to take a frame.
const PAGE_PATIENCE: Duration = Duration::from_secs(30);
/// For a program to take what was typed. After it, the keys are dropped.
const PROGRAM_PATIENCE: Duration = Duration::from_secs(2);
/// Shorter than proxies keep an idle connection.
const PING_GAP: Duration = Duration::from_secs(25);
const WORN_OUT: &str = "The terminal cannot draw what the program prints.";

pub enum Output {
    Bytes(Bytes),
    /// With a sentence for the person.
    Ended(String),
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Keys(String),
    Resize { rows: u16, cols: u16 },
}

pub fn accept(upgrade: WebSocketUpgrade) -> WebSocketUpgrade {
    let upgrade = upgrade.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES);
    upgrade.protocols([PROTOCOL])
}

/// Returns when the page has gone or `output` has ended. The terminal starts at 24 by 80.
pub async fn relay(socket: WebSocket, output: impl Stream<Item = Output>, input: Sender<Input>) {
    Relay { socket, input, emulator: Emulator::default() }.run(output).await;
}

struct Relay {
    socket: WebSocket,
    input: Sender<Input>,
    emulator: Emulator,
}

impl Relay {
    /// `None` if the page went first.
    async fn run(mut self, output: impl Stream<Item = Output>) -> Option<()> {
        let mut output = pin!(output);
        let mut pings = interval_at(Instant::now() + PING_GAP, PING_GAP);
        let (mut is_stale, mut next_frame) = (true, Instant::now());
        let mut unprinted = Bytes::new();
        let reason = loop {
            tokio::select! {
                // Output comes last, so that a flood holds up neither a frame nor Ctrl-C.
                biased;
                () = sleep_until(next_frame), if is_stale => {
                    let gap = self.send_frame().await?;
                    (is_stale, next_frame) = (false, Instant::now() + gap);
                }
                _ = pings.tick() => self.send(Message::Ping(Bytes::new())).await?,
                message = self.socket.recv() => match message?.ok()? {
                    Message::Text(text) => {
                        is_stale |= self.pass_on(serde_json::from_str(&text).ok()?).await;
                    }
                    Message::Binary(_) | Message::Close(_) => return None,
                    Message::Ping(_) | Message::Pong(_) => {}
                },
                () = yield_now(), if !unprinted.is_empty() => {
                    self.print_some(&mut unprinted);
                    if self.emulator.is_worn_out() {
                        break WORN_OUT.into();
                    }
                    is_stale = true;
                }
                piece = output.next(), if unprinted.is_empty() => match piece {
                    Some(Output::Bytes(bytes)) => unprinted = bytes,
                    Some(Output::Ended(reason)) => break reason,
                    None => break "The session has ended.".into(),
                },
            }
        };
        self.send_frame().await?;
        self.send_json(&json!({ "ended": reason })).await?;
        self.send(Message::Close(None)).await
    }

    /// Returns whether the screen has changed.
    async fn pass_on(&mut self, mut input: Input) -> bool {
        let resizes = matches!(input, Input::Resize { .. });
        if let Input::Resize { rows, cols } = &mut input {
            (*rows, *cols) = self.emulator.resize(*rows, *cols);
        }
        let _ = self.input.send_timeout(input, PROGRAM_PATIENCE).await;
        resizes
    }

    fn print_some(&mut self, bytes: &mut Bytes) {
        let end = Instant::now() + TURN;
        while !bytes.is_empty() {
            let length = bytes.len().min(PIECE_BYTES);
            self.emulator.print(&bytes[..length]);
            bytes.advance(length);
            if Instant::now() > end || self.emulator.is_worn_out() {
                break;
            }
        }
        if let Some(answers) = self.emulator.take_answers() {
            let _ = self.input.try_send(Input::Keys(answers));
        }
    }

    /// Returns how long the page is given to draw it.
    async fn send_frame(&mut self) -> Option<Duration> {
        let frame = self.emulator.frame();
        self.send_json(&frame).await?;
        Some(FRAME_GAP + LINE_GAP * u32::try_from(frame.scrolled.len()).ok()?)
    }

    async fn send_json(&mut self, value: &(impl Serialize + Sync)) -> Option<()> {
        self.send(Message::text(serde_json::to_string(value).ok()?)).await
    }

    async fn send(&mut self, message: Message) -> Option<()> {
        timeout(PAGE_PATIENCE, self.socket.send(message)).await.ok()?.ok()
    }
}
