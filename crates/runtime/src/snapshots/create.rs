//! Takes a snapshot of a running sandbox.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use stockade_sandbox::image::Image;
use stockade_store::{Event, Home, Kind, SecretValue, Vault, Verdict};

use super::{FORMAT_VERSION, Keeps, Sealed, Snapshot, Snapshots, label};
use crate::backend::SAVED_LAYER;
use crate::environment::Environment;
use crate::policy_files::PolicySource;
use crate::supervisor::Supervisor;
use crate::{RuntimeError, images};

/// How a sandbox was launched, kept in case it is to be launched again.
pub(crate) struct Origin {
    pub home: Home,
    pub policy: PolicySource,
    pub workspace: PathBuf,
    pub command: Vec<OsString>,
    pub passed: Environment,
    pub family: String,
    /// Secrets that the snapshot it came from knew as entries of the vault.
    pub vault_entries: Vec<String>,
}

pub(crate) fn create(
    supervisor: &Supervisor,
    name: Option<&str>,
) -> Result<Snapshot, RuntimeError> {
    supervisor.refuse_if_engaged()?;
    let Supervisor { origin, backend, audit, .. } = supervisor;
    let store = Snapshots::new(&origin.home);
    let name = store.free_name(name, audit.name())?;
    let event = Event::new(Kind::Sandbox, Verdict::Allow, "snapshot.create");
    audit.record_blocking(event.detail("snapshot", &*name))?;
    let (_held, work) = store.begin()?;
    let machine = work.machine();
    fs::create_dir(&machine).map_err(RuntimeError::io("make a folder for the snapshot"))?;
    backend.save(&machine)?;

    let made = backend.image().map(|base| image_from_layer(&origin.home, base, &machine));
    let made = made.transpose()?.flatten();
    let image = made.as_ref().or(backend.image());
    let snapshot = Snapshot {
        version: FORMAT_VERSION,
        created: jiff::Timestamp::now(),
        backend: supervisor.backend_name.into(),
        keeps: if supervisor.backend_name == "vm" { Keeps::Memory } else { Keeps::Disk },
        sandbox: audit.name().into(),
        family: origin.family.clone(),
        image: image.map(|image| image.id().into()),
        owns_image: made
            .as_ref()
            .is_some_and(|made| Some(made.id()) != backend.image().map(Image::id)),
        name,
    };
    let sealed = seal(supervisor, &snapshot.name)?;
    fs::write(work.sealed(), sealed)
        .and_then(|()| store.publish(&work, &snapshot))
        .map_err(RuntimeError::io("store the snapshot"))?;
    image
        .map(|image| images::store(&origin.home).pin(image, &label(&snapshot.name)))
        .transpose()?;
    Ok(snapshot)
}

/// As an image, the files are unpacked once and shared by every clone.
fn image_from_layer(
    home: &Home,
    base: &Image,
    machine: &Path,
) -> Result<Option<Image>, RuntimeError> {
    let path = machine.join(SAVED_LAYER);
    if !path.exists() {
        return Ok(None);
    }
    let layer = File::open(&path).and_then(|layer| fs::remove_file(&path).map(|()| layer));
    let layer = layer.map_err(RuntimeError::io("read the sandbox's files"))?;
    Ok(Some(images::store(home).commit(base, layer, base.config().clone(), None)?))
}

fn seal(supervisor: &Supervisor, name: &str) -> Result<Vec<u8>, RuntimeError> {
    let origin = &supervisor.origin;
    let sealed = Sealed {
        policy: origin.policy.clone(),
        workspace: origin.workspace.clone().into(),
        folder: supervisor.folder.clone().into(),
        command: origin.command.clone(),
        passed: origin.passed.clone().into_iter().collect(),
        vault_entries: [supervisor.secrets.vault_entries(), origin.vault_entries.clone()].concat(),
        authority: supervisor.gateway.authority().save(),
        redactions: Some(supervisor.gateway.export_redactions().to_vec()),
    };
    let json = SecretValue::new(serde_json::to_vec(&sealed).map_err(RuntimeError::part)?);
    Vault::open(&origin.home).seal(&label(name), &json).map_err(RuntimeError::part)
}
