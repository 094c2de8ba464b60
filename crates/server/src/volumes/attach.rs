//! Mounts or copies volumes into sandboxes.

use std::io::Seek;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stockade_policy::Mount;
use utoipa::ToSchema;

use super::tree::{Inside, Tree};
use super::{FILES, Volume, archive, failure, spool};
use crate::holdings::Held;
use crate::sandboxes::Served;
use crate::translate::refused;
use crate::{ApiError, App, Caller, blocking};

const MAX_ATTACHMENTS: usize = 16;
/// A volume there would hide what the sandbox needs to start.
const SYSTEM_FOLDERS: [&str; 9] =
    ["bin", "dev", "etc", "lib", "lib64", "proc", "run", "sbin", "sys"];

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Attachment {
    pub(super) volume_id: String,
    pub(super) mount_path: String,
    #[serde(default)]
    mode: AttachMode,
    /// A folder of the volume to mount in place of the whole.
    #[serde(default)]
    subpath: String,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
enum AttachMode {
    #[default]
    #[serde(alias = "")]
    Copy,
    Mount,
    MountRo,
}

/// Checks every attachment, and gives each as a key of our `[sandbox]` table and an entry for it.
pub fn settings(
    app: &App,
    caller: &Caller,
    attachments: &[Attachment],
) -> Result<Vec<(&'static str, String)>, ApiError> {
    if attachments.len() > MAX_ATTACHMENTS {
        return Err(refused("volumes", format!("there can be at most {MAX_ATTACHMENTS}")));
    }
    let (mut entries, mut targets) = (Vec::new(), Vec::<Inside>::new());
    for (index, attachment) in attachments.iter().enumerate() {
        let fault = |key: &str, reason: &str| refused(format!("volumes[{index}].{key}"), reason);
        let Attachment { volume_id, mount_path, mode, subpath } = attachment;
        let mut volume = Volume::get(app, caller, volume_id)?;
        let target = target(mount_path).map_err(|reason| fault("mount_path", reason))?;
        let nests = |one: &Inside, other: &Inside| one.as_path().starts_with(other.as_path());
        if targets.iter().any(|earlier| nests(earlier, &target) || nests(&target, earlier)) {
            return Err(fault("mount_path", "it overlaps another volume's"));
        }
        targets.push(target.clone());
        if *mode == AttachMode::Copy {
            subpath.is_empty().then_some(()).ok_or_else(|| fault("subpath", "it needs a mount"))?;
            entries.push(("folders", target.shown()));
            continue;
        }
        let (tree, folder) =
            (volume.tree(app)?, plain(subpath).map_err(|it| fault("subpath", it))?);
        if *mode == AttachMode::Mount {
            volume.measure(&tree);
            volume.usage.check(app.quotas.volume_bytes).map_err(failure)?;
        }
        if !tree.facts(&folder).is_ok_and(|facts| facts.is_dir()) {
            return Err(fault("subpath", "the volume has no such folder; make it first"));
        }
        let access = if *mode == AttachMode::Mount { "rw" } else { "ro" };
        entries.push((
            "volumes",
            format!("{volume_id}/{FILES}{}:{}:{access}", folder.shown(), target.shown()),
        ));
    }
    Ok(entries)
}

/// For a snapshot, whose volumes may have been deleted since, or had a link put in a folder's place.
pub fn check_mounts(app: &App, mounts: &[Mount]) -> Result<(), ApiError> {
    let is_there = |mount: &Mount| {
        let folder = Inside::parse(&mount.source)?;
        Tree::open(&app.home.volumes_dir())?.facts(&folder).map(|facts| facts.is_dir())
    };
    let Some(lost) = mounts.iter().find(|mount| !is_there(mount).unwrap_or(false)) else {
        return Ok(());
    };
    let place = lost.target.display();
    Err(ApiError::conflict(format!(
        "the volume or folder that was mounted at {place} has been deleted"
    )))
}

fn target(path: &str) -> Result<Inside, &'static str> {
    let target = plain(path)?;
    let top = target.as_path().iter().next().filter(|_| path.starts_with('/'));
    let top = top.ok_or("it is a full path below /")?;
    if SYSTEM_FOLDERS.iter().any(|name| top == *name) || target.as_path() == Path::new("usr") {
        return Err("a volume cannot cover a system folder");
    }
    Ok(target)
}

/// It must read the same once it is part of a policy's entry.
fn plain(path: &str) -> Result<Inside, &'static str> {
    let is_odd = |it: char| it == ':' || it.is_control() || (it.is_whitespace() && it != ' ');
    let inside =
        Inside::parse(path).ok().filter(|it| !path.contains(is_odd) && !it.shown().ends_with(' '));
    inside.ok_or("it cannot have `..`, `:`, a control character or a space at its end")
}

/// Copies in the volumes that are not mounted. Call it once the sandbox is up.
pub async fn attach(
    app: &App,
    served: &Served,
    attachments: &[Attachment],
) -> Result<(), ApiError> {
    for attachment in attachments.iter().filter(|it| it.mode == AttachMode::Copy) {
        let (app, caller, id) =
            (app.clone(), Caller::new(&served.owner), attachment.volume_id.clone());
        let tarball = blocking(move || {
            let (volume, mut file) = (Volume::get(&app, &caller, &id)?, spool(&app)?);
            let _turn = volume.turn(&app)?;
            let out = std::io::BufWriter::new(&file);
            let packed = archive::pack(&volume.tree(&app)?, out, app.quotas.volume_bytes);
            packed.and_then(|()| file.rewind()).map_err(failure)?;
            Ok(tokio::fs::File::from_std(file))
        });
        served.handle.files(false).unpack(&attachment.mount_path, tarball.await?).await?;
    }
    Ok(())
}

/// A live sandbox that has the volume mounted.
pub fn mounted_by(app: &App, caller: &Caller, volume: &str) -> Option<String> {
    let is_live = |it: &Arc<Served>| it.owner == caller.owner && it.handle.ending().is_none();
    let mut live = app.sandboxes.all().into_iter().filter(is_live);
    let has_it = |served: &Served| {
        served.handle.policy().sandbox.volumes.iter().any(|mount| mount.source.starts_with(volume))
    };
    live.find(|served| has_it(served)).map(|served| served.id.clone())
}
