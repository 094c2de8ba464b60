//! The guest's first file system: this very binary as `/init`, its libraries, and the modules.
//!
//! It is two archives end to end, which the kernel unpacks in turn, so that a new binary
//! needs nothing of the kernel's package. Nothing is compressed: unpacking would slow the boot.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::modules::Module;
use super::program;

/// Still this binary after an upgrade has replaced the file.
pub(super) const THIS_BINARY: &str = "/proc/self/exe";

pub(super) fn of_modules(modules: &[Module]) -> Vec<u8> {
    let mut archive = Cpio::default();
    archive.folder(Path::new("modules/optional"));
    for module in modules {
        archive.file(Path::new(&module.path), 0o644, &module.content);
    }
    archive.finish()
}

pub(super) fn of_this_binary() -> io::Result<Vec<u8>> {
    let mut archive = Cpio::default();
    for mount_point in ["dev", "proc", "sys"] {
        archive.folder(Path::new(mount_point));
    }
    let mut init = fs::read(THIS_BINARY)?;
    let as_others_see_it = fs::canonicalize("/proc/self")?.join("exe");
    for library in program::libraries(&as_others_see_it, &init)? {
        let inside = library.strip_prefix("/").unwrap_or(&library);
        archive.file(inside, 0o755, &fs::read(&library)?);
    }
    program::strip(&mut init)?;
    archive.file(Path::new("init"), 0o755, &init);
    Ok(archive.finish())
}

/// QEMU ends it in the last page of low memory, whose far end holds the firmware's ACPI tables.
/// Reaching into those would hang the boot, so it takes only the start of its last page.
pub(super) fn pad(content: &mut Vec<u8>) {
    const PAGE_BYTES: usize = 4096;
    const WORD_BYTES: usize = 4;
    content.resize(content.len().next_multiple_of(PAGE_BYTES) + WORD_BYTES, 0);
}

/// An archive in the "newc" format. All belongs to root and has no date, so equal input gives
/// equal bytes.
#[derive(Default)]
struct Cpio {
    bytes: Vec<u8>,
    folders: HashSet<PathBuf>,
}

impl Cpio {
    fn folder(&mut self, path: &Path) {
        let Some(parent) = path.parent() else { return };
        if self.folders.insert(path.to_owned()) {
            self.folder(parent);
            self.entry(path, libc::S_IFDIR | 0o755, &[]);
        }
    }

    fn file(&mut self, path: &Path, permissions: u32, content: &[u8]) {
        self.folder(path.parent().unwrap_or(Path::new("")));
        self.entry(path, libc::S_IFREG | permissions, content);
    }

    fn finish(mut self) -> Vec<u8> {
        self.entry(Path::new("TRAILER!!!"), 0, &[]);
        self.bytes
    }

    fn entry(&mut self, path: &Path, mode: u32, content: &[u8]) {
        let name = [path.as_os_str().as_bytes(), b"\0"].concat();
        // Inode, mode, uid, gid, links, date, size, four device numbers, name size, checksum.
        let fields = [0, mode as usize, 0, 0, 1, 0, content.len(), 0, 0, 0, 0, name.len(), 0];
        self.bytes.extend_from_slice(b"070701");
        self.bytes.extend(fields.iter().flat_map(|field| format!("{field:08x}").into_bytes()));
        for part in [&name, content] {
            self.bytes.extend_from_slice(part);
            self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        }
    }
}
