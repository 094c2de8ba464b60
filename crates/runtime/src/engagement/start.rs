//! From a plan to an engagement that is on record, with its probes and its control socket up.

use std::os::unix::ffi::OsStringExt;
use std::sync::{Arc, Condvar, Mutex};

use serde_json::{Value, json};
use stockade_gateway::{ApprovedHours, Caller, Commons, Secrets, UpstreamProxy};
use stockade_store::{Chain, Event, Home, Kind, NewSandbox, Verdict};

use super::health::{self, Monitor, Webhook};
use super::plan::invalid;
use super::state::{Core, Slot, State};
use super::worldview::Shared;
use super::{AgentState, AgentStatus, BACKEND, Engagement, Options, Plan, schedule};
use crate::control::ControlSocket;
use crate::{RuntimeError, shared};

impl Engagement {
    /// Returns once it is on record. Its agents start in the background.
    pub fn start(home: &Home, plan: Plan, options: Options) -> Result<Self, RuntimeError> {
        // A key that only the last agent needs is missed now, and not in an hour.
        for policy in plan.agent_policies() {
            let lookup = |name: &str| (options.host_variable)(name).map(OsStringExt::into_vec);
            Secrets::load(&policy?, home, lookup).map_err(invalid)?;
        }
        let webhook = Webhook::new(home, &plan, options.host_variable)?;
        let hours = plan.scope().hours().map(ApprovedHours::new).transpose().map_err(invalid)?;
        let file = plan.shared.file.as_ref().map(|file| file.to_string_lossy().into_owned());
        let record = NewSandbox {
            name: Some(plan.settings.name.clone()),
            backend: BACKEND.into(),
            workspace: None,
            command: ["engage".into()].into_iter().chain(file).collect(),
        };
        let audit = Chain::begin(home, record)?;
        Self::bring_up(home, plan, options, webhook, hours, &audit).inspect_err(|error| {
            let event = Event::new(Kind::Sandbox, Verdict::Flag, "engagement.failed");
            // The launch error is the one to report.
            let _ = audit.seal(event.detail("reason", error.to_string()));
        })
    }

    fn bring_up(
        home: &Home,
        plan: Plan,
        options: Options,
        webhook: Option<Webhook>,
        hours: Option<ApprovedHours>,
        audit: &Chain,
    ) -> Result<Self, RuntimeError> {
        let agents = plan.settings.agents.iter();
        let agents: Value = agents.map(|agent| json!(agent.name)).collect();
        audit.record_blocking(
            Event::new(Kind::Sandbox, Verdict::Allow, "engagement.start")
                .detail("scope_hash", plan.scope().hash())
                .detail("agents", agents)
                .detail("fresh", options.fresh.then_some(true))
                .detail("policy", plan.policy().canonical_json()),
        )?;
        let tasks = shared::runtime().map_err(RuntimeError::io("start the gateway's threads"))?;
        let proxy = UpstreamProxy::from_env().map_err(RuntimeError::part)?;
        let prober = Caller::new(plan.policy().clone(), proxy, &plan.shared.extra_roots_pem);
        let core = Arc::new(Core {
            home: home.clone(),
            audit: audit.clone(),
            started: jiff::Timestamp::now(),
            commons: Commons::default(),
            hours,
            prober: prober.map_err(RuntimeError::part)?,
            worldview: Mutex::new(Shared::open(home, &plan, options.fresh)?),
            tasks: tasks.handle().clone(),
            finished: Default::default(),
            state: Mutex::new(first_state(&plan)),
            changed: Condvar::new(),
            plan,
            options,
        });
        let _context = core.tasks.enter();
        let control = ControlSocket::for_engagement(home, &core)?;
        let webhook = webhook.map(|webhook| webhook.start(&core));
        let own = core.clone();
        std::thread::Builder::new()
            .name("engagement".into())
            .spawn(move || schedule::run(&own, control, webhook))
            .inspect_err(|_| core.finished.cancel())
            .map_err(RuntimeError::io("start the engagement's thread"))?;
        health::start_probes(&core);
        Ok(Self(core.clone()))
    }
}

fn first_state(plan: &Plan) -> State {
    let slots = plan.settings.agents.iter().enumerate().map(|(position, agent)| Slot {
        sandbox: None,
        status: AgentStatus {
            name: agent.name.clone(),
            sandbox: plan.sandbox_name(position),
            state: AgentState::Waiting,
            runs: agent.runs,
            runs_started: 0,
            runs_failed: 0,
            exit_status: None,
            error: None,
        },
    });
    State {
        monitor: Monitor::new(plan.settings.health.clone()),
        slots: slots.collect(),
        changes: Vec::new(),
        withdrawn: Vec::new(),
        ending: None,
        is_over: false,
        problems: Vec::new(),
    }
}
