//! Work that is done early, so that the first command need not wait for it.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Mutex;

use super::boot::entries;
use super::identity;
use super::trees::TREES;
use crate::OWN_FOLDER;
use crate::agent::{Agent, Command, Streams};
use crate::image::DEFAULT_PATH;
use crate::locks::locked;

/// Read before the snapshot, so that every clone shares them and none waits for the disk.
const COMMON_PROGRAMS: [&str; 8] = ["sh", "bash", "env", "true", "cat", "ls", "sleep", "echo"];
const COMMON_LIBRARIES: [&str; 6] =
    ["ld-", "libc.", "libm.", "libtinfo.", "libselinux.", "libpcre2-8."];
const SETTINGS_FOLDERS: [&str; 5] =
    ["/etc", "/etc/apt/apt.conf.d", "/etc/sudoers.d", "/etc/ssl/certs", "/home"];
/// What each clone writes to, or in.
const WRITTEN_FILES: [&str; 3] = ["/etc/passwd", "/etc/group", "/etc/shadow"];
const WRITTEN_FOLDERS: [&str; 5] = [OWN_FOLDER, TREES, "/tmp", "/var/tmp", "/root"];
const SCRATCH_BYTES: usize = 256 << 10;

pub(super) fn before_snapshot() -> io::Result<()> {
    // The kernel patches itself when it is first seeded. Each clone is seeded again, and properly.
    identity::reseed([0; 32])?;
    read_common_files();
    // These bring the files into the overlay, and the disk's tables into memory.
    for file in WRITTEN_FILES.into_iter().filter(|file| Path::new(file).is_file()) {
        let _ = File::options().append(true).open(file);
    }
    for folder in SETTINGS_FOLDERS.into_iter().chain(WRITTEN_FOLDERS) {
        let _ = tempfile::tempdir_in(folder).and_then(|scratch| {
            fs::write(scratch.path().join("file"), vec![0; SCRATCH_BYTES])?;
            File::open(scratch.path().join("file"))?.sync_all()
        });
    }
    // Otherwise each clone would write the same blocks back.
    rustix::fs::sync();
    Ok(())
}

/// In a new clone every page, and under emulation every instruction, is slow at its first use.
/// So while one CPU prepares the files, another starts a command that cannot run.
pub(super) fn rehearse_start(agent: &Mutex<Agent>) {
    let _ = locked(agent).start(Command {
        arguments: vec!["/dev/null".into()],
        environment: vec![("PATH".into(), "/".into())],
        folder: "/".into(),
        user: Some((1, 1)),
        streams: Streams::PIPES,
    });
}

/// Whatever the image lacks is passed over.
fn read_common_files() {
    let programs = std::env::split_paths(DEFAULT_PATH);
    let programs = programs.flat_map(|folder| COMMON_PROGRAMS.map(|name| folder.join(name)));
    let beside = ["/lib", "/lib64"].into_iter().flat_map(entries);
    let libraries = beside.flat_map(|path| entries(path.clone()).chain([path])).filter(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        COMMON_LIBRARIES.iter().any(|common| name.starts_with(common))
    });
    let settings = SETTINGS_FOLDERS.into_iter().flat_map(entries);
    for path in programs.chain(libraries).chain(settings).filter(|path| path.is_file()) {
        let _ = File::open(path).and_then(|mut file| io::copy(&mut file, &mut io::sink()));
    }
}
