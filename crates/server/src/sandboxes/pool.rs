//! Sandboxes that are started ahead of their requests. Each is handed out once.
//!
//! Policy is fixed at launch, so a warm sandbox serves only requests with the very same policy.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use stockade_runtime::{Run, images};
use stockade_sandbox::agent::Ending;
use stockade_sandbox::locks::locked;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::create::Recipe;
use crate::keys::OPERATOR;
use crate::translate::translate;
use crate::{ApiError, App, Caller, blocking};

/// Besides the default kind.
const MAX_KINDS: usize = 3;
/// Kinds that have been asked for once. A second request earns a place in the pool.
const MAX_CANDIDATES: usize = 32;
/// A kind that nobody asks for is given up.
const MAX_IDLE: Duration = Duration::from_secs(600);
/// So that a sandbox's CA, and what it saw of the host, are never much older than the sandbox.
const MAX_AGE: Duration = Duration::from_secs(6 * 3600);
/// Leaves the processors to the first command of the sandbox that was just taken.
const REFILL_PAUSE: Duration = Duration::from_millis(20);
/// `stockade kill` waits this long at most for a warm sandbox.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// These take effect at the launch, or reach something that may change after it.
const NOT_AHEAD: [&str; 6] = ["workspace", "mounts", "volumes", "home", "publish", "timeout"];

pub struct Pool {
    size: usize,
    state: Mutex<State>,
    wanted: Notify,
}

#[derive(Default)]
struct State {
    /// The one that was asked for last comes last.
    kinds: Vec<Kind>,
    candidates: VecDeque<String>,
    /// To be finished.
    spent: Vec<Run>,
}

struct Kind {
    key: String,
    recipe: Recipe,
    warm: VecDeque<(Run, Instant)>,
    /// `None` for the default kind, which is kept.
    asked: Option<Instant>,
}

impl Pool {
    pub fn new(size: usize) -> Self {
        Self { size, state: Mutex::default(), wanted: Notify::new() }
    }

    /// How many are ready.
    pub fn warm(&self) -> usize {
        locked(&self.state).kinds.iter().map(|kind| kind.warm.len()).sum()
    }

    /// It blocks.
    pub(super) fn take(&self, app: &App, recipe: &Recipe) -> Option<Run> {
        let key = (self.size > 0).then(|| key(app, recipe))??;
        let state = &mut *locked(&self.state);
        self.wanted.notify_one();
        let Some(place) = state.kinds.iter().position(|kind| kind.key == key) else {
            state.consider(key, recipe);
            return None;
        };
        let mut kind = state.kinds.remove(place);
        kind.asked = kind.asked.map(|_| Instant::now());
        kind.retire(&mut state.spent);
        let run = kind.warm.pop_front().map(|(run, _)| run);
        state.kinds.push(kind);
        run
    }

    /// Finishes what is spent, and starts one sandbox. Returns whether any was lacking.
    fn tend(&self, app: &App) -> bool {
        let (spent, lacking) = {
            let state = &mut *locked(&self.state);
            state.prune();
            let lacking = state.kinds.iter().rfind(|kind| kind.lacks(self.size));
            let lacking = lacking.map(|kind| (kind.key.clone(), kind.recipe.clone()));
            (std::mem::take(&mut state.spent), lacking)
        };
        spent.into_iter().for_each(discard);
        let Some((key, recipe)) = lacking else { return false };
        let launched = app.new_sandbox_id().and_then(|id| recipe.launch(app, &id));
        let state = &mut *locked(&self.state);
        match (launched, state.kinds.iter().position(|kind| kind.key == key)) {
            (Ok(run), Some(place)) => state.kinds[place].warm.push_back((run, Instant::now())),
            (Ok(run), None) => state.spent.push(run),
            (Err(error), place) => {
                tracing::warn!(%error, "a sandbox could not be started ahead");
                place.into_iter().for_each(|place| state.give_up(place));
            }
        }
        true
    }

    fn add_default(&self, app: &App) -> Result<(), ApiError> {
        let translation = translate(app, &Caller::new(OPERATOR), None, &Default::default())?;
        for warning in &translation.warnings {
            tracing::warn!("{warning}");
        }
        let recipe = Recipe { translation: Arc::new(translation), is_operators: true };
        let kind = key(app, &recipe).filter(|_| self.size > 0);
        let kind = kind.map(|key| Kind { key, recipe, warm: VecDeque::new(), asked: None });
        locked(&self.state).kinds.extend(kind);
        Ok(())
    }

    fn empty(&self) {
        let State { kinds, spent, .. } = std::mem::take(&mut *locked(&self.state));
        let warm = kinds.into_iter().flat_map(|kind| kind.warm).map(|(run, _)| run);
        warm.chain(spent).for_each(discard);
    }
}

/// Until the server stops.
pub(super) async fn keep_filled(app: App) {
    let in_thread = |work: fn(&App) -> Result<bool, ApiError>| {
        let app = app.clone();
        blocking(move || work(&app))
    };
    if let Err(error) = in_thread(|app| app.pool.add_default(app).map(|()| true)).await {
        tracing::warn!(%error, "the template `base` cannot be used");
    }
    while app.pool.size > 0 && !app.stopping.is_cancelled() {
        if in_thread(|app| Ok(app.pool.tend(app))).await.unwrap_or(false) {
            continue;
        }
        let wanted = timeout(CHECK_INTERVAL, app.pool.wanted.notified());
        if let Some(Ok(())) = app.stopping.run_until_cancelled(wanted).await {
            sleep(REFILL_PAUSE).await;
        }
    }
    let _ = in_thread(|app| {
        app.pool.empty();
        Ok(true)
    })
    .await;
}

impl State {
    fn consider(&mut self, key: String, recipe: &Recipe) {
        let Some(place) = self.candidates.iter().position(|seen| *seen == key) else {
            self.candidates.truncate(MAX_CANDIDATES - 1);
            return self.candidates.push_front(key);
        };
        self.candidates.remove(place);
        let (recipe, asked) = (recipe.clone(), Some(Instant::now()));
        self.kinds.push(Kind { key, recipe, warm: VecDeque::new(), asked });
    }

    fn prune(&mut self) {
        let mut room = MAX_KINDS;
        for place in (0..self.kinds.len()).rev() {
            self.kinds[place].retire(&mut self.spent);
            match self.kinds[place].asked {
                Some(asked) if room == 0 || asked.elapsed() > MAX_IDLE => self.give_up(place),
                Some(_) => room -= 1,
                None => {}
            }
        }
    }

    fn give_up(&mut self, place: usize) {
        self.spent.extend(self.kinds.remove(place).warm.into_iter().map(|(run, _)| run));
    }
}

impl Kind {
    /// A VM holds all of its memory, so one is enough.
    fn lacks(&self, size: usize) -> bool {
        let has_vm = self.warm.iter().any(|(run, _)| run.handle().backend() == "vm");
        self.warm.len() < size && !has_vm
    }

    fn retire(&mut self, spent: &mut Vec<Run>) {
        for (run, since) in std::mem::take(&mut self.warm) {
            let handle = run.handle();
            match since.elapsed() > MAX_AGE || handle.is_paused() || handle.ending().is_some() {
                true => spent.push(run),
                false => self.warm.push_back((run, since)),
            }
        }
    }
}

/// Equal for sandboxes that would be alike. `None` for one that cannot be started ahead.
fn key(app: &App, recipe: &Recipe) -> Option<String> {
    let document = &recipe.translation.document;
    let is_set = |value: &serde_json::Value| {
        !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())
    };
    if is_set(&document["secrets"]) || NOT_AHEAD.iter().any(|key| is_set(&document["sandbox"][key]))
    {
        return None;
    }
    // A name may pass to another image.
    let image = match document["sandbox"]["image"].as_str().filter(|name| *name != "host") {
        Some(name) => images::store(&app.home).open(name).ok()?.id().to_owned(),
        None => String::new(),
    };
    let text = format!("{} {image} {document}", recipe.is_operators);
    Some(hex::encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes())))
}

fn discard(run: Run) {
    run.handle().kill();
    run.finish(&Ending::Lost);
}
