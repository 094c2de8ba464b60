//! Finds QEMU, and all that it opens when it starts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::files::Stamp;
use super::host_programs::{find_program, output_of};
use super::program;
use crate::error::{Result, SandboxError, Step};
use crate::vm::platform;

/// The first version that saves a VM's state to a file.
const OLDEST_VERSION: (u32, u32) = (8, 2);
/// The first that takes /dev/kvm as a descriptor, which is how it gets into the jail.
const OLDEST_MAJOR_FOR_KVM: u32 = 9;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Qemu {
    pub path: PathBuf,
    /// With the distribution's revision: `10.0.2 (Debian 1:10.0.2+ds-2)`.
    pub version: String,
    /// Each has the file name that QEMU asks for, and may be a symlink.
    pub firmware: Vec<PathBuf>,
    /// The loader and the libraries, under the paths by which they are looked up. Many are symlinks.
    pub libraries: Vec<PathBuf>,
    stamp: Stamp,
}

impl Qemu {
    /// Looks on `PATH`.
    pub fn find() -> Result<Self> {
        let path = find_program(platform::QEMU, &[]).ok_or_else(|| {
            unusable(format!("QEMU is not installed: no {} on PATH", platform::QEMU))
        })?;
        Self::inspect(path)
    }

    pub(in crate::vm) fn check_for_kvm(&self) -> Result<()> {
        let major = self.version.split('.').next().and_then(|major| major.parse().ok());
        if major >= Some(OLDEST_MAJOR_FOR_KVM) {
            return Ok(());
        }
        Err(SandboxError::new(
            format!("QEMU {} cannot use KVM from inside its jail", self.version),
            format!("Install QEMU {OLDEST_MAJOR_FOR_KVM} or later."),
        ))
    }

    /// This QEMU if it has not changed, else the one that has taken its place.
    pub(super) fn refreshed(&self) -> Result<Self> {
        let mut needed = self.libraries.iter().chain(&self.firmware);
        if self.stamp.matches(&self.path) && needed.all(|path| path.exists()) {
            Ok(self.clone())
        } else if self.path.is_file() {
            Self::inspect(self.path.clone())
        } else {
            Self::find()
        }
    }

    fn inspect(path: PathBuf) -> Result<Self> {
        let shown = path.display();
        let ask = |question: &[&str]| {
            output_of(Command::new(&path).args(question)).step(format_args!("run {shown}"))
        };
        let stamp = Stamp::of(&path).step(format_args!("read {shown}"))?;
        let version = accepted_version(&ask(&["--version"])?)?;
        let machines = ask(&["-machine", "help"])?;
        if !machines.lines().any(|line| line.split(' ').next() == Some(platform::QEMU_MACHINE)) {
            return Err(unusable(format!("{shown} has no `{}` machine", platform::QEMU_MACHINE)));
        }
        let firmware = firmware(&ask(&["-L", "help"])?)?;
        let mut libraries = fs::read(&path)
            .and_then(|content| program::libraries(&path, &content))
            .step(format_args!("list the libraries of {shown}"))?;
        libraries.extend(plugins(&libraries));
        Ok(Self { path, version, firmware, libraries, stamp })
    }
}

fn accepted_version(banner: &str) -> Result<String> {
    let line = banner.lines().next().unwrap_or_default();
    let version = line.split_once("version ").map_or("", |(_, version)| version.trim());
    let mut numbers = version.split(['.', ' ']).map_while(|number| number.parse::<u32>().ok());
    match numbers.next().zip(numbers.next()) {
        Some(found) if found >= OLDEST_VERSION => Ok(version.to_owned()),
        Some(_) => Err(unusable(format!("QEMU {version} is too old"))),
        None => Err(unusable(format!("{} gave no version, but {line:?}", platform::QEMU))),
    }
}

fn firmware(folders: &str) -> Result<Vec<PathBuf>> {
    let find = |name: &&str| {
        let mut places = folders.lines().map(|folder| Path::new(folder).join(name));
        places.find(|path| path.is_file()).ok_or_else(|| {
            SandboxError::new(
                format!("QEMU's firmware {name} is missing"),
                "Install the packages qemu-system-data and seabios.",
            )
        })
    };
    platform::FIRMWARE.iter().map(find).collect()
}

/// Parts of QEMU that it loads late, from a folder beside its libraries.
fn plugins(libraries: &[PathBuf]) -> Vec<PathBuf> {
    let folders = libraries.iter().filter_map(|path| path.parent()?.canonicalize().ok());
    let find = |name| {
        folders.clone().map(|folder| folder.join("qemu").join(name)).find(|path| path.is_file())
    };
    platform::QEMU_PLUGINS.iter().filter_map(find).collect()
}

fn unusable(message: String) -> SandboxError {
    let ((major, minor), package) = (OLDEST_VERSION, platform::QEMU_PACKAGE);
    SandboxError::new(
        message,
        format!(
            "Install QEMU {major}.{minor} or later: `sudo apt install {package}` \
             (on Debian 12, from bookworm-backports). Then run `stockade setup vm`."
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_as_numbers() {
        let judge = |version| accepted_version(&format!("QEMU emulator version {version}\nmore"));
        assert_eq!(judge("10.0.2 (Debian 1:10)").ok().as_deref(), Some("10.0.2 (Debian 1:10)"));
        assert_eq!(judge("8.2.0").ok().as_deref(), Some("8.2.0"));
        let refusal = judge("7.2.19").expect_err("too old").to_string();
        assert!(refusal.contains("7.2.19 is too old") && refusal.contains("8.2 or later"));
        assert!(judge("unknown").is_err());
    }
}
