//! The one contract that every kind of sandbox keeps.

mod namespace;
pub(crate) mod vm;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use stockade_gateway::AddedRoots;
use stockade_policy::{Isolation, Mount, Policy, SandboxSettings, WorkspaceMode};
use stockade_sandbox::GeneratedFile;
use stockade_sandbox::agent::{Command, Process, Streams};
use stockade_sandbox::host_image::Shares;
use stockade_sandbox::image::{Account, Image};
use stockade_sandbox::limits::{EnforcedLimit, Limits};
use stockade_sandbox::namespace::{Sandbox, Usage};
use stockade_sandbox::trace::Tracing;
use stockade_sandbox::wall::{RaisedWall, WallPlan};
use stockade_store::{Event, Home};

use crate::RuntimeError;
use crate::review::Live;

/// Far more than a parallel build needs, and few enough that a fork bomb spares the host.
const DEFAULT_PROCESSES: u32 = 4096;

/// The account of a sandbox with no workspace, unless its image defines one.
const OWN_USER: &str = "user";
pub(crate) const OWN_HOME: &str = "/home/user";

/// If [`Backend::save`] writes this OCI layer, the snapshot makes a new image of it.
pub(crate) const SAVED_LAYER: &str = "layer.tar";

/// A running sandbox. Dropping it ends everything inside.
pub(crate) trait Backend: Send + Sync {
    fn start(&self, command: Command) -> io::Result<Process>;

    /// The main command, if it came still running with the snapshot. See [`Blueprint::adopts`].
    fn adopt(&self, _streams: &Streams) -> io::Result<Option<Process>> {
        Ok(None)
    }

    /// A stream socket, of any family, that leads to a server inside. It blocks.
    fn connect(&self, address: SocketAddr) -> io::Result<OwnedFd>;

    /// Stops every process. Calls nest: each needs its own [`Self::thaw`].
    fn freeze(&self) -> io::Result<()>;

    fn thaw(&self) -> io::Result<()>;

    /// Ends every command, frozen or not, and does not wait.
    fn kill(&self);

    /// Returns once nothing runs, and the host has whatever it is due.
    fn end(&self) -> Closing;

    fn limits(&self) -> Vec<EnforcedLimit>;

    /// False once it has died or been ended.
    fn is_alive(&self) -> bool;

    fn usage(&self) -> Usage;

    fn disk_bytes(&self) -> u64;

    /// Where the limits are the host's to watch. A VM's are its size.
    fn namespaces(&self) -> Option<&Sandbox> {
        None
    }

    /// Whether a command may name its user.
    fn has_several_users(&self) -> bool;

    /// `None` on the host's own folders.
    fn image(&self) -> Option<&Image> {
        None
    }

    /// Adds what is particular to this back end to the record of the start.
    fn describe(&self, start: Event) -> Event;

    /// Writes into an empty folder what [`Blueprint::saved`] will be given. The sandbox carries on.
    fn save(&self, _folder: &Path) -> Result<(), RuntimeError> {
        Err(RuntimeError::refused("this sandbox cannot be saved", "Run it in a VM."))
    }

    /// Writes the changes to the root as an OCI layer. Nothing may be running.
    fn layer(&self, _out: &File) -> Result<(), RuntimeError> {
        Err(no_layer())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Closing {
    /// How many processes the kernel killed for passing the memory limit.
    pub memory_kills: u64,
    /// Some of what the guest wrote could not be brought to the host.
    pub lost_changes: bool,
    /// Lines for the summary.
    pub notes: Vec<String>,
    /// Lines that are shown even with `--quiet`.
    pub problems: Vec<String>,
}

/// A sandbox that has been chosen and begun. Other start-up work overlaps with it.
pub(crate) trait Starting {
    /// As the log and the summary give it.
    fn name(&self) -> &'static str;

    /// Returns with the wall up and the guest confined, before any command runs.
    fn finish(self: Box<Self>, blueprint: Blueprint<'_>) -> Result<Built, RuntimeError>;
}

pub(crate) struct Blueprint<'a> {
    pub home: &'a Home,
    pub policy: &'a Policy,
    pub name: &'a str,
    pub user_home: &'a Path,
    /// Canonical.
    pub workspace: &'a Path,
    /// Where writes to the workspace go, in review mode.
    pub review: Option<&'a Live>,
    /// The first word of the main command.
    pub program: Option<&'a OsStr>,
    pub added_roots: &'a AddedRoots,
    pub packages: Option<&'a crate::packages::Packages>,
    /// A folder that [`Backend::save`] filled.
    pub saved: Option<&'a Path>,
    /// Whether the saved main command is wanted, rather than a new one.
    pub adopts: bool,
    pub tracing: Option<Tracing>,
    /// The launch's own work, for a back end to call if it would otherwise only wait.
    pub meanwhile: &'a dyn Fn(),
}

pub(crate) struct Built {
    pub backend: Box<dyn Backend>,
    pub wall: RaisedWall,
    /// What commands' environment starts from: `PATH`, `HOME` and the like.
    pub variables: Vec<(OsString, OsString)>,
    pub warnings: Vec<String>,
}

/// Call it from a thread that outlives the sandbox.
pub(crate) fn begin(
    home: &Home,
    settings: &SandboxSettings,
) -> Result<Box<dyn Starting>, RuntimeError> {
    match settings.isolation {
        Isolation::Vm => vm::begin(home, settings),
        Isolation::Auto if vm::is_automatic(home, settings)? => vm::begin(home, settings),
        Isolation::Auto | Isolation::Namespace => namespace::begin(home, settings),
    }
}

fn refuse_tools(settings: &SandboxSettings) -> Result<(), RuntimeError> {
    if settings.tools.is_empty() {
        return Ok(());
    }
    Err(RuntimeError::refused(
        "--tool takes a program from the host, which would not run in an image",
        "Add it with `stockade image build`, or leave out --image and --isolation vm.",
    ))
}

pub(crate) fn unread_warning<'a>(mut unread: impl Iterator<Item = &'a Path>) -> Option<String> {
    const MAX_NAMED: usize = 3;
    let named: Vec<_> = unread.by_ref().take(MAX_NAMED).collect();
    let more = match unread.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    (!named.is_empty()).then(|| format!("{named:?}{more} could not be read, and so not copied in"))
}

fn no_layer() -> RuntimeError {
    let what = "only a namespace sandbox on an image can give a layer";
    RuntimeError::refused(what, "Pass --isolation namespace and --image.")
}

/// The image that policy names, unless that is the host's own folders.
fn named_image(settings: &SandboxSettings) -> Option<&str> {
    settings.image.as_deref().filter(|name| *name != "host")
}

pub(crate) fn has_workspace(settings: &SandboxSettings) -> bool {
    settings.workspace_mode != Some(WorkspaceMode::None)
}

fn account(image: &Image, settings: &SandboxSettings) -> Result<Account, RuntimeError> {
    let account = image.account(settings.user)?;
    Ok(match has_workspace(settings) {
        true => account,
        false => account.unless_defined(OWN_USER, OWN_HOME.as_ref()),
    })
}

fn limits(settings: &SandboxSettings) -> Limits {
    let processes = settings.processes.or(Some(DEFAULT_PROCESSES));
    Limits { memory: settings.memory, cpus: settings.cpus, processes, disk: settings.disk }
}

impl Blueprint<'_> {
    fn trust_files(&self) -> Vec<GeneratedFile> {
        crate::environment::trust_files(self.added_roots)
    }

    fn package_files(&self) -> impl Iterator<Item = GeneratedFile> {
        self.packages.into_iter().flat_map(|found| found.files())
    }

    fn wall_plan(&self) -> WallPlan {
        WallPlan {
            synthetic_range: self.policy.network.synthetic_range(),
            host_ports: self.policy.sandbox.host_ports.clone(),
            capture: self.policy.audit.capture,
        }
    }

    fn is_workspace_writable(&self) -> bool {
        self.policy.sandbox.workspace_mode != Some(WorkspaceMode::Readonly)
    }

    fn shares(&self) -> Result<Shares<'_>, RuntimeError> {
        Ok(Shares {
            workspace: self.workspace,
            shares_workspace: has_workspace(&self.policy.sandbox),
            named_workspace: self.policy.sandbox.workspace.as_deref(),
            workspace_writable: self.is_workspace_writable(),
            mounts: &self.policy.sandbox.mounts,
            volumes: self.volumes()?,
            persistent_home: self.persistent_home()?,
            private_paths: self.home.private_paths(),
        })
    }

    /// Only the folder of volumes is resolved, so that a link inside one fails the mount.
    fn volumes(&self) -> Result<Vec<Mount>, RuntimeError> {
        let place = |volume: &Mount| {
            let folder = self.home.volumes_dir().canonicalize();
            let folder = folder.map_err(RuntimeError::io("find the volumes"))?;
            Ok(Mount { source: folder.join(&volume.source), ..volume.clone() })
        };
        self.policy.sandbox.volumes.iter().map(place).collect()
    }

    /// The folder behind `--home`, made if it is new.
    fn persistent_home(&self) -> Result<Option<PathBuf>, RuntimeError> {
        let Some(name) = &self.policy.sandbox.home else { return Ok(None) };
        let folder = self.home.state_dir().join("homes").join(name);
        let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let files = &self.policy.sandbox.home_files;
        let seeded = created.and_then(|()| crate::home_files::seed(&folder, files));
        let folder = seeded.and_then(|()| folder.canonicalize());
        folder.map(Some).map_err(RuntimeError::io("make the named home"))
    }
}
