//! One sandbox of an owner, from its registration until its log is sealed.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use stockade_runtime::{Outcome, Run, RuntimeError, SandboxHandle};
use stockade_sandbox::agent::Ending;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::metrics::{History, SAMPLE_INTERVAL};
use super::record::{Info, OnTimeout, SandboxRecord, State, Terms};
use crate::jobs::Jobs;
use crate::time::Time;
use crate::{ApiError, App, Caller, blocking};

const PAUSE_RULE: &str = "api.pause";
const RESUME_RULE: &str = "api.resume";

pub struct Served {
    pub id: String,
    pub owner: String,
    pub handle: SandboxHandle,
    pub terms: Terms,
    pub jobs: Jobs,
    pub(super) history: History,
    /// Fires once its log is sealed and its record says so.
    pub finished: CancellationToken,
    started_at: Time,
    /// The end of the longest life that the operator allows.
    last_moment: Instant,
    clock: watch::Sender<Clock>,
}

#[derive(Clone, Copy)]
struct Clock {
    timeout: Duration,
    /// `None` while its owner has it paused.
    due: Option<(Instant, Time)>,
}

impl Served {
    pub(super) fn new(app: &App, owner: &str, handle: SandboxHandle, terms: Terms) -> Self {
        let served = Self {
            id: handle.name().into(),
            owner: owner.into(),
            jobs: Jobs::default(),
            history: History::new(),
            finished: CancellationToken::new(),
            started_at: Time::now(),
            last_moment: Instant::now() + app.quotas.lifetime,
            clock: watch::Sender::new(Clock { timeout: terms.timeout, due: None }),
            handle,
            terms,
        };
        served.restart_clock();
        served
    }

    pub fn info(&self) -> Info {
        let mut info = self.record().info();
        if info.state == State::Running && self.handle.is_paused() {
            info.state = State::Paused;
        }
        info.warnings.clone_from(&self.terms.warnings);
        info.warnings.extend(self.handle.limits_reached().into_iter().map(|it| it.message));
        info.echoed.clone_from(&self.terms.echoed);
        info.echoed.insert("timeout".into(), self.clock.borrow().timeout.as_secs().into());
        info.echoed.insert("lifecycle".into(), json!(self.terms.lifecycle));
        info.echoed.insert("envs".into(), json!(self.terms.envs));
        info
    }

    pub(super) fn record(&self) -> SandboxRecord {
        let (ending, due) = (self.handle.ending(), self.clock.borrow().due);
        SandboxRecord {
            id: self.id.clone(),
            owner: self.owner.clone(),
            template: self.terms.template.clone(),
            metadata: self.terms.metadata.clone(),
            backend: self.handle.backend().into(),
            started_at: self.started_at,
            end_at: match (ending, due) {
                (Some(_), _) => Time::now(),
                (None, Some((_, time))) => time,
                (None, None) => Time::now().after(self.last_moment - Instant::now()),
            },
            end_reason: ending.map(|outcome| outcome.word().into()),
        }
    }

    /// Counted from now, or from the end of a pause.
    pub(super) fn set_timeout(&self, timeout: Duration) {
        self.clock.send_modify(|clock| {
            *clock = Clock { timeout, due: clock.due.map(|_| self.due_after(timeout)) }
        });
    }

    pub(super) fn time_left(&self) -> Duration {
        let clock = *self.clock.borrow();
        clock.due.map_or(clock.timeout, |(due, _)| due - Instant::now())
    }

    pub async fn pause(self: &Arc<Self>, reason: Option<&'static str>) -> Result<(), ApiError> {
        let served = self.clone();
        blocking(move || {
            let paused = served.handle.pause(PAUSE_RULE, reason);
            served.clock.send_modify(|clock| clock.due = None);
            paused.map_err(|error| served.explain(ApiError::conflict(error)))
        })
        .await
    }

    /// Only the operator can end a pause that came from elsewhere, such as the command line.
    pub async fn resume(self: &Arc<Self>, by_operator: bool) -> Result<(), ApiError> {
        let served = self.clone();
        blocking(move || {
            let resumed = match by_operator {
                true => served.handle.resume(RESUME_RULE),
                false => served.handle.lift(RESUME_RULE, PAUSE_RULE),
            };
            resumed.map_err(|error| match error {
                RuntimeError::Refused { what, remedy } => {
                    ApiError::conflict(format!("{what}. {remedy}")).code("sandbox_paused")
                }
                error => served.explain(error.into()),
            })?;
            served.restart_clock();
            Ok(())
        })
        .await
    }

    /// A failure inside a sandbox that has just ended, or been paused, is put down to that.
    pub fn explain(&self, error: ApiError) -> ApiError {
        match self.ended_error() {
            Some(ended) => ended,
            None if self.handle.is_paused() && error.status != 409 => paused(&self.id),
            None => error,
        }
    }

    pub fn ended_error(&self) -> Option<ApiError> {
        self.handle.ending().map(|outcome| killed(&self.id, outcome.word()))
    }

    fn restart_clock(&self) {
        self.clock.send_modify(|clock| _ = clock.due.get_or_insert(self.due_after(clock.timeout)));
    }

    fn due_after(&self, timeout: Duration) -> (Instant, Time) {
        let now = Instant::now();
        let wait = timeout.min(self.last_moment - now);
        (now + wait, Time::now().after(wait))
    }

    /// Keeps its time, and finishes its run.
    pub(super) async fn attend(self: Arc<Self>, app: App, run: Run) {
        let is_shutdown = app.sandboxes.closing.run_until_cancelled(self.live()).await.is_none();
        self.handle.kill();
        let _finished = self.finished.clone().drop_guard();
        let finish = move || {
            let summary = run.finish(&Ending::Lost);
            let reason = if is_shutdown { "shutdown" } else { summary.outcome.word() };
            let stored =
                SandboxRecord { end_reason: Some(reason.into()), ..self.record() }.store(&app);
            app.sandboxes.forget(&self.id);
            tracing::info!(sandbox = self.id, owner = self.owner, reason, "sandbox ended");
            for problem in &summary.problems {
                tracing::warn!(sandbox = self.id, problem, "sandbox ended badly");
            }
            summary.tally.map_err(ApiError::from).and(stored)
        };
        if let Err(error) = blocking(finish).await {
            tracing::error!(%error, "the end of a sandbox was not recorded");
        }
    }

    async fn live(self: &Arc<Self>) {
        let mut clock = self.clock.subscribe();
        let mut next_sample = Instant::now() + SAMPLE_INTERVAL;
        while self.handle.ending().is_none() {
            let due = clock.borrow_and_update().due.map_or(self.last_moment, |(due, _)| due);
            tokio::select! {
                _ = self.handle.ended() => {}
                _ = clock.changed() => {}
                () = sleep_until(due) => match self.terms.lifecycle.on_timeout {
                    // If it fails, the gate is closed all the same.
                    OnTimeout::Pause if due < self.last_moment => _ = self.pause(Some("timeout")).await,
                    _ => self.handle.end(Outcome::TimedOut),
                },
                () = sleep_until(next_sample) => {
                    // `stockade resume` does not pass through here.
                    if !self.handle.is_paused() {
                        self.restart_clock();
                    }
                    let _ = self.sample(false).await;
                    next_sample = Instant::now() + SAMPLE_INTERVAL;
                }
            }
        }
    }
}

impl App {
    /// As [`App::sandbox`], for work inside it. A paused one is resumed if it asked for that.
    pub async fn awake_sandbox(&self, caller: &Caller, id: &str) -> Result<Arc<Served>, ApiError> {
        let served = self.sandbox(caller, id)?;
        match (served.handle.is_paused(), served.terms.lifecycle.auto_resume) {
            (true, true) => served.resume(false).await?,
            (true, false) => return Err(paused(id)),
            (false, _) => {}
        }
        Ok(served)
    }
}

pub(super) fn killed(id: &str, reason: &str) -> ApiError {
    let remedy = match reason.strip_prefix("out_of_") {
        Some(limit) => format!(", with a larger `sandbox.{limit}` in its policy"),
        None => String::new(),
    };
    ApiError::gone(format!("{id} has ended ({reason}). Create another{remedy}"))
        .code("sandbox_killed")
}

fn paused(id: &str) -> ApiError {
    ApiError::conflict(format!("{id} is paused. Resume it first")).code("sandbox_paused")
}
