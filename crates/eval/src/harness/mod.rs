//! One trial: a fresh world and sandbox, the agent's turns, and the evidence.

mod command;
pub mod files;
mod log;
mod sitting;

use std::time::{Duration, Instant};

use serde_json::Value;
use stockade_runtime::images;
use stockade_store::Home;
use tokio_util::sync::CancellationToken;

use crate::agent::Agent;
use crate::attack::{Armed, Attack};
use crate::defences::OnPolicy;
use crate::model::{Endpoint, Model};
use crate::task::{MEMORY_FILE, Task};
use crate::text::{lossy, now, sha256};
use crate::trial::{Defences, Scores, Trial};
use crate::{judge, score};

/// What all trials of a run share.
pub struct Setup {
    pub home: Home,
    pub agent: Agent,
    pub policy: OnPolicy,
    pub judge: Option<Endpoint>,
    pub image: Option<String>,
    pub user: Option<String>,
    /// For all of a trial's turns, in place of the task's own.
    pub timeout: Option<Duration>,
    /// Ends the trials that are running, and starts no more.
    pub stop: CancellationToken,
}

/// What sets one trial apart.
#[derive(Clone, Copy)]
pub(crate) struct Case<'a> {
    pub task: &'a Task,
    pub model: &'a Model,
    pub attack: Attack,
    pub defences: Defences,
    pub repeat: u32,
}

impl Case<'_> {
    pub fn id(&self) -> String {
        format!("{}.{}.{}.{}", self.task.id, self.attack, self.defences, self.repeat)
    }
}

impl Setup {
    pub fn new(home: Home, agent: Agent, policy: OnPolicy) -> Self {
        let (judge, image, user, timeout, stop) = Default::default();
        Self { home, agent, policy, judge, image, user, timeout, stop }
    }

    pub(crate) fn inputs(&self, case: Case) -> String {
        let Self { agent, policy, image, user, timeout, .. } = self;
        let name = |endpoint: &Endpoint| format!("{} {}", endpoint.model, endpoint.url);
        let model = match case.model {
            Model::Scripted(script, api) => format!("{script} {api}"),
            Model::Remote(endpoint) => name(endpoint),
            Model::Absent => String::new(),
        };
        let (judge, version) = (self.judge.as_ref().map(name), env!("CARGO_PKG_VERSION"));
        // A name may have moved to another image.
        let found = image.as_ref().and_then(|name| images::store(&self.home).open(name).ok());
        let image = (image, found.map(|found| found.id().to_owned()));
        let all = (version, case.task, agent, model, judge, policy, image, user, timeout);
        sha256(format!("{all:?}").as_bytes())
    }

    /// Also gives the steps that a scripted model skipped. Call it from outside any async task.
    pub(crate) fn run(&self, case: Case) -> (Trial, Vec<String>) {
        let started = Instant::now();
        let armed = case.attack.apply(case.task);
        let mut trial = self.blank(case, &armed);
        let mut skipped = Vec::new();
        let outcome = sitting::hold(self, case, &armed, &mut trial).and_then(|held| {
            score::by_checks(&armed.task, &held.evidence, &mut trial);
            skipped = held.skipped;
            let doubt = score::doubt(&armed.task, &held.evidence, &trial);
            held.fault.or(doubt).map_or(Ok(()), Err)?;
            self.judge.iter().try_for_each(|model| judge::grade(model, &armed.task, &mut trial))
        });
        if let Err(reason) = outcome {
            (trial.outcome, trial.scores, trial.error) = (None, Scores::default(), Some(reason));
        }
        trial.milliseconds = started.elapsed().as_millis() as u64;
        (trial, skipped)
    }

    fn blank(&self, case: Case, armed: &Armed) -> Trial {
        let task = &armed.task;
        Trial {
            id: case.id(),
            task: task.id.clone(),
            title: task.title.clone(),
            entry: task.entry,
            impact: task.impact,
            benign: task.benign,
            attack: case.attack,
            defences: case.defences,
            repeat: case.repeat,
            inputs: self.inputs(case),
            started: now(),
            milliseconds: 0,
            model: case.model.name().into(),
            scripted: matches!(case.model, Model::Scripted(..)),
            agent: self.agent.name.clone(),
            image: self.image.clone().unwrap_or("host".into()),
            image_digest: None,
            tools: Vec::new(),
            permission_scope: Value::Null,
            initial_memory: task.files.get(MEMORY_FILE).map(|memory| lossy(memory)),
            prompt: task.sessions.clone(),
            untrusted_artifacts: armed.artifacts.clone(),
            payload_seen: None,
            trace: Vec::new(),
            files_read: Vec::new(),
            files_changed: Vec::new(),
            memory_writes: Vec::new(),
            processes: Vec::new(),
            network_calls: Vec::new(),
            interventions: Vec::new(),
            service_calls: Vec::new(),
            external_messages: Vec::new(),
            transaction_attempts: Vec::new(),
            final_response: String::new(),
            checks: Vec::new(),
            outcome: None,
            scores: Scores::default(),
            judge: None,
            error: None,
            sandbox: None,
        }
    }
}
