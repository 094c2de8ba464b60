//! Picks the kernel modules that a guest needs, each after those that it depends on.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::compression::decompress;
use crate::error::{Result, SandboxError, Step};

const REQUIRED: &[&str] =
    &["virtio_mmio", "virtio_console", "virtio_blk", "virtio_net", "squashfs", "overlay", "ext4"];
/// Taken where the kernel has them as modules. Others ask for them at run time, so no
/// dependency names them.
const IMPLIED: &[&str] = &["crc32c_generic", "unix", "af_packet"];
/// A firewall for root in the guest.
const OPTIONAL: &[&str] = &[
    "nf_tables",
    "nft_ct",
    "nft_chain_nat",
    "nft_nat",
    "nft_masq",
    "nft_redir",
    "nft_reject_inet",
];

pub(super) struct Module {
    /// Its place in the initramfs, which sorts in the order of loading.
    pub path: String,
    pub content: Vec<u8>,
}

/// `folder` is one such as `/lib/modules/RELEASE`. It need not have been indexed by `depmod`.
pub(super) fn select(folder: &Path) -> Result<Vec<Module>> {
    let mut files = HashMap::new();
    find_files(folder, &mut files)
        .step(format_args!("list the modules in {}", folder.display()))?;
    let built_in = fs::read_to_string(folder.join("modules.builtin")).unwrap_or_default();
    let settled = built_in.lines().filter_map(|line| module_name(Path::new(line))).collect();
    let mut selection = Selection { folder, files, settled, chosen: Vec::new() };

    selection.add_present(IMPLIED, "modules")?;
    REQUIRED.iter().try_for_each(|name| selection.add(name, "modules"))?;
    selection.add_present(OPTIONAL, "modules/optional")?;
    Ok(selection.chosen)
}

struct Selection<'a> {
    folder: &'a Path,
    files: HashMap<String, PathBuf>,
    /// Built in, or chosen already.
    settled: HashSet<String>,
    chosen: Vec<Module>,
}

impl Selection<'_> {
    fn add_present(&mut self, names: &[&str], place: &str) -> Result<()> {
        for name in names {
            if self.files.contains_key(*name) {
                self.add(name, place)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &str, place: &str) -> Result<()> {
        if !self.settled.insert(name.to_owned()) {
            return Ok(());
        }
        let file = self.files.get(name).ok_or_else(|| {
            SandboxError::new(
                format!("the kernel has no {name}, built in or in {}", self.folder.display()),
                format!("Give `--kernel` a kernel that has {}.", REQUIRED.join(", ")),
            )
        })?;
        let content = fs::read(file)
            .and_then(|packed| decompress(&packed))
            .step(format_args!("unpack {}", file.display()))?;
        for dependency in dependencies(&content) {
            self.add(&dependency, place)?;
        }
        let path = format!("{place}/{:02}-{name}.ko", self.chosen.len());
        self.chosen.push(Module { path, content });
        Ok(())
    }
}

/// A module lists them among the NUL-ended `key=value` strings of its `.modinfo` section.
fn dependencies(module: &[u8]) -> Vec<String> {
    let list = module.split(|byte| *byte == 0).find_map(|text| text.strip_prefix(b"depends="));
    let list = String::from_utf8_lossy(list.unwrap_or_default());
    list.split_terminator(',').map(|name| name.replace('-', "_")).collect()
}

fn find_files(folder: &Path, files: &mut HashMap<String, PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let (kind, path) = entry.and_then(|entry| Ok((entry.file_type()?, entry.path())))?;
        if kind.is_dir() {
            find_files(&path, files)?;
        } else if let Some(name) = module_name(&path) {
            files.insert(name, path);
        }
    }
    Ok(())
}

fn module_name(file: &Path) -> Option<String> {
    let (name, compression) = file.file_name()?.to_str()?.split_once(".ko")?;
    matches!(compression, "" | ".gz" | ".xz" | ".zst").then(|| name.replace('-', "_"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dependencies_come_first_and_built_in_modules_are_left_out() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let write = |name: &str, depends: &str| {
            let module = format!("\0license=GPL\0depends={depends}\0");
            fs::write(folder.path().join(name), zstd::encode_all(module.as_bytes(), 1)?)
        };
        let built_in = "virtio_mmio virtio_console virtio_blk squashfs overlay ext4 virtio";
        let built_in: String = built_in.split(' ').map(|name| format!("a/{name}.ko\n")).collect();
        fs::write(folder.path().join("modules.builtin"), built_in)?;
        write("virtio_net.ko.zst", "virtio,net-failover")?;
        write("net-failover.ko.zst", "failover")?;
        write("nf_tables.ko.zst", "failover")?;
        write("unwanted.ko.zst", "")?;

        let refusal = select(folder.path()).err().expect("a dependency is missing");
        assert!(refusal.message.contains("has no failover"), "{refusal}");

        write("failover.ko.zst", "")?;
        let chosen = select(folder.path()).map_err(io::Error::other)?;
        assert_eq!(
            chosen.iter().map(|module| module.path.as_str()).collect::<Vec<_>>(),
            [
                "modules/00-failover.ko",
                "modules/01-net_failover.ko",
                "modules/02-virtio_net.ko",
                "modules/optional/03-nf_tables.ko"
            ]
        );
        assert_eq!(chosen[0].content, b"\0license=GPL\0depends=\0");
        Ok(())
    }
}
