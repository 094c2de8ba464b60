//! Whether KVM boots a guest here. Only a real boot tells, so the answer is kept.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::jail;
use super::kit::files::replace;
use super::kit::{Kit, Qemu};
use super::machine::{Accelerator, Shape};
use super::snapshot::Snapshot;
use crate::GeneratedFile;
use crate::error::{Result, SandboxError, Step};
use crate::image::Image;

const FORMAT_VERSION: u32 = 1;
const FILE: &str = "kvm.json";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KvmVerdict {
    version: u32,
    /// `None` if a guest booted.
    pub failure: Option<String>,
}

impl KvmVerdict {
    /// `None` if KVM has not been tried. `folder` is the kit's.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE);
        let text = match std::fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            text => text.step(format_args!("read {}", path.display()))?,
        };
        // To take it for "no" would quietly turn VMs into namespace sandboxes.
        let verdict = serde_json::from_slice::<Self>(&text).ok();
        verdict.filter(|verdict| verdict.version == FORMAT_VERSION).map(Some).ok_or_else(|| {
            SandboxError::new(
                format!("{} is damaged, or from a newer Stockade", path.display()),
                "Run `stockade setup vm` again.",
            )
        })
    }

    /// Boots `image` under KVM, and keeps the verdict.
    pub fn find(
        folder: &Path,
        kit: &Kit,
        image: &Image,
        trust: &[GeneratedFile],
        progress: &dyn Fn(&str),
    ) -> Result<Self> {
        let shape = Shape::new(None, None, None)?;
        let booted = Self::check_access(&kit.qemu)
            .and_then(|()| Snapshot::booted(kit, Accelerator::Kvm, image, shape, trust, progress));
        // A passing fault must not turn later VMs into namespace sandboxes.
        let passed_before = matches!(Self::read(folder), Ok(Some(Self { failure: None, .. })));
        if let (true, Err(error)) = (passed_before, &booted) {
            return Err(SandboxError::new(
                format!("KVM has booted a VM here before, and now does not: {error}"),
                format!("To stop using KVM, remove {}.", folder.join(FILE).display()),
            ));
        }
        let verdict =
            Self { version: FORMAT_VERSION, failure: booted.err().map(|e| e.to_string()) };
        replace(&folder.join(FILE), serde_json::json!(verdict).to_string().as_bytes())
            .step(format_args!("write to {}", folder.display()))?;
        Ok(verdict)
    }

    /// What can be told without a boot.
    pub fn check_access(qemu: &Qemu) -> Result<()> {
        jail::open_kvm()?;
        qemu.check_for_kvm()
    }
}

#[test]
fn a_verdict_of_version_1_is_read() {
    let verdict = KvmVerdict::read(&super::stored_v1()).unwrap();
    assert_eq!(verdict, Some(KvmVerdict { version: 1, failure: None }));
}
