//! The `host` image: the host's system folders read-only, a fresh home and /tmp, and only those
//! other paths that were asked for.

mod identity_files;
mod install_layouts;
mod installs;
mod masks;
mod workspace;

use std::ffi::{OsStr, OsString};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use stockade_policy::Mount;

use crate::error::{Result, SandboxError};
use crate::generated::GeneratedFile;
use crate::namespace::{Content, Entry, Guest};
use installs::Installs;
pub use workspace::{choose_workspace, user_home};

const SYSTEM_FOLDERS: [&str; 11] = [
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/home/linuxbrew/.linuxbrew",
];
const SCRATCH_FOLDERS: [(&str, u32); 4] =
    [("/tmp", 0o1777), ("/var/tmp", 0o1777), ("/dev/shm", 0o1777), ("/run", 0o755)];
const DEFAULT_PATH: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

pub struct HostImage<'a> {
    /// The user's home. Inside, a fresh folder has the same path, so installed programs still work.
    pub home: &'a Path,
    /// A folder that takes the fresh home's place.
    pub persistent_home: Option<&'a Path>,
    /// Canonical, as [`choose_workspace`] returns it.
    pub workspace: &'a Path,
    pub workspace_writable: bool,
    pub mounts: &'a [Mount],
    /// The command, and other programs that must run inside.
    pub programs: &'a [&'a OsStr],
    /// Stockade's own state, which no mount may show.
    pub private_paths: &'a [PathBuf],
    pub hostname: &'a str,
    pub guest: Guest,
    pub user_name: &'a str,
    pub resolver: Ipv4Addr,
    /// See [`crate::namespace::HostIdentity::shares_root`].
    pub shares_root: bool,
}

pub struct Layout {
    pub entries: Vec<Entry>,
    /// What a command's environment starts from.
    pub variables: Vec<(OsString, OsString)>,
    /// Folders and files that were mounted so that the programs run.
    pub installs: Vec<PathBuf>,
    /// Programs that the host does not have.
    pub missing: Vec<OsString>,
}

impl HostImage<'_> {
    pub fn layout(&self, trust: Vec<GeneratedFile>) -> Result<Layout> {
        let shared = |source: &Path, writable| Content::Shared { source: source.into(), writable };
        let mut entries = system_entries();
        entries.extend(
            SCRATCH_FOLDERS.map(|(path, mode)| Entry::new(path, Content::Scratch { mode })),
        );
        entries.push(Entry::new("/var/run", Content::Link("/run".into())));
        let home = self
            .persistent_home
            .map_or(Content::Scratch { mode: 0o700 }, |folder| shared(folder, true));
        entries.push(Entry::new(self.home, home));

        let mut asked =
            vec![Entry::new(self.workspace, shared(self.workspace, self.workspace_writable))];
        for mount in self.mounts {
            asked.push(Entry::new(
                &mount.target,
                shared(&self.checked_source(mount)?, mount.writable),
            ));
        }
        let installs = Installs::find(self.programs, self.home, &asked);
        asked.extend(installs.paths.iter().map(|path| Entry::new(path, shared(path, false))));
        masks::refuse_private_sources(&asked, self.private_paths)?;
        let variables = self.variables(&installs, &asked);

        entries.extend(asked);
        entries.extend(
            installs.links.into_iter().map(|(path, to)| Entry::new(path, Content::Link(to))),
        );
        // A mount must come after those above it. Of equals, the one asked for ends up on top.
        entries.sort_by_key(|entry| entry.target.components().count());
        let masks = masks::over(&entries, self.private_paths)?;
        entries.extend(masks);
        if self.shares_root {
            entries.extend(masks::over_unreadable(Path::new("/etc")));
        }
        entries.extend(identity_files::entries(self));
        entries.extend(trust.into_iter().flat_map(generated_entries));
        Ok(Layout { entries, variables, installs: installs.paths, missing: installs.missing })
    }

    fn variables(&self, installs: &Installs, mounted: &[Entry]) -> Vec<(OsString, OsString)> {
        let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
        let own: [(&str, OsString); 5] = [
            ("PATH", installs.search_path(mounted)),
            ("HOME", self.home.into()),
            ("USER", self.user_name.into()),
            ("LOGNAME", self.user_name.into()),
            ("SHELL", shell.into()),
        ];
        let copied = std::env::vars_os().filter(|(name, value)| {
            let name = name.to_str().unwrap_or_default();
            let is_locale = ["LANG", "LANGUAGE"].contains(&name) || name.starts_with("LC_");
            is_locale || installs.is_found_by(name, Path::new(value))
        });
        own.into_iter().map(|(name, value)| (name.into(), value)).chain(copied).collect()
    }

    fn checked_source(&self, mount: &Mount) -> Result<PathBuf> {
        let refuse = |why: &str, remedy: &str| {
            SandboxError::new(format!("cannot mount {}: {why}", mount.source.display()), remedy)
        };
        let source = mount.source.canonicalize().map_err(|cause| {
            refuse(&cause.to_string(), "Create it, or correct --mount or `sandbox.mounts`.")
        })?;
        if mount.target.parent().is_none() {
            return Err(refuse(
                "it would replace the root",
                "Give a target, as in --mount SRC:/mnt/data.",
            ));
        }
        if workspace::leaves_through_link(&mount.source, &source, self.workspace) {
            return Err(refuse(
                &format!(
                    "a link in the workspace leads to {}, and an agent may have made it",
                    source.display()
                ),
                "If you mean that path, name it directly.",
            ));
        }
        if std::fs::metadata(&source)
            .is_ok_and(|found| std::os::unix::fs::FileTypeExt::is_socket(&found.file_type()))
        {
            return Err(refuse(
                "it is a socket, and the host's sockets are never reachable from inside",
                "Serve it on a loopback port, and pass --host-port PORT.",
            ));
        }
        Ok(source)
    }
}

fn generated_entries(file: GeneratedFile) -> Vec<Entry> {
    let path = file.path();
    let replacements =
        file.replaces.iter().map(|target| Entry::new(target, Content::ReplacedBy(path.clone())));
    [Entry::new(&path, Content::File(file.bytes))].into_iter().chain(replacements).collect()
}

fn system_entries() -> Vec<Entry> {
    let entry = |path: &Path| {
        let content = match path.read_link() {
            Ok(destination) if is_system(&Path::new("/").join(&destination)) => {
                Content::Link(destination)
            }
            _ => Content::System(path.canonicalize().ok()?),
        };
        Some(Entry::new(path, content))
    };
    SYSTEM_FOLDERS.map(Path::new).into_iter().filter_map(entry).collect()
}

fn is_system(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}
