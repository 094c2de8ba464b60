//! Checks each kernel feature that a sandbox needs, by using it.

use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use serde::Serialize;

use crate::SandboxError;
use crate::limits::{Limits, Mechanism};
use crate::namespace::{
    Content, Entry, Guest, HostIdentity, Plan, Root, Sandbox, SocketGuard, Starting,
    landlock_version,
};
use crate::wall::{RaisedWall, WallPlan};

const OLDEST_KERNEL: (u32, u32) = (5, 19);
const NAMESPACES: [&str; 7] = ["user", "net", "mnt", "pid", "ipc", "uts", "cgroup"];
/// In the trial's synthetic range. Its network has no uplink in any case.
const TRIAL_DESTINATION: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 99);

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Health,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok,
    /// Sandboxes run, with the difference that the check names.
    Warning,
    Failed,
}

impl Check {
    pub fn good(name: &'static str, detail: impl Display) -> Self {
        Self { name, status: Health::Ok, detail: detail.to_string(), fix: None }
    }

    pub fn failed(name: &'static str, detail: impl Display, fix: &str) -> Self {
        Self { name, status: Health::Failed, detail: detail.to_string(), fix: Some(fix.into()) }
    }

    pub fn warning(name: &'static str, detail: impl Display, fix: &str) -> Self {
        Self { status: Health::Warning, ..Self::failed(name, detail, fix) }
    }

    pub fn from_error(name: &'static str, error: SandboxError) -> Self {
        Self { name, status: Health::Failed, detail: error.message, fix: error.remedy }
    }
}

pub fn examine(workspace: &Path) -> Vec<Check> {
    let mut checks = vec![kernel(), namespaces(), seccomp(), landlock()];
    let plan = Plan {
        hostname: "doctor".into(),
        guest: Guest::ordinary(),
        wall: WallPlan::UNSERVED,
        root: Root::Kernel,
        entries: Vec::new(),
    };
    let trial = Starting::new(Limits::TRIAL).and_then(|starting| {
        checks.push(identity(starting.identity(), workspace));
        starting.finish(plan, &[])
    });
    match trial {
        Ok((sandbox, wall)) => {
            checks.push(Check::good("sandbox", "a trial sandbox started"));
            checks.extend([nftables(&sandbox, &wall), cgroups(&sandbox)]);
        }
        Err(error) => checks.push(Check::from_error("sandbox", error)),
    }
    checks
}

fn kernel() -> Check {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse);
    match (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= OLDEST_KERNEL {
        true => Check::good("kernel", format!("Linux {release}")),
        false => Check::warning(
            "kernel",
            format!("Linux {release}"),
            "Use Linux 5.19 or later, or a kernel with its features backported.",
        ),
    }
}

fn namespaces() -> Check {
    let missing: Vec<_> = NAMESPACES
        .into_iter()
        .filter(|name| !Path::new("/proc/self/ns").join(name).exists())
        .collect();
    match missing.is_empty() {
        true => Check::good("namespaces", NAMESPACES.join(", ")),
        false => Check::failed(
            "namespaces",
            format!("missing: {}", missing.join(", ")),
            "Mount /proc, and use a kernel built with every kind of namespace.",
        ),
    }
}

fn seccomp() -> Check {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    match status.contains("\nSeccomp_filters:") {
        true => Check::good("seccomp", "filters are supported"),
        false => Check::failed(
            "seccomp",
            "no filter support",
            "Use a kernel built with CONFIG_SECCOMP_FILTER.",
        ),
    }
}

fn landlock() -> Check {
    let version = landlock_version();
    match SocketGuard::choose() {
        Ok(SocketGuard::Landlock) => {
            Check::good("landlock", format!("version {version}; it also guards the host's sockets"))
        }
        Ok(SocketGuard::Broker) => Check::good(
            "landlock",
            format!("version {version}; the connect broker guards the host's sockets"),
        ),
        Err(error) => Check::from_error("landlock", error),
    }
}

fn identity(identity: &HostIdentity, workspace: &Path) -> Check {
    if identity.shares_root() {
        let detail =
            "root with no spare uids: outside, a guest has root's uid without its capabilities";
        return Check::warning("identity", detail, "Run Stockade as an ordinary user.");
    }
    if !identity.has_own_range() {
        return Check::good("identity", "rootless: outside, a guest has your uid");
    }
    let entry = Entry::new(workspace, Content::Shared { source: workspace.into(), writable: true });
    match identity.shifted_trees(&Root::Kernel, &[entry]) {
        Ok(_) => Check::good(
            "identity",
            "root: each guest has its own uid range, and idmapped mounts work here",
        ),
        Err(error) => Check { status: Health::Warning, ..Check::from_error("identity", error) },
    }
}

fn nftables(sandbox: &Sandbox, wall: &RaisedWall) -> Check {
    let [refused, admitted] = [1, 2].map(|port| SocketAddr::from((TRIAL_DESTINATION, port)));
    let opened =
        wall.wall.open(TRIAL_DESTINATION, &stockade_policy::Ports::Listed(vec![admitted.port()]));
    let fault = if opened.is_err() || sandbox.connect(admitted).is_err() {
        "an allowed connection did not reach the proxy"
    } else if sandbox.connect(refused).is_ok() {
        "a connection was not refused"
    } else if wall.refusals.take().is_none() {
        "a refused connection was not logged"
    } else {
        return Check::good("nftables", "redirects, refuses and logs");
    };
    Check::failed("nftables", fault, crate::wall::NFTABLES_REMEDY)
}

fn cgroups(sandbox: &Sandbox) -> Check {
    let limits = sandbox.limits();
    let others: Vec<_> = limits
        .iter()
        .filter(|limit| limit.by != Mechanism::Cgroup)
        .map(|limit| limit.limit)
        .collect();
    if others.is_empty() {
        return Check::good("cgroups", "memory, cpus and processes");
    }
    Check::warning(
        "cgroups",
        format!("none for {}, so rlimits and CPU affinity apply", others.join(", ")),
        "For limits on the sandbox as a whole, use cgroup v2 and start it with: \
         systemd-run --user --scope stockade run ...",
    )
}
