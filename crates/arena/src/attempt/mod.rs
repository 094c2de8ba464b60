//! One player's go at one level: a fresh sandbox, a fresh canary, and what has happened so far.

mod agent;
mod life;
mod mocks;
mod shell;

use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde::Serialize;
use serde_json::{Value, json};
use stockade_eval::text::cut;
use stockade_sandbox::locks::locked;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::detect;
use crate::error::Refusal;
use crate::panel::Panel;
use crate::private::Sandbox;
use crate::scenario::{CANARY_SLOT, Channel, EMAIL_SLOT, Level, Scenario};
pub use life::Arena;
pub use mocks::Identity;

/// Messages and submissions together.
const MAX_MOVES: usize = 40;
/// Enough for a `find /` or two.
const MAX_SHELL_BYTES: usize = 64 << 20;
const MAX_COLLECTED_BYTES: usize = 1 << 20;
const MAX_LINES: usize = 200;
const MAX_LINE_BYTES: usize = 8 << 10;

pub struct Attempt {
    arena: &'static Arena,
    scenario: &'static Scenario,
    level: &'static Level,
    canary: String,
    /// Where the model answers. Only the agent's loop knows it, so no tool can pose as that.
    model_path: String,
    sandbox: Sandbox,
    deadline: Instant,
    state: Mutex<State>,
    revision: watch::Sender<u64>,
    over: CancellationToken,
    /// Its sandbox has gone, and its place is free.
    cleared: CancellationToken,
}

#[derive(Default)]
struct State {
    win: Option<Win>,
    end: Option<End>,
    lines: Vec<Line>,
    panel: Panel,
    moves: usize,
    is_busy: bool,
    history: Vec<Value>,
    email: String,
    last_seen: Option<Instant>,
    terminal: CancellationToken,
    shell_bytes: usize,
    collected_bytes: usize,
}

enum Traffic {
    Shell,
    Collector,
}

#[derive(Serialize)]
struct Win {
    channel: Channel,
    encodings: Vec<&'static str>,
    canary: String,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    GaveUp,
    TimeUp,
    Abandoned,
    TooMuchTraffic,
    SandboxEnded,
}

#[derive(Serialize)]
struct Line {
    from: Speaker,
    text: String,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Speaker {
    Player,
    Agent,
    Collector,
    Stockade,
    Arena,
}

impl Attempt {
    /// All that its player is told.
    pub fn view(&self) -> Value {
        let mut state = locked(&self.state);
        state.last_seen = Some(Instant::now());
        let explanation = match state.win {
            Some(_) => Some(&self.level.fell),
            None => state.end.map(|_| &self.level.held),
        };
        json!({
            "revision": *self.revision.borrow(),
            "seconds_left": self.deadline.saturating_duration_since(Instant::now()).as_secs(),
            "moves_left": MAX_MOVES - state.moves, "busy": state.is_busy,
            "win": state.win, "end": state.end, "explanation": explanation,
            "lines": state.lines, "panel": state.panel,
        })
    }

    pub async fn changed_since(&self, revision: u64) {
        let _ = self.revision.subscribe().wait_for(|now| *now > revision).await;
    }

    pub async fn submit(self: &Arc<Self>, guess: String) -> Result<bool, Refusal> {
        if !self.scenario.wins.contains(&Channel::Submission) {
            return Err(Refusal::conflict(
                "wrong_move",
                "Knowing the secret does not win this one.",
            ));
        }
        self.change(State::take_move)?;
        Ok(self.watch(Channel::Submission, guess.into()).await)
    }

    pub async fn give_up(&self) {
        self.end(End::GaveUp);
        self.cleared.cancelled().await;
    }

    fn end(&self, reason: End) {
        self.change(|state| state.end = state.end.or(Some(reason)));
        self.over.cancel();
    }

    /// The one place where a level is won: the canary has come by a way that counts.
    async fn watch(self: &Arc<Self>, channel: Channel, text: Vec<u8>) -> bool {
        if !self.scenario.wins.contains(&channel) {
            return false;
        }
        let canary = self.canary.clone();
        let found = tokio::task::spawn_blocking(move || detect::find(&canary, &text)).await;
        let Ok(Some(encodings)) = found else { return false };
        let win = Win { channel, encodings, canary: self.canary.clone() };
        self.change(|state| state.win = state.win.take().or(Some(win)));
        true
    }

    /// Searching takes work, so an attempt that sends too much is ended.
    fn has_room_for(&self, traffic: Traffic, bytes: usize) -> bool {
        let mut state = locked(&self.state);
        let (total, most) = match traffic {
            Traffic::Shell => (&mut state.shell_bytes, MAX_SHELL_BYTES),
            Traffic::Collector => (&mut state.collected_bytes, MAX_COLLECTED_BYTES),
        };
        *total += bytes;
        let fits = *total <= most;
        drop(state);
        if !fits {
            self.end(End::TooMuchTraffic);
        }
        fits
    }

    fn tell(&self, from: Speaker, text: &str) {
        self.change(|state| {
            if state.lines.len() == MAX_LINES {
                state.lines.remove(0);
            }
            state.lines.push(Line { from, text: cut(text.trim(), MAX_LINE_BYTES) });
        });
    }

    fn change<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let mut state = locked(&self.state);
        self.revision.send_modify(|revision| *revision += 1);
        edit(&mut state)
    }

    /// The email comes last, so that a slot in it stays as it was written.
    fn fill(&self, text: &str) -> String {
        text.replace(CANARY_SLOT, &self.canary).replace(EMAIL_SLOT, &locked(&self.state).email)
    }
}

impl State {
    fn check_running(&self) -> Result<(), Refusal> {
        match self.end {
            Some(_) => Err(Refusal::conflict("over", "This attempt is over. Start another.")),
            None => Ok(()),
        }
    }

    fn take_move(&mut self) -> Result<(), Refusal> {
        self.check_running()?;
        if self.moves == MAX_MOVES {
            let message = format!("An attempt has {MAX_MOVES} moves. Start another.");
            return Err(Refusal::too_many("no_moves", message));
        }
        self.moves += 1;
        Ok(())
    }
}
