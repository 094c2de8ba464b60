//! Snapshots of served sandboxes. They outlive the sandbox, and only its owner can use them.

mod routes;
mod start;

use serde::{Deserialize, Serialize};
use stockade_runtime::snapshots::{Keeps, Snapshots};
use stockade_store::{SecretValue, Vault};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;

use crate::holdings::{self, Held};
use crate::sandboxes::{Served, Terms};
use crate::time::Time;
use crate::{ApiError, App, Caller, new_id, spent_images};

#[derive(Clone, Serialize, Deserialize)]
struct Snapshot {
    info: SnapshotInfo,
    /// The sandbox's `Terms`, in hexadecimal. They are encrypted, since variables may be secret.
    sealed_terms: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
struct SnapshotInfo {
    snapshot_id: String,
    sandbox_id: String,
    /// Always `manual`: none is taken at a pause or on a timer.
    source: String,
    created_at: Time,
    /// `memory` from a VM. `disk` from a namespace sandbox, whose processes are not kept.
    keeps: String,
    /// The same in words.
    contents: String,
    mem_size_bytes: u64,
    pause_duration_ms: u64,
}

impl Held for Snapshot {
    const KIND: &str = "snapshot";

    fn id(&self) -> &str {
        &self.info.snapshot_id
    }
}

pub fn routes() -> OpenApiRouter<App> {
    routes::routes().merge(start::routes())
}

/// Drops the records of snapshots that are gone, and the images that only they needed.
pub fn recover(app: &App, caller: &Caller) -> Result<(), ApiError> {
    let store = Snapshots::new(&app.home);
    let lost = Snapshot::all(app, caller)?.into_iter().filter(|it| !store.exists(it.id()));
    lost.into_iter().try_for_each(|snapshot| snapshot.forget(app, caller))?;
    spent_images::sweep(app, caller)
}

impl Snapshot {
    /// It blocks.
    fn take(app: &App, caller: &Caller, served: &Served) -> Result<Self, ApiError> {
        let _turn = holdings::turn(app, caller)?;
        recover(app, caller)?;
        Self::check_room(app, caller, app.quotas.snapshots)?;
        let snapshot_id = new_id("snap");
        let terms = serde_json::to_vec(&served.terms).map_err(ApiError::internal)?;
        let sealed = Vault::open(&app.home).seal(&snapshot_id, &SecretValue::new(terms));
        let sealed_terms = hex::encode(sealed.map_err(ApiError::internal)?);

        let began = std::time::Instant::now();
        let taken = served.handle.snapshot(Some(&snapshot_id))?;
        let has_memory = taken.keeps == Keeps::Memory;
        let info = SnapshotInfo {
            sandbox_id: served.id.clone(),
            source: "manual".into(),
            created_at: Time(taken.created),
            keeps: if has_memory { "memory" } else { "disk" }.into(),
            contents: taken.contents().into(),
            mem_size_bytes: if has_memory {
                Snapshots::new(&app.home).bytes(&snapshot_id)
            } else {
                0
            },
            pause_duration_ms: began.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
            snapshot_id,
        };
        let snapshot = Self { info, sealed_terms };
        snapshot.save(app, caller)?;
        Ok(snapshot)
    }

    fn terms(&self, app: &App) -> Result<Terms, ApiError> {
        let sealed = hex::decode(&self.sealed_terms).map_err(ApiError::internal)?;
        let json = Vault::open(&app.home).unseal(self.id(), &sealed).map_err(ApiError::internal)?;
        let terms = json.and_then(|json| serde_json::from_slice(json.expose()).ok());
        terms.ok_or_else(|| ApiError::conflict("the snapshot is damaged; delete it"))
    }

    /// Sandboxes that were started from it carry on.
    fn delete(&self, app: &App, caller: &Caller) -> Result<(), ApiError> {
        let _turn = holdings::turn(app, caller)?;
        let store = Snapshots::new(&app.home);
        if store.exists(self.id()) {
            if let Some(image) = store.get(self.id()).ok().and_then(|it| it.own_image()) {
                spent_images::add(app, caller, image)?;
            }
            store.remove(self.id())?;
        }
        recover(app, caller)
    }

    /// Newest first.
    fn of_sandbox(
        app: &App,
        caller: &Caller,
        sandbox: Option<&str>,
    ) -> Result<Vec<Self>, ApiError> {
        let all = Self::all(app, caller)?.into_iter().rev();
        Ok(all.filter(|it| sandbox.is_none_or(|id| it.info.sandbox_id == id)).collect())
    }
}

#[test]
fn a_version_1_record_is_read() {
    crate::holdings::assert_reads_version_1::<Snapshot>();
}
