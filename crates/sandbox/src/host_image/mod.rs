//! The `host` image: the host's system folders read-only, a fresh home and /tmp, and only those
//! other paths that were asked for.

mod identity_files;
mod install_layouts;
mod installs;
mod masks;
mod shares;
mod workspace;

use std::ffi::{OsStr, OsString};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::generated::GeneratedFile;
use crate::namespace::{Content, Entry, Guest};
use installs::Installs;
pub use shares::Shares;
use shares::shared;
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

pub struct HostImage<'a> {
    /// The user's home. Inside, a fresh folder has the same path, so installed programs still work.
    pub home: &'a Path,
    pub shares: Shares<'a>,
    /// The command, and other programs that must run inside.
    pub programs: &'a [&'a OsStr],
    /// Further folders for the guest to write in.
    pub folders: &'a [PathBuf],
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
    pub fn layout(&self, generated: Vec<GeneratedFile>) -> Result<Layout> {
        let mut entries = system_entries();
        entries.extend(
            SCRATCH_FOLDERS.map(|(path, mode)| Entry::new(path, Content::Scratch { mode })),
        );
        entries.push(Entry::new("/var/run", Content::Link("/run".into())));
        let home = self.shares.persistent_home.as_deref();
        let home = home.map_or(Content::Scratch { mode: 0o700 }, |folder| shared(folder, true));
        entries.push(Entry::new(self.home, home));

        for folder in self.folders {
            let is_scratch = |entry: &Entry| matches!(entry.content, Content::Scratch { .. });
            if !entries.iter().any(|it| is_scratch(it) && folder.starts_with(&it.target)) {
                entries.push(Entry::new(folder, Content::Scratch { mode: 0o755 }));
            }
        }
        let mut asked = self.shares.asked()?;
        let installs = Installs::find(self.programs, self.home, &asked);
        asked.extend(installs.paths.iter().map(|path| Entry::new(path, shared(path, false))));
        let variables = self.variables(&installs, &asked);
        asked.extend(
            installs.links.into_iter().map(|(path, to)| Entry::new(path, Content::Link(to))),
        );
        let mut entries = self.shares.complete(entries, asked)?;
        if self.shares_root {
            entries.extend(masks::over_unreadable(Path::new("/etc")));
        }
        entries.extend(identity_files::entries(self));
        entries.extend(generated.into_iter().flat_map(generated_entries));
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
}

pub fn generated_entries(file: GeneratedFile) -> Vec<Entry> {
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
