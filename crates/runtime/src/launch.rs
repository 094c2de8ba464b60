//! From a policy to a sandbox with its wall, gateway and audit log up.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use stockade_gateway::{Authority, Gateway, GatewayConfig, Secrets, TrustBundle, UpstreamProxy};
use stockade_policy::{GuestUser, Isolation, SandboxSettings, WorkspaceMode};
use stockade_sandbox::host_image::{HostImage, choose_workspace};
use stockade_sandbox::limits::Limits;
use stockade_sandbox::namespace::{Guest, Plan, Root, Starting};
use stockade_sandbox::wall::{RaisedWall, WallPlan};
use stockade_store::{Chain, Event, Home, Kind, NewSandbox, Verdict};

use crate::control::ControlSocket;
use crate::environment::{self, Basics, Environment};
use crate::policy_files::LoadedPolicy;
use crate::publish::{self, PublishedPort};
use crate::supervisor::{State, Supervisor, checked_command};
use crate::wall_link::{self, KernelWall};
use crate::{Outcome, Run, RuntimeError};

pub(crate) const BACKEND: &str = "namespace";
/// Far more than a parallel build needs, and few enough that a fork bomb spares the host.
const DEFAULT_PROCESSES: u32 = 4096;
/// One agent's traffic does not need a thread for each core of a large machine.
const MAX_GATEWAY_THREADS: usize = 4;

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
    upstream_proxy: UpstreamProxy,
    published: Vec<PublishedPort>,
}

impl Launch<'_> {
    /// Starts no command yet. Call it from a thread that outlives the sandbox.
    pub fn start(self) -> Result<Run, RuntimeError> {
        let settings = &self.policy.policy.sandbox;
        let checked = self.check()?;
        let command = checked_command(self.command, &checked.secrets)?;
        // The kernel makes the namespaces while the log is opened and the CA is made.
        let starting = Starting::new(limits(settings))?;
        let record = NewSandbox {
            name: settings.name.clone(),
            backend: BACKEND.into(),
            workspace: Some(checked.workspace.clone()),
            command,
        };
        let audit = Chain::begin(self.home, record)?;
        self.bring_up(checked, starting, &audit).inspect_err(|error| {
            let event = Event::new(Kind::Sandbox, Verdict::Flag, "sandbox.failed");
            // The launch error is the one to report.
            let _ = audit.seal(event.detail("reason", error.to_string()));
        })
    }

    fn check(&self) -> Result<Checked, RuntimeError> {
        let policy = &self.policy.policy;
        refuse_unavailable(&policy.sandbox)?;
        let user_home = user_home();
        let lookup = |name: &str| (self.host_variable)(name).map(OsString::into_vec);
        let secrets = Secrets::load(policy, self.home, lookup).map_err(RuntimeError::part)?;
        Ok(Checked {
            workspace: choose_workspace(
                policy.sandbox.workspace.as_deref(),
                self.current_folder,
                &user_home,
            )?,
            passed: environment::passed(&policy.sandbox.env, &secrets)?,
            upstream_proxy: UpstreamProxy::from_env().map_err(RuntimeError::part)?,
            published: publish::bind(&policy.sandbox.publish)?,
            user_home,
            secrets,
        })
    }

    fn bring_up(
        self,
        checked: Checked,
        starting: Starting,
        audit: &Chain,
    ) -> Result<Run, RuntimeError> {
        let Checked { user_home, workspace, secrets, passed, upstream_proxy, published } = checked;
        let LoadedPolicy { policy, groups, file, extra_roots_pem } = self.policy;
        let settings = &policy.sandbox;
        let (guest, user_name) = guest_user(settings.user);
        let wall_plan = WallPlan {
            synthetic_range: policy.network.synthetic_range(),
            host_ports: settings.host_ports.clone(),
        };
        let programs = self.command.first().map(OsString::as_os_str).into_iter();
        let programs: Vec<&OsStr> = programs.chain(settings.tools.iter().map(OsStr::new)).collect();
        let persistent_home =
            settings.home.as_deref().map(|name| named_home(self.home, name)).transpose()?;
        let shares_root = starting.identity().shares_root();
        let mut layout = HostImage {
            home: &user_home,
            persistent_home: persistent_home.as_deref(),
            workspace: &workspace,
            workspace_writable: settings.workspace_mode != Some(WorkspaceMode::Readonly),
            mounts: &settings.mounts,
            programs: &programs,
            private_paths: &self.home.private_paths(),
            hostname: audit.name(),
            guest,
            user_name: &user_name,
            resolver: wall_plan.gate_address(),
            shares_root,
        }
        .layout()?;
        if let Some(tool) = settings.tools.iter().find(|tool| layout.missing.contains(&tool.into()))
        {
            let remedy = "Correct --tool or `sandbox.tools`, or give the program's path.";
            return Err(RuntimeError::refused(
                format!("the tool {tool:?} is not a program on this machine's PATH"),
                remedy,
            ));
        }

        let authority = Authority::generate(audit.name()).map_err(RuntimeError::part)?;
        let bundle = TrustBundle::new(authority.certificate_der(), &extra_roots_pem)
            .map_err(RuntimeError::part)?;
        layout.entries.extend(environment::trust_files(bundle));
        let plan = Plan {
            hostname: audit.name().into(),
            guest,
            wall: wall_plan,
            root: Root::Kernel,
            entries: layout.entries,
        };
        let (sandbox, RaisedWall { wall, refusals, listeners }) =
            starting.finish(plan, &policy.network.address_rules())?;

        let installs: Vec<_> = layout.installs.iter().map(|path| path.to_string_lossy()).collect();
        audit.note(
            Event::new(Kind::Sandbox, Verdict::Allow, "sandbox.start")
                .detail("backend", BACKEND)
                .detail("host_uid", sandbox.host_uid())
                .detail("limits", serde_json::json!(sandbox.limits()))
                .detail("socket_guard", serde_json::json!(sandbox.socket_guard()))
                .detail("installs", installs)
                .detail("policy_file", file.as_deref().map(Path::to_string_lossy))
                .detail("policy", policy.canonical_json()),
        );

        let tasks = async_runtime().map_err(RuntimeError::io("start the gateway's threads"))?;
        let _context = tasks.enter();
        let gateway = Gateway::new(GatewayConfig {
            policy: policy.clone(),
            authority,
            secrets: secrets.clone(),
            audit: audit.clone(),
            wall: Arc::new(KernelWall(wall)),
            extra_roots_pem,
            upstream_proxy,
        })
        .map_err(RuntimeError::part)?;
        wall_link::serve(&gateway, listeners)?;
        let refusals = wall_link::record_refusals(refusals, gateway.clone(), audit.clone())
            .map_err(RuntimeError::io("follow the wall's log"))?;

        let mut warnings = policy.warnings.clone();
        warnings.extend(secrets.warnings());
        warnings.extend(shares_root.then(|| SHARED_ROOT_WARNING.to_owned()));
        let timeout = settings.timeout;
        let basics = Basics {
            sandbox_name: audit.name(),
            user_name: &user_name,
            home: &user_home,
            search_path: layout.search_path,
        };
        let supervisor = Arc::new(Supervisor {
            environment: environment::build(basics, passed, &secrets),
            folder: if self.current_folder.starts_with(&workspace) {
                self.current_folder.into()
            } else {
                workspace
            },
            state: Mutex::new(State { policy, paused: false }),
            ended_by: OnceLock::new(),
            audit: audit.clone(),
            sandbox,
            gateway,
            secrets,
            groups,
        });
        for port in published {
            port.serve(Arc::downgrade(&supervisor)).map_err(RuntimeError::io("publish a port"))?;
        }
        if let Some(timeout) = timeout {
            let supervisor = Arc::downgrade(&supervisor);
            tasks.spawn(async move {
                tokio::time::sleep(timeout).await;
                supervisor.upgrade().inspect(|supervisor| supervisor.end(Outcome::TimedOut));
            });
        }
        let control = ControlSocket::open(self.home, &supervisor)?;
        drop(_context);
        Ok(Run { supervisor, refusals, control, tasks, warnings })
    }
}

const SHARED_ROOT_WARNING: &str = "this is root in a user namespace with no spare uids, so outside the \
    sandbox the agent has root's uid, without its capabilities. Run Stockade as an ordinary user to avoid that.";

fn refuse_unavailable(settings: &SandboxSettings) -> Result<(), RuntimeError> {
    let (what, remedy) = if settings.isolation == Isolation::Vm {
        (
            "this version has no `vm` back end",
            "Use --isolation namespace, which shares the host's kernel.",
        )
    } else if settings.image.as_deref().is_some_and(|image| image != "host") {
        ("this version has only the `host` image", "Leave out --image.")
    } else if settings.workspace_mode == Some(WorkspaceMode::Review) {
        ("this version has no `review` workspace mode", "Use --workspace-mode direct or readonly.")
    } else {
        return Ok(());
    };
    Err(RuntimeError::refused(what, remedy))
}

pub(crate) fn limits(settings: &SandboxSettings) -> Limits {
    let processes = settings.processes.or(Some(DEFAULT_PROCESSES));
    Limits { memory: settings.memory, cpus: settings.cpus, processes }
}

/// Service accounts often have `/` or nothing for a home.
fn user_home() -> PathBuf {
    let home = std::env::home_dir().filter(|home| home.is_absolute());
    let home = home.map(|home| home.canonicalize().unwrap_or(home));
    let is_kernel =
        |home: &Path| ["/dev", "/proc", "/sys"].iter().any(|folder| home.starts_with(folder));
    let is_system = |home: &Path| {
        ["/", "/usr", "/usr/sbin", "/usr/bin", "/etc"]
            .iter()
            .any(|folder| home == Path::new(folder))
    };
    home.filter(|home| !is_kernel(home) && !is_system(home)).unwrap_or_else(|| "/home/agent".into())
}

fn guest_user(user: GuestUser) -> (Guest, String) {
    let is_plain = |name: &String| {
        !["", "root"].contains(&name.as_str())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    match user {
        GuestUser::Root => (Guest::ROOT, "root".into()),
        GuestUser::User => (
            Guest::ordinary(),
            std::env::var("USER").ok().filter(is_plain).unwrap_or("agent".into()),
        ),
    }
}

fn named_home(home: &Home, name: &str) -> Result<PathBuf, RuntimeError> {
    let folder = home.state_dir().join("homes").join(name);
    let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    created.and_then(|()| folder.canonicalize()).map_err(RuntimeError::io("make the named home"))
}

fn async_runtime() -> std::io::Result<tokio::runtime::Runtime> {
    let cores = rustix::thread::sched_getaffinity(None)?.count() as usize;
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(cores.min(MAX_GATEWAY_THREADS))
        .enable_all()
        .build()
}
