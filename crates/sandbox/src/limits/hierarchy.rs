//! Finds the places where this process may create a cgroup.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

const MOUNT: &str = "/sys/fs/cgroup";

/// The content of /proc/self/cgroup.
pub(super) struct Membership(String);

impl Membership {
    pub fn read() -> Self {
        Self(fs::read_to_string("/proc/self/cgroup").unwrap_or_default())
    }

    /// Version 1: this process's own cgroup for a controller.
    pub fn legacy_parent(&self, controller: &str) -> Option<PathBuf> {
        let own = self.path(|controllers| controllers.split(',').any(|name| name == controller))?;
        let mount = Path::new(MOUNT).join(controller);
        // A container sees its own cgroup at the mount point.
        [mount.join(own), mount]
            .into_iter()
            .find(|folder| folder.is_dir())
            .filter(|folder| may_join(folder))
    }

    /// Version 2: the nearest cgroup that hands `pids` down to its children. One with processes in
    /// it cannot, so under systemd this is the slice above the user's terminal. Failing that, this
    /// process's own, whose children can at least be frozen.
    pub fn unified_parent(&self) -> Option<PathBuf> {
        let mount = [PathBuf::from(MOUNT), Path::new(MOUNT).join("unified")]
            .into_iter()
            .find(|mount| mount.join("cgroup.controllers").exists())?;
        let own = mount.join(self.path(str::is_empty)?);
        let usable =
            own.ancestors().take_while(|folder| folder.starts_with(&mount) && may_join(folder));
        let usable: Vec<_> = usable.collect();
        let delegates = |folder: &&&Path| {
            fs::read_to_string(folder.join("cgroup.subtree_control"))
                .is_ok_and(|list| list.contains("pids"))
        };
        usable.iter().find(delegates).or(usable.first()).map(PathBuf::from)
    }

    fn path(&self, wanted: impl Fn(&str) -> bool) -> Option<&str> {
        self.0.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            wanted(controllers).then(|| path.trim_start_matches('/'))
        })
    }
}

fn may_join(folder: &Path) -> bool {
    rustix::fs::access(folder.join("cgroup.procs"), Access::WRITE_OK).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn membership_lines_of_both_versions_are_read() {
        let membership =
            Membership("4:cpu,cpuacct:/a\n2:cpuset:/b\n0::/user.slice/x:y.scope\n".into());
        assert_eq!(membership.path(|list| list.split(',').any(|name| name == "cpu")), Some("a"));
        assert_eq!(membership.path(str::is_empty), Some("user.slice/x:y.scope"));
        assert_eq!(membership.path(|list| list == "memory"), None);
    }
}
