//! The spare ids that a system lends to an ordinary user, and the programs that map them.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Pid, getegid, geteuid};

use super::identity::RANGE_SIZE;

/// They are setuid, so they come from the system and never from `PATH`, which may list a workspace.
const PROGRAM_FOLDERS: [&str; 4] = ["/usr/bin", "/bin", "/usr/local/bin", "/run/wrappers/bin"];

pub(super) struct Subordinates {
    /// For users and for groups: the program, the caller's id and the first spare one.
    maps: [(PathBuf, u32, u32); 2],
}

impl Subordinates {
    pub fn find() -> Option<Self> {
        let uid = geteuid().as_raw().to_string();
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let passwd = read("/etc/passwd");
        let listed = passwd.lines().find(|line| line.split(':').nth(2) == Some(&uid));
        let listed = listed.and_then(|line| line.split(':').next()).map(str::to_owned);
        let name = listed.or_else(|| std::env::var("USER").ok()).unwrap_or_default();
        let map = |program: &str, own: u32, table| {
            let mut places = PROGRAM_FOLDERS.iter().map(|folder| Path::new(folder).join(program));
            let first = first_spare(&read(table), &[&name, &uid])?;
            Some((places.find(|path| path.is_file())?, own, first))
        };
        let users = map("newuidmap", geteuid().as_raw(), "/etc/subuid")?;
        Some(Self { maps: [users, map("newgidmap", getegid().as_raw(), "/etc/subgid")?] })
    }

    /// Tells apart folders that were made under different ranges.
    pub fn label(&self) -> String {
        format!("{}-{}", self.maps[0].2, self.maps[1].2)
    }

    /// The caller becomes id 0 of that process's namespace, and the spare ids all the others.
    pub fn map_into(&self, process: Pid) -> io::Result<()> {
        let start = |(program, own, first): &(PathBuf, u32, u32)| {
            let numbers = [0, *own, 1, 1, *first, RANGE_SIZE - 1].map(|number| number.to_string());
            let mut command = Command::new(program);
            command.arg(process.to_string()).args(numbers).env_clear();
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()
        };
        let outputs = self.maps.each_ref().map(start).map(|child| child?.wait_with_output());
        outputs.into_iter().try_for_each(|output| match output? {
            output if output.status.success() => Ok(()),
            output => Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim())),
        })
    }
}

fn first_spare(table: &str, owners: &[&str]) -> Option<u32> {
    table.lines().find_map(|line| {
        let [owner, first, count] = line.trim().split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_enough = count.parse::<u32>().ok()? >= RANGE_SIZE - 1;
        (owners.contains(&owner) && is_enough).then(|| first.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_range_that_is_ours_and_large_enough_is_taken() {
        let table = "other:100000:65536\nme:200000:1000\n\n1000:300000:65536\r\n";
        assert_eq!(first_spare(table, &["me", "1000"]), Some(300_000));
        assert_eq!(first_spare(table, &["me"]), None);
    }
}
