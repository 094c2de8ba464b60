//! The namespace back end, behind the contract.

use std::ffi::OsStr;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use stockade_policy::{GuestUser, SandboxSettings};
use stockade_sandbox::agent::{Command, Process};
use stockade_sandbox::host_image::HostImage;
use stockade_sandbox::limits::Applied;
use stockade_sandbox::namespace::{self, Guest, Plan, Root, Sandbox};
use stockade_store::{Event, Home};

use super::{Backend, Blueprint, Built, Closing, Starting};
use crate::RuntimeError;

const SHARED_ROOT_WARNING: &str = "this is root in a user namespace with no spare uids, so outside the \
    sandbox the agent has root's uid, without its capabilities. Run Stockade as an ordinary user to avoid that.";

struct OnHost(namespace::Starting);

struct Running {
    sandbox: Sandbox,
    installs: Vec<PathBuf>,
}

pub(super) fn begin(
    _home: &Home,
    settings: &SandboxSettings,
) -> Result<Box<dyn Starting>, RuntimeError> {
    if super::named_image(settings).is_some() {
        let what = "this version has only the `host` image";
        return Err(RuntimeError::refused(what, "Leave out --image."));
    }
    Ok(Box::new(OnHost(namespace::Starting::new(super::limits(settings))?)))
}

impl Starting for OnHost {
    fn name(&self) -> &'static str {
        "namespace"
    }

    fn finish(self: Box<Self>, blueprint: Blueprint<'_>) -> Result<Built, RuntimeError> {
        let settings = &blueprint.policy.sandbox;
        let (guest, user_name) = guest_user(settings.user);
        let wall = blueprint.wall_plan();
        let tools = settings.tools.iter().map(OsStr::new);
        let programs: Vec<&OsStr> = blueprint.program.into_iter().chain(tools).collect();
        let shares_root = self.0.identity().shares_root();
        let layout = HostImage {
            home: blueprint.user_home,
            persistent_home: blueprint.persistent_home()?.as_deref(),
            workspace: blueprint.workspace,
            workspace_writable: blueprint.is_workspace_writable(),
            mounts: &settings.mounts,
            programs: &programs,
            private_paths: &blueprint.home.private_paths(),
            hostname: blueprint.name,
            guest,
            user_name: &user_name,
            resolver: wall.gate_address(),
            shares_root,
        }
        .layout(blueprint.trust)?;
        if let Some(tool) = settings.tools.iter().find(|tool| layout.missing.contains(&tool.into()))
        {
            return Err(RuntimeError::refused(
                format!("the tool {tool:?} is not a program on this machine's PATH"),
                "Correct --tool or `sandbox.tools`, or give the program's path.",
            ));
        }
        let hostname = blueprint.name.into();
        let plan = Plan { hostname, guest, wall, root: Root::Kernel, entries: layout.entries };
        let (sandbox, wall) = self.0.finish(plan, &blueprint.policy.network.address_rules())?;
        Ok(Built {
            backend: Box::new(Running { sandbox, installs: layout.installs }),
            wall,
            variables: layout.variables,
            warnings: shares_root.then(|| SHARED_ROOT_WARNING.to_owned()).into_iter().collect(),
        })
    }
}

impl Backend for Running {
    fn start(&self, command: Command) -> io::Result<Process> {
        self.sandbox.agent().start(command)
    }

    fn connect(&self, address: SocketAddr) -> io::Result<OwnedFd> {
        let server = self.sandbox.connect(address)?;
        server.set_nodelay(true)?;
        Ok(server.into())
    }

    fn freeze(&self) -> io::Result<()> {
        self.sandbox.freeze()
    }

    fn thaw(&self) -> io::Result<()> {
        self.sandbox.thaw()
    }

    fn kill(&self) {
        self.sandbox.kill();
    }

    fn end(&self) -> Closing {
        self.sandbox.end();
        Closing { memory_kills: self.sandbox.memory_kills(), ..Closing::default() }
    }

    fn limits(&self) -> Vec<Applied> {
        self.sandbox.limits()
    }

    fn describe(&self, start: Event) -> Event {
        let installs: Vec<_> = self.installs.iter().map(|path| path.to_string_lossy()).collect();
        start
            .detail("host_uid", self.sandbox.host_uid())
            .detail("socket_guard", serde_json::json!(self.sandbox.socket_guard()))
            .detail("installs", installs)
    }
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
