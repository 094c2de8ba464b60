//! One run of one agent, on the thread that its sandbox lives by.

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use stockade_gateway::{Gateway, InternalReply, InternalRequest, Observation, Overseer};
use stockade_policy::{Destination, Tier};
use stockade_sandbox::agent::{Ending, Streams};
use stockade_sandbox::locks::locked;
use stockade_store::{Chain, Event, Kind, Verdict};

use super::state::{Core, State};
use super::worldview::{self, Excerpts};
use super::{AgentState, Notice, Pause, health};
use crate::output_lines::relay;
use crate::{Launch, Outcome, Run, RuntimeError, SandboxHandle};

/// What its gateway knows of the engagement.
pub(super) struct Member {
    pub core: Arc<Core>,
    pub name: String,
    pub audit: Chain,
    pub excerpts: Mutex<Excerpts>,
    /// How many claims it has made. Holding it takes its requests one at a time.
    pub claims: Arc<tokio::sync::Mutex<usize>>,
}

pub(super) fn start(core: &Arc<Core>, state: &mut State, position: usize) {
    let status = &mut state.slots[position].status;
    status.state = AgentState::Running;
    status.runs_started += 1;
    let (own, number) = (core.clone(), status.runs_started);
    let thread = std::thread::Builder::new().name("agent".into()).spawn(move || {
        // Else the engagement would wait for this agent for ever.
        let outcome = catch_unwind(AssertUnwindSafe(|| run(&own, position, number)));
        let outcome = outcome.unwrap_or(Ok(Outcome::Lost)).map_err(|error| error.to_string());
        if let Err(error) = &outcome {
            let name = own.plan.sandbox_name(position);
            own.tell(Notice::Warning(&format!("{name} could not start: {error}")));
        }
        own.update(|state| conclude(&own, state, position, outcome));
    });
    if let Err(cause) = thread {
        conclude(core, state, position, Err(format!("could not start a thread: {cause}")));
    }
}

fn conclude(core: &Core, state: &mut State, position: usize, outcome: Result<Outcome, String>) {
    let slot = &mut state.slots[position];
    slot.sandbox = None;
    let status = &mut slot.status;
    status.runs_failed += u32::from(outcome != Ok(Outcome::Exited(0)));
    status.exit_status = outcome.as_ref().ok().map(|outcome| outcome.status());
    status.error = outcome.err();
    // What could not start once would not start again.
    let has_more = status.runs_started < status.runs && status.error.is_none();
    status.state = if has_more { AgentState::Waiting } else { AgentState::Ended };
    core.audit.note(
        Event::new(Kind::Sandbox, Verdict::Allow, "agent.end")
            .detail("agent", &*status.name)
            .detail("run", status.runs_started)
            .detail("status", status.exit_status)
            .detail("reason", status.error.as_deref()),
    );
}

fn run(core: &Arc<Core>, position: usize, number: u32) -> Result<Outcome, RuntimeError> {
    let agent = &core.plan.settings.agents[position];
    let mut policy = core.plan.agent_policy(position, number)?;
    policy.policy.allow_worldview();
    policy.commons = core.commons.clone();
    // Kept here, so that a pause does not use it up.
    let timeout = policy.policy.sandbox.timeout.take();
    let workspace = policy.policy.sandbox.workspace.clone();
    let command: Vec<OsString> = agent.command.iter().map(Into::into).collect();
    let launch = Launch {
        home: &core.home,
        policy,
        command: &command,
        current_folder: workspace.as_deref().unwrap_or(&core.plan.folder),
        host_variable: &core.options.host_variable,
    };
    let run = launch.start()?;
    let sandbox = run.handle();
    let known = &core.plan.policy().warnings;
    for warning in run.warnings().iter().filter(|warning| number == 1 && !known.contains(warning)) {
        core.tell(Notice::Warning(&format!("{}: {warning}", sandbox.name())));
    }
    let ending = enrol(core, position, number, &sandbox, timeout)
        .and_then(|()| attend(core, position, &run, command, timeout));
    core.update(|state| state.slots[position].sandbox = None);
    let summary = run.finish(ending.as_ref().unwrap_or(&Ending::Lost));
    core.tell(Notice::Ended(&summary));
    if let Err(error) = &summary.tally {
        let problem = format!("the audit log of {} could not be sealed: {error}", summary.name);
        core.update(|state| state.problems.push(problem));
    }
    match ending {
        Ok(Ending::NotStarted(cause)) => {
            let what = format!("{}: {cause}", agent.command[0]);
            Err(RuntimeError::refused(
                what,
                "Check `command`, and that the sandbox has the program.",
            ))
        }
        ending => ending.map(|_| summary.outcome),
    }
}

/// Ties the sandbox to the engagement, in both logs, before any command runs in it.
fn enrol(
    core: &Arc<Core>,
    position: usize,
    number: u32,
    sandbox: &SandboxHandle,
    timeout: Option<Duration>,
) -> Result<(), RuntimeError> {
    let (name, audit) = (core.plan.settings.agents[position].name.clone(), sandbox.audit().clone());
    let event = Event::new(Kind::Sandbox, Verdict::Allow, "agent.start")
        .detail("engagement", core.name())
        .detail("engagement_id", core.id())
        .detail("agent", &*name)
        .detail("run", number)
        .detail("sandbox_id", audit.id())
        .detail("timeout", timeout.map(|limit| limit.as_secs_f64()));
    audit.note(event.clone());
    core.audit.record_blocking(event)?;
    let (excerpts, claims) = Default::default();
    sandbox.0.gateway.join(Arc::new(Member { core: core.clone(), name, audit, excerpts, claims }));
    let withdrawn = core.update(|state| {
        sandbox.0.gateway.hold(state.is_paused());
        state.slots[position].sandbox = Some(sandbox.clone());
        state.ending.is_none().then(|| state.withdrawn.clone())
    });
    match withdrawn {
        None => sandbox.kill(),
        Some(patterns) if !patterns.is_empty() => sandbox.withdraw(&patterns)?,
        Some(_) => {}
    }
    Ok(())
}

fn attend(
    core: &Core,
    position: usize,
    run: &Run,
    command: Vec<OsString>,
    timeout: Option<Duration>,
) -> Result<Ending, RuntimeError> {
    let (sandbox, agent) = (run.handle(), &*core.plan.settings.agents[position].name);
    if sandbox.ending().is_some() {
        return Ok(Ending::Lost);
    }
    let mut process = run.start(command, Streams { stderr: None, ..Streams::PIPES })?;
    core.tell(Notice::Started { sandbox: sandbox.name() });
    drop(process.stdin.take());
    let (output, has_ended) = (process.stdout.take(), AtomicBool::new(false));
    let show = |line: &str| core.tell(Notice::Output { agent, line });
    Ok(std::thread::scope(|scope| {
        scope.spawn(|| output.map(|output| relay(output, &has_ended, &show)));
        scope.spawn(|| keep(core, position, &sandbox, timeout, &has_ended));
        let ending = process.wait();
        core.update(|_| has_ended.store(true, Ordering::SeqCst));
        ending
    }))
}

/// Freezes and thaws the agent with the engagement, and ends it once it has worked for `timeout`.
fn keep(
    core: &Core,
    position: usize,
    sandbox: &SandboxHandle,
    mut timeout: Option<Duration>,
    has_ended: &AtomicBool,
) {
    let (backend, has_ended) = (&sandbox.0.backend, || has_ended.load(Ordering::SeqCst));
    let report = |outcome: std::io::Result<()>, what| {
        if let (Err(cause), None) = (outcome, sandbox.ending()) {
            core.tell(Notice::Warning(&format!("{}: could not {what}: {cause}", sandbox.name())));
        }
    };
    let show = |now| core.update(|state| state.slots[position].status.state = now);
    while !has_ended() {
        let (since, is_at_work) =
            (Instant::now(), |state: &mut State| !state.is_paused() && !has_ended());
        let state = match timeout {
            Some(left) => core.wait_at_most(left, is_at_work),
            None => core.wait_while(is_at_work),
        };
        let pause = state.monitor.holds().first().map(Pause::from);
        drop(state);
        timeout = timeout.map(|left| left.saturating_sub(since.elapsed()));
        let Some(pause) = pause.filter(|_| !has_ended()) else {
            if !has_ended() {
                sandbox.end(Outcome::TimedOut);
            }
            return;
        };
        report(backend.freeze(), "stop every process, though the gate is closed");
        sandbox.audit().note(pause.event(Verdict::Flag));
        show(AgentState::Frozen);
        drop(core.wait_while(|state| state.is_paused() && !has_ended()));
        if !has_ended() {
            sandbox.audit().note(pause.event(Verdict::Allow));
        }
        report(backend.thaw(), "continue the processes");
        show(AgentState::Running);
    }
}

impl Overseer for Member {
    fn watches(&self, destination: &Destination) -> bool {
        self.core.plan.scope().tier(destination) == Some(Tier::Target)
    }

    fn observe(&self, observation: Observation) {
        observation.reply.iter().for_each(|reply| locked(&self.excerpts).keep(reply));
        health::observe(&self.core, &observation);
    }

    fn serve(self: Arc<Self>, gateway: Gateway, request: InternalRequest) -> InternalReply {
        Box::pin(worldview::serve(self, gateway, request))
    }
}
