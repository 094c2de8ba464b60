//! A stopped VM as a folder: its memory, its devices' state, its disk and its image.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD};
use serde::{Deserialize, Serialize};

use super::jail::Jail;
use super::kit::Kit;
use super::kit::files::replace;
use super::machine::{Accelerator, Shape};
use super::{disk, platform, protocol};
use crate::error::{Result, SandboxError, Step};

const FORMAT_VERSION: u32 = 1;
/// Written last, so a folder without it is no snapshot.
const MANIFEST_FILE: &str = "vm.json";
pub(super) const MEMORY_FILE: &str = "memory";
pub(super) const STATE_FILE: &str = "state";
pub(super) const DISK_FILE: &str = "disk";
pub(super) const IMAGE_FILE: &str = "image";
const FILES: [&str; 4] = [MEMORY_FILE, STATE_FILE, DISK_FILE, IMAGE_FILE];
/// The state of the devices is under a megabyte.
const MAX_STATE_BYTES: u64 = 64 << 20;
const STATE_TIMEOUT: Duration = Duration::from_secs(60);

/// One that this machine can load.
#[derive(Debug)]
pub struct Snapshot {
    pub(super) folder: PathBuf,
    pub(super) maker: Maker,
    shape: Shape,
}

/// All that must be the same where a snapshot is loaded.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Maker {
    pub accelerator: Accelerator,
    qemu: String,
    kernel: String,
    kernel_id: String,
    protocol: u32,
    processor: String,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    maker: Maker,
    shape: Shape,
    /// Of each of [`FILES`].
    sizes: [u64; 4],
}

impl Snapshot {
    /// Refuses one that is damaged, or that another QEMU, kernel or agent made.
    pub fn open(folder: &Path, kit: &Kit, accelerator: Accelerator) -> Result<Self> {
        let refuse = |why: &str| {
            SandboxError::new(
                format!("the VM saved in {} cannot be loaded: {why}", folder.display()),
                "Load it with what it was saved with, or make a new snapshot.",
            )
        };
        let text = fs::read(folder.join(MANIFEST_FILE))
            .map_err(|cause| refuse(&format!("{MANIFEST_FILE} cannot be read ({cause})")))?;
        let json: serde_json::Value = serde_json::from_slice(&text).unwrap_or_default();
        if json["version"].as_u64().is_some_and(|version| version != u64::from(FORMAT_VERSION)) {
            return Err(refuse("another version of Stockade wrote it"));
        }
        let Manifest { maker, shape, sizes: saved, .. } = serde_json::from_value(json)
            .map_err(|_| refuse(&format!("{MANIFEST_FILE} is damaged")))?;
        if let Some(difference) = maker.difference_from(&Maker::here(kit, accelerator)) {
            return Err(refuse(&difference));
        }
        if sizes(folder).ok() != Some(saved) {
            return Err(refuse("one of its files is missing or cut short"));
        }
        Ok(Self { folder: folder.into(), maker, shape })
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn accelerator(&self) -> Accelerator {
        self.maker.accelerator
    }

    /// Makes the file that a QEMU will write the guest's memory to.
    pub(super) fn begin(folder: &Path, shape: Shape, image: &File) -> Result<()> {
        let make = || {
            create(&folder.join(MEMORY_FILE))?.set_len(shape.memory)?;
            let (original, copy) =
                (format!("/proc/self/fd/{}", image.as_raw_fd()), folder.join(IMAGE_FILE));
            rustix::fs::linkat(CWD, original, CWD, &copy, AtFlags::SYMLINK_FOLLOW)
                .or_else(|_| disk::copy_sparse(image, &create(&copy)?))
        };
        make().step(format_args!("write to {}", folder.display()))
    }

    /// `writer` holds the stopped guest in that file, and the disk is in the folder.
    pub(super) fn finish(folder: &Path, writer: &Jail, maker: Maker, shape: Shape) -> Result<()> {
        let state = take_state(writer).map_err(|cause| writer.error("save the VM", &cause))?;
        writer.sandbox.end();
        let write = || {
            replace(&folder.join(STATE_FILE), &state)?;
            FILES.iter().try_for_each(|name| File::open(folder.join(name))?.sync_data())?;
            let manifest =
                Manifest { version: FORMAT_VERSION, maker, shape, sizes: sizes(folder)? };
            replace(&folder.join(MANIFEST_FILE), &serde_json::to_vec_pretty(&manifest)?)
        };
        write().step(format_args!("write to {}", folder.display()))
    }
}

impl Maker {
    pub fn here(kit: &Kit, accelerator: Accelerator) -> Self {
        Self {
            accelerator,
            qemu: kit.qemu.version.clone(),
            kernel: kit.kernel_release.clone(),
            kernel_id: kit.kernel_id.clone(),
            protocol: protocol::VERSION,
            processor: processor(),
        }
    }

    fn difference_from(&self, here: &Self) -> Option<String> {
        let facts = |maker: &Self| {
            [
                format!("QEMU {}", maker.qemu),
                format!("the kernel {} (build {:.12})", maker.kernel, maker.kernel_id),
                format!("version {} of the guest protocol", maker.protocol),
                format!("the accelerator {}", maker.accelerator.as_str()),
                format!("the processor {}", maker.processor),
            ]
        };
        let (saved, here) = facts(self).into_iter().zip(facts(here)).find(|(a, b)| a != b)?;
        Some(format!("it was saved with {saved}, and this is {here}"))
    }
}

/// A guest has learnt its processor's features and the rate of its clock.
fn processor() -> String {
    let lines = File::open("/proc/cpuinfo").map(|file| io::BufReader::new(file).lines());
    let first = lines.into_iter().flatten().map_while(io::Result::ok).take_while(|l| !l.is_empty());
    let value = |line: String| {
        let (field, value) = line.split_once(':')?;
        platform::PROCESSOR_FIELDS.contains(&field.trim()).then(|| value.trim().to_owned())
    };
    first.filter_map(value).take(platform::PROCESSOR_FIELDS.len()).collect::<Vec<_>>().join(" ")
}

fn take_state(writer: &Jail) -> io::Result<Vec<u8>> {
    let (near, far) = UnixStream::pair()?;
    let mut monitor = writer.monitor();
    monitor.plan_migration(true)?;
    monitor.save_to(far.as_fd())?;
    drop(far);
    near.set_read_timeout(Some(STATE_TIMEOUT))?;
    let mut state = Vec::new();
    if near.take(MAX_STATE_BYTES).read_to_end(&mut state)? as u64 == MAX_STATE_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    monitor.await_migration().map(|()| state)
}

/// Anyone who can reach the folder may read it, since QEMU may run under another uid.
pub(super) fn create(path: &Path) -> io::Result<File> {
    let file = File::create_new(path)?;
    file.set_permissions(Permissions::from_mode(0o644)).map(|()| file)
}

fn sizes(folder: &Path) -> io::Result<[u64; 4]> {
    let [memory, state, disk, image] = FILES.map(|name| folder.join(name).metadata());
    Ok([memory?.len(), state?.len(), disk?.len(), image?.len()])
}

#[test]
fn a_manifest_of_version_1_is_read_and_its_guest_is_understood() {
    let stored = std::fs::read(super::stored_v1().join(MANIFEST_FILE)).unwrap();
    let Manifest { version, maker, shape, sizes } = serde_json::from_slice(&stored).unwrap();
    assert_eq!((version, maker.accelerator, shape.cpus), (1, Accelerator::Tcg, 2));
    assert_eq!([sizes[0], sizes[2]], [shape.memory, shape.disk]);
    // The agent of that release lives on in the saved memory, so its protocol must stay spoken.
    assert_eq!(maker.protocol, protocol::VERSION);
}
