//! From a policy to a sandbox with its wall, gateway and audit log up.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stockade_gateway::{
    AddedRoots, Authority, Gateway, GatewayConfig, Scorers, Secrets, UpstreamProxy,
};
use stockade_guard::detect::NameFinder;
use stockade_policy::Scope;
use stockade_sandbox::host_image::{choose_workspace, user_home};
use stockade_sandbox::wall::RaisedWall;
use stockade_store::audit::OpeningLog;
use stockade_store::{Chain, Event, Home, Kind, Limits, NewSandbox, Verdict};

use crate::activity::{Activity, Subject};
use crate::backend::{self, Blueprint, Built, Starting};
use crate::capture::Capture;
use crate::control::ControlSocket;
use crate::environment::{self, Environment};
use crate::known::{KnownIndex, Sources};
use crate::models::{redaction, screening};
use crate::policy_files::LoadedPolicy;
use crate::publish::{self, PublishedPort};
use crate::review::Live;
use crate::run::Closer;
use crate::shared::Tasks;
use crate::snapshots::{Origin, Resumed};
use crate::supervisor::{State, Supervisor, checked_command};
use crate::wall_link::{self, KernelWall};
use crate::{Run, RuntimeError};

pub struct Launch<'a> {
    pub home: &'a Home,
    pub policy: LoadedPolicy,
    pub command: &'a [OsString],
    pub current_folder: &'a Path,
    /// Where a secret that is not in the vault is looked up.
    pub host_variable: &'a dyn Fn(&str) -> Option<OsString>,
}

/// What was checked before anything went on record.
struct Checked {
    user_home: PathBuf,
    workspace: PathBuf,
    secrets: Secrets,
    passed: Environment,
    names: Option<Arc<dyn NameFinder>>,
    scorers: Scorers,
    resumed: Option<Resumed>,
    upstream_proxy: UpstreamProxy,
    published: Vec<PublishedPort>,
}

/// What a sandbox is built with.
struct Parts<'a> {
    authority: &'a Authority,
    activity: &'a Arc<Activity>,
    review: Option<&'a Live>,
    /// Filled if the back end has time to spare.
    tasks: &'a OnceCell<io::Result<Tasks>>,
}

impl Launch<'_> {
    /// Starts no command yet. Call it from a thread that outlives the sandbox: see [`crate::shared`].
    pub fn start(self) -> Result<Run, RuntimeError> {
        self.start_from(None)
    }

    pub(crate) fn start_from(self, resumed: Option<Resumed>) -> Result<Run, RuntimeError> {
        let settings = &self.policy.policy.sandbox;
        let checked = self.check(resumed)?;
        let command = checked_command(self.command, &checked.secrets)?;
        let log = OpeningLog::start(self.home);
        let starting = backend::begin(self.home, settings)?;
        allow_many_descriptors();
        let sources = Sources {
            workspace: &checked.workspace,
            variables: &checked.passed,
            private_paths: self.home.private_paths(),
        };
        let known = KnownIndex::start(&self.policy.policy, sources, &checked.secrets);
        let record = NewSandbox {
            name: settings.name.clone(),
            backend: starting.name().into(),
            workspace: backend::has_workspace(settings).then(|| checked.workspace.clone()),
            command: known.command_mask().apply(command),
        };
        let usual = Limits::default();
        let quota_bytes = self.policy.policy.audit.quota.unwrap_or(usual.quota_bytes);
        let audit = Chain::begin_in(log, record, Limits { quota_bytes, ..usual })?;
        self.bring_up(checked, starting, known, &audit).inspect_err(|error| {
            let event = Event::new(Kind::Sandbox, Verdict::Flag, "sandbox.failed");
            // The launch error is the one to report.
            let _ = audit.seal(event.detail("reason", error.to_string()));
        })
    }

    fn check(&self, resumed: Option<Resumed>) -> Result<Checked, RuntimeError> {
        let policy = &self.policy.policy;
        crate::mcp::refuse_table(policy)?;
        let lookup = |name: &str| (self.host_variable)(name).map(OsString::into_vec);
        let secrets = Secrets::load(policy, self.home, lookup).map_err(RuntimeError::part)?;
        let (user_home, workspace) = self.places()?;
        Ok(Checked {
            workspace,
            passed: match &resumed {
                Some(resumed) => resumed.passed.clone(),
                None => environment::passed(&policy.sandbox.env, &secrets)?,
            },
            resumed,
            names: redaction::names_model(self.home, &policy.redact)?,
            scorers: screening::scorers(self.home, &policy.screening)?,
            upstream_proxy: UpstreamProxy::from_env().map_err(RuntimeError::part)?,
            published: publish::bind(&policy.sandbox.publish)?,
            user_home,
            secrets,
        })
    }

    /// The guest's home, and the workspace. Where none is shared, the home stands for it.
    fn places(&self) -> Result<(PathBuf, PathBuf), RuntimeError> {
        let settings = &self.policy.policy.sandbox;
        let named = settings.workspace.as_deref();
        if backend::has_workspace(settings) {
            let user_home = user_home();
            let workspace = choose_workspace(named, self.current_folder, &user_home)?;
            return Ok((user_home, workspace));
        }
        match named {
            None => Ok((backend::OWN_HOME.into(), backend::OWN_HOME.into())),
            Some(_) => Err(RuntimeError::invalid(
                "a workspace is named, but the workspace mode is `none`",
                "Leave one of them out.",
            )),
        }
    }

    fn bring_up(
        self,
        checked: Checked,
        starting: Box<dyn Starting>,
        known: KnownIndex,
        audit: &Chain,
    ) -> Result<Run, RuntimeError> {
        let backend_name = starting.name();
        let authority = match &checked.resumed {
            Some(resumed) => Authority::restore(&resumed.authority),
            None => Authority::generate(audit.name()),
        };
        let authority = authority.map_err(RuntimeError::part)?;
        let subject = Subject {
            policy: &self.policy.policy,
            workspace: &checked.workspace,
            is_vm: backend_name == "vm",
        };
        let activity = Activity::new(subject, audit, known.command_mask(), &checked.secrets);
        let review = Live::begin(self.home, &self.policy, &checked.workspace, audit)?;
        let tasks = OnceCell::new();
        let parts = Parts {
            authority: &authority,
            activity: &activity,
            review: review.as_ref(),
            tasks: &tasks,
        };
        let built = self.build_sandbox(&checked, starting, audit, parts);
        let Built { backend, wall, variables, mut warnings } = match built {
            Ok(built) => built,
            Err(error) => {
                // It removes the review's folder, unless that holds an earlier run's changes.
                let _ = review.map(|review| review.close(false));
                return Err(error);
            }
        };
        review.iter().flat_map(Live::written_place).for_each(|place| known.follow(place));
        warnings.extend(review.iter().flat_map(Live::take_warnings));
        let RaisedWall { wall, refusals, packets, listeners } = wall;
        let limit = self.policy.policy.audit.capture_limit;
        let capture = packets
            .map(|log| Capture::start(log, limit, self.home, audit, &checked.secrets))
            .transpose()?;
        let Checked {
            workspace, secrets, passed, upstream_proxy, published, resumed, names, ..
        } = checked;
        let LoadedPolicy { policy, groups, extra_roots_pem, source, commons, .. } = self.policy;

        let tasks = tasks.into_inner().unwrap_or_else(|| Tasks::new(audit));
        let tasks = tasks.map_err(RuntimeError::io("start the gateway's threads"))?;
        let context = tasks.enter();
        warnings.extend(redaction::names_warning(&policy.redact, names.is_some()));
        let gateway = Gateway::new(GatewayConfig {
            policy: policy.clone(),
            authority,
            secrets: secrets.clone(),
            audit: audit.clone(),
            wall: Arc::new(KernelWall(wall)),
            extra_roots_pem,
            upstream_proxy,
            known: known.secrets(),
            names,
            scorers: checked.scorers,
            commons,
            saved_redactions: resumed
                .as_ref()
                .and_then(|from| from.redactions.clone())
                .map(Into::into),
        })
        .map_err(RuntimeError::part)?;
        activity.mask_with(gateway.clone());
        wall_link::serve(&gateway, listeners)?;
        let refusals = wall_link::record_refusals(refusals, gateway.clone(), audit.clone())
            .map_err(RuntimeError::io("follow the wall's log"))?;

        warnings.extend(policy.warnings.iter().cloned().chain(secrets.warnings()));
        let folder = match variables.iter().rfind(|(name, _)| name == "HOME") {
            Some((_, home)) if !backend::has_workspace(&policy.sandbox) => home.into(),
            _ if self.current_folder.starts_with(&workspace) => self.current_folder.into(),
            _ => workspace.clone(),
        };
        let (family, vault_entries) = resumed
            .map_or((audit.id().into(), Vec::new()), |from| (from.family, from.vault_entries));
        let supervisor = Arc::new(Supervisor {
            origin: Origin {
                home: self.home.clone(),
                policy: source,
                workspace,
                command: self.command.into(),
                passed: passed.clone(),
                family,
                vault_entries,
            },
            environment: environment::build(audit.name(), &policy, variables, passed, &secrets),
            folder,
            state: Mutex::new(State { policy, paused_by: Vec::new() }),
            ended_by: OnceLock::new(),
            reachings: Default::default(),
            is_paused: Default::default(),
            ending: Default::default(),
            finished: Default::default(),
            tasks: tasks.clone(),
            uploads: known.uploads(),
            command_mask: known.command_mask(),
            audit: audit.clone(),
            backend,
            backend_name,
            gateway,
            secrets,
            groups,
        });
        let closer = Closer(supervisor.clone());
        for port in published {
            port.serve(&supervisor).map_err(RuntimeError::io("publish a port"))?;
        }
        supervisor.enforce_timeout();
        supervisor.watch_limits();
        let control = ControlSocket::open(self.home, &supervisor)?;
        drop(context);
        known.wait_for_head_start();
        warnings.extend(known.take_warnings());
        Ok(Run {
            closer,
            supervisor,
            known,
            activity,
            capture,
            refusals,
            control,
            tasks,
            warnings,
            review,
        })
    }

    fn build_sandbox(
        &self,
        checked: &Checked,
        starting: Box<dyn Starting>,
        audit: &Chain,
        Parts { authority, activity, review, tasks }: Parts<'_>,
    ) -> Result<Built, RuntimeError> {
        let LoadedPolicy { policy, file, extra_roots_pem, .. } = &self.policy;
        let added_roots = AddedRoots::new(authority.certificate_der(), extra_roots_pem)
            .map_err(RuntimeError::part)?;
        let start = Event::new(Kind::Sandbox, Verdict::Allow, "sandbox.start")
            .detail("backend", starting.name())
            .detail("snapshot", checked.resumed.as_ref().map(|from| &*from.snapshot))
            .detail("policy_file", file.as_deref().map(Path::to_string_lossy))
            .detail("scope_hash", policy.scope().map(Scope::hash))
            .detail("policy", policy.canonical_json());
        let packages = self.policy.packages();
        let mut built = starting.finish(Blueprint {
            home: self.home,
            policy,
            name: audit.name(),
            user_home: &checked.user_home,
            workspace: &checked.workspace,
            review,
            program: self.command.first().map(OsString::as_os_str),
            added_roots: &added_roots,
            packages,
            saved: checked.resumed.as_ref().map(|from| &*from.machine),
            adopts: checked.resumed.as_ref().is_some_and(|from| from.adopts),
            tracing: activity.tracing(&checked.user_home),
            meanwhile: &|| _ = tasks.get_or_init(|| Tasks::new(audit)),
        })?;
        built.variables.extend(packages.iter().flat_map(|found| found.variables()));
        let limits = serde_json::json!(built.backend.limits());
        audit.note(built.backend.describe(start.detail("limits", limits)));
        Ok(built)
    }
}

/// Once there are threads, the kernel stalls them for an RCU grace period whenever the table of
/// descriptors grows, first at 64. So call this before any is started.
pub fn reserve_descriptors() {
    const RESERVED: i32 = 1000;
    let _ = rustix::io::fcntl_dupfd_cloexec(io::stdin(), RESERVED);
}

/// Each connection takes two. It comes after the sandbox is cloned, which keeps the caller's limit.
pub fn allow_many_descriptors() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
