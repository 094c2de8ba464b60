//! Fetches and unpacks the distribution's kernel package. Nothing is installed, so it needs no root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::files::fresh_folder;
use super::host_programs::output_of;
use crate::error::{Result, SandboxError, Step};
use crate::vm::platform::KERNEL_PACKAGES;

const OWN_KERNEL: &str = "give a kernel package or image with `stockade setup vm --kernel PATH`.";
/// A kernel is a meta-package and up to three parts; more means that we misread apt.
const MAX_PACKAGES: usize = 8;

/// Returns the files. apt checks them against the archive's signature, and keeps those of an
/// interrupted run that are whole.
pub(super) fn download(folder: &Path, progress: &dyn Fn(&str)) -> Result<Vec<PathBuf>> {
    let packages = package_names()?;
    progress(&format!("Downloading {}", packages.join(", ")));
    fs::create_dir_all(folder).step(format_args!("make {}", folder.display()))?;
    output_of(Command::new("apt-get").arg("download").args(&packages).current_dir(folder))
        .step("download the kernel")
        .map_err(|error| {
            error.with_remedy(format!("Run `sudo apt-get update` and try again, or {OWN_KERNEL}"))
        })?;

    let wanted = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let package = name.split('_').next().unwrap_or_default();
        name.ends_with(".deb") && packages.iter().any(|wanted| wanted == package)
    };
    let entries = fs::read_dir(folder).step(format_args!("list {}", folder.display()))?;
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(wanted).collect();
    // Where an interrupted run left an older revision, the newer is unpacked over it.
    files.sort_by_key(|path| fs::metadata(path).and_then(|file| file.modified()).ok());
    Ok(files)
}

/// Unpacks the packages into `root`, and returns the kernel image among their files.
pub(super) fn unpack(packages: &[PathBuf], root: &Path) -> Result<PathBuf> {
    fresh_folder(root).step(format_args!("make {}", root.display()))?;
    for package in packages {
        output_of(Command::new("dpkg-deb").arg("--extract").arg(package).arg(root))
            .step(format_args!("unpack {}", package.display()))
            .map_err(|error| error.with_remedy(format!("Check that file, or {OWN_KERNEL}")))?;
    }
    let boot = fs::read_dir(root.join("boot")).into_iter().flatten().flatten();
    let mut images = boot.filter(|file| file.file_name().to_string_lossy().starts_with("vmlinu"));
    images.next().map(|file| file.path()).ok_or_else(|| {
        SandboxError::new(
            "the package holds no kernel under /boot",
            "Give the package that has a version in its name, not the one that depends on it.",
        )
    })
}

/// The first meta-package that apt knows, and the parts of the kernel that it stands for.
fn package_names() -> Result<Vec<String>> {
    let dependencies = |package: &str| {
        let listing =
            output_of(Command::new("apt-cache").args(["depends", "--important", package]));
        kernel_parts(&listing.unwrap_or_default())
    };
    let known =
        KERNEL_PACKAGES.iter().map(|name| dependencies(name)).find(|parts| !parts.is_empty());
    let mut packages = known.ok_or_else(|| {
        SandboxError::new(
            format!("apt offers no kernel here (looked for {})", KERNEL_PACKAGES.join(" and ")),
            format!("On Debian or Ubuntu run `sudo apt-get update`. Elsewhere, {OWN_KERNEL}"),
        )
    })?;
    for index in 0..MAX_PACKAGES {
        let Some(package) = packages.get(index) else { break };
        for part in dependencies(package) {
            if !packages.contains(&part) {
                packages.push(part);
            }
        }
    }
    Ok(packages)
}

fn kernel_parts(listing: &str) -> Vec<String> {
    let names = listing.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
    let is_part = |name: &&str| {
        ["linux-image-", "linux-binary-", "linux-modules-"]
            .iter()
            .any(|part| name.starts_with(part))
    };
    names.filter(is_part).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernels_own_parts_are_followed() {
        let listing = "linux-image-6.8.0-1-generic\n  Depends: kmod\n  Depends: linux-base\n  \
                       Depends: linux-modules-6.8.0-1-generic\n  Conflicts: linux-image-unsigned\n";
        assert_eq!(kernel_parts(listing), ["linux-modules-6.8.0-1-generic"]);
    }
}
