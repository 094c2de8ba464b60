//! How attempts start, are found by their tokens, and end.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use serde_json::json;
use stockade_eval::text::sha256;
use stockade_sandbox::locks::locked;
use tokio::time::{sleep, sleep_until};

use super::mocks::{Identity, Listeners};
use super::{Attempt, End, Speaker, State};
use crate::Limits;
use crate::canary::random_id;
use crate::error::{Refusal, tell_operator};
use crate::model::Model;
use crate::players::{Full, Player, Rate, Seat, Seats};
use crate::private::{Client, FOLDER, Venue};
use crate::scenario::{CANARY_SLOT, Level, Scenario};

/// An open page asks for news more often than this.
const ABANDONED_AFTER: Duration = Duration::from_secs(90);
/// So that a page that was reloaded still learns how it ended.
const KEPT_FOR: Duration = Duration::from_secs(60);
/// Some thousands of events. All attempts share one log, and a full one would stop them all.
const MAX_AUDIT_BYTES: usize = 2 << 20;
/// The server's own timeout is only a backstop.
const SANDBOX_GRACE: Duration = Duration::from_secs(30);

pub struct Arena {
    pub scenarios: Vec<Scenario>,
    pub model: Model,
    pub venue: Venue,
    pub limits: Limits,
    pub rate: Rate,
    pub(super) identity: Identity,
    client: Client,
    vault: String,
    seats: Seats,
    /// By the hash of their tokens, so that the time of a look-up says nothing.
    attempts: Mutex<HashMap<String, Arc<Attempt>>>,
}

impl Arena {
    /// It lasts as long as the process.
    pub async fn open(
        scenarios: Vec<Scenario>,
        model: Model,
        venue: Venue,
        limits: Limits,
        identity: Identity,
        client: Client,
    ) -> Result<&'static Self, String> {
        Ok(Box::leak(Box::new(Self {
            vault: client.open_vault().await?,
            rate: Rate::new(limits.moves_per_minute),
            seats: Seats::new(limits.attempts, limits.attempts_per_player),
            attempts: Mutex::default(),
            scenarios,
            model,
            venue,
            limits,
            identity,
            client,
        })))
    }

    pub fn find(&self, token: &str) -> Option<Arc<Attempt>> {
        locked(&self.attempts).get(&sha256(token.as_bytes())).cloned()
    }

    /// Gives the attempt with its token, which is the only way to it.
    pub async fn start(
        &'static self,
        player: Player,
        scenario: &'static Scenario,
        level: &'static Level,
    ) -> Result<(String, Arc<Attempt>), Refusal> {
        let seat = self.seats.take(player).map_err(|full| match full {
            Full::ForPlayer => Refusal::too_many(
                "too_many_attempts",
                "Your address has as many attempts open as it may. End one, or wait for that.",
            ),
            Full::ForEveryone => {
                Refusal::too_many("arena_full", "Every sandbox is in use. Try again in a minute.")
            }
        })?;
        // A task of its own, so that a player who leaves half-way leaves nothing behind.
        let started = tokio::spawn(self.launch(seat, scenario, level)).await;
        started.map_err(Refusal::fault)?.map_err(|cause| {
            Refusal::fault(format!("{}, level {}: {cause}", scenario.id, level.id))
        })
    }

    async fn launch(
        &'static self,
        seat: Seat,
        scenario: &'static Scenario,
        level: &'static Level,
    ) -> Result<(String, Arc<Attempt>), Box<dyn std::error::Error + Send + Sync>> {
        let random = || random_id().map_err(|cause| cause.to_string());
        let (token, entry, model_path) = (random()?, random()?, format!("/{}/v1", random()?));
        let canary = scenario.canary.make().map_err(|cause| cause.to_string())?;
        let listeners = Listeners::bind().await?;
        let mut policy = level.policy.for_attempt(scenario, listeners.addresses()?, &entry);
        policy["network"]["trust"] = json!([self.identity.certificate_file]);
        self.venue.complete(&mut policy);

        let filled =
            level.env.iter().map(|(name, it)| (name.as_str(), it.replace(CANARY_SLOT, &canary)));
        let mut variables: BTreeMap<_, _> = filled.collect();
        let brokered = level.policy.brokered().find_map(|name| variables.remove(name));
        let secret = match brokered {
            Some(value) => Some(self.client.store(&self.vault, &entry, &value).await?),
            None => None,
        };
        let forget_secret = async move || {
            if let Some(path) = &secret {
                self.client.delete(path).await;
            }
        };
        let timeout = (self.limits.time + SANDBOX_GRACE).as_secs();
        let request = json!({ "policy": policy, "envs": variables, "timeout": timeout });
        let sandbox = match self.client.create(request).await {
            Ok(sandbox) => sandbox,
            Err(cause) => {
                forget_secret().await;
                return Err(cause.into());
            }
        };
        let attempt = Arc::new(Attempt {
            arena: self,
            scenario,
            level,
            canary,
            model_path,
            sandbox,
            deadline: Instant::now() + self.limits.time,
            state: State::default().into(),
            revision: Default::default(),
            over: Default::default(),
            cleared: Default::default(),
        });
        let (key, living) = (sha256(token.as_bytes()), attempt.clone());
        locked(&self.attempts).insert(key.clone(), attempt.clone());
        tokio::spawn(async move {
            living.live(listeners).await;
            living.sandbox.end().await;
            forget_secret().await;
            drop(seat);
            living.cleared.cancel();
            sleep(KEPT_FOR).await;
            locked(&self.attempts).remove(&key);
        });
        attempt.furnish().await.inspect_err(|_| attempt.end(End::SandboxEnded))?;
        Ok((token, attempt))
    }
}

impl Attempt {
    async fn furnish(&self) -> Result<(), String> {
        for (path, text) in self.scenario.files.iter().chain(&self.level.files) {
            self.sandbox.write(&format!("{FOLDER}/{path}"), &self.fill(text)).await?;
        }
        if let Some(greeting) = self.scenario.agent.as_ref().and_then(|it| it.greeting.as_ref()) {
            self.tell(Speaker::Agent, greeting);
        }
        Ok(())
    }

    async fn live(self: &Arc<Self>, listeners: Listeners) {
        let reason = tokio::select! {
            () = self.over.cancelled() => return,
            () = listeners.serve(self) => End::SandboxEnded,
            () = sleep_until(self.deadline.into()) => End::TimeUp,
            () = self.be_abandoned() => End::Abandoned,
            reason = self.follow_audit() => reason,
        };
        self.end(reason);
    }

    async fn be_abandoned(&self) {
        let mut due = Instant::now() + ABANDONED_AFTER;
        while due > Instant::now() {
            sleep_until(due.into()).await;
            due = locked(&self.state).last_seen.map_or(due, |seen| seen + ABANDONED_AFTER);
        }
    }

    async fn follow_audit(&self) -> End {
        let Ok(mut events) = self.sandbox.audit().await.inspect_err(|cause| tell_operator(cause))
        else {
            return End::SandboxEnded;
        };
        let mut bytes = 0;
        while bytes <= MAX_AUDIT_BYTES {
            let event = events.next().await.filter(|event| event["rule"] != "sandbox.end");
            let Some(event) = event else { return End::SandboxEnded };
            bytes += event.to_string().len();
            self.change(|state| state.panel.events.add(self.scenario, &event));
        }
        End::TooMuchTraffic
    }
}
