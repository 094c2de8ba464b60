//! An image as a sandbox's root: a shared, unpacked copy under a layer of the sandbox's own.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use super::file_worker::{Task, remove_tree};
use super::identity::HostIdentity;
use super::owners::Owners;
use super::packing::Additions;
use super::plan::{Overlay, Plan, Root};
use super::{Guest, Sandbox, open_path};
use crate::WorkFolder;
use crate::digest::sha256;
use crate::error::{Result, Step};
use crate::generated::OWN_FOLDER;
use crate::image::{Furnishing, Image};
use crate::locks::lock_folder;

/// Inside a layer's folder.
pub(super) const CHANGES_FOLDER: &str = "changes";

/// Drop it after the sandbox. That removes the layer.
pub struct ImageRoot {
    image: Image,
    unpacked: PathBuf,
    layer: WorkFolder,
    owners: Owners,
    additions: Additions,
}

impl ImageRoot {
    /// Unpacks the image if this is its first use. `layers` holds every sandbox's layer.
    pub fn prepare(
        image: Image,
        layers: &Path,
        identity: &HostIdentity,
        guest: Guest,
    ) -> Result<Self> {
        let owners = identity.owners(guest);
        let unpacked = unpacked(&image, owners)
            .step(format_args!("unpack image {}", image.short_id()))
            .map_err(|error| {
                error.with_remedy("Check the free space in Stockade's state folder.")
            })?;
        let layer = new_layer(layers, identity)
            .step(format_args!("make a folder in {}", layers.display()))?;
        Ok(Self { image, unpacked, layer, owners, additions: Additions::default() })
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn has_several_users(&self) -> bool {
        matches!(self.owners, Owners::Several(_))
    }

    /// Makes this the plan's root.
    pub fn install(&mut self, plan: &mut Plan, furnishing: Furnishing) {
        let name_of = |path: &Path| path.file_name().unwrap_or_default().to_owned();
        let files = furnishing.files().into_iter();
        let own = [OWN_FOLDER, "/dev", "/proc", "/sys"].map(PathBuf::from);
        self.additions = Additions {
            files: files.map(|file| (name_of(&file.path), sha256(&file.bytes))).collect(),
            mount_points: plan
                .entries
                .iter()
                .map(|entry| entry.target.clone())
                .chain(own)
                .collect(),
        };
        let (unpacked, layer) = (self.unpacked.clone(), self.layer.path().into());
        plan.root =
            Root::Image(Box::new(Overlay { unpacked, layer, owners: self.owners, furnishing }));
    }

    /// Writes what the guest changed, as an OCI layer. Nothing may be running in it.
    pub fn pack(&self, sandbox: &Sandbox, out: &File) -> Result<()> {
        let task = Task::Pack(self.owners, self.additions.clone());
        open_path(&self.layer.path().join(CHANGES_FOLDER))
            .and_then(|changes| task.run(&sandbox.identity, changes.as_fd(), Some(out)))
            .step("save the sandbox's files")
    }
}

fn unpacked(image: &Image, owners: Owners) -> io::Result<PathBuf> {
    let keeper = HostIdentity::of_stored_images();
    let name = format!("root-v1-{}-{}", keeper.label(), owners.label());
    let folder = image.cache_folder().canonicalize()?.join(name);
    if folder.exists() {
        return Ok(folder);
    }
    // One at a time, so a partial copy is always a killed process's.
    let _turn = lock_folder(&image.cache_folder())?;
    if !folder.exists() {
        let partial = folder.with_extension("partial");
        let _ = remove_tree(&partial);
        make_folder(&partial, &keeper)?;
        let tar = File::open(image.archive())?;
        Task::Unpack(owners).run(&keeper, open_path(&partial)?.as_fd(), Some(&tar))?;
        fs::rename(partial, &folder)?;
    }
    Ok(folder)
}

fn new_layer(layers: &Path, identity: &HostIdentity) -> io::Result<WorkFolder> {
    drop(WorkFolder::abandoned(layers, ""));
    let layer = WorkFolder::create(layers, "")?;
    make_folder(layer.path(), identity).map(|()| layer)
}

fn make_folder(path: &Path, owner: &HostIdentity) -> io::Result<()> {
    fs::create_dir_all(path)?;
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    let (uid, gid) = owner.ids();
    chown(path, Some(uid), Some(gid))
}
