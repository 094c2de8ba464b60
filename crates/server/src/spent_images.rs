//! The images of deleted templates and snapshots. One stays until its last sandbox has ended.

use serde::{Deserialize, Serialize};
use stockade_runtime::{RuntimeError, images};
use stockade_sandbox::image::{ImageName, ImageStore};

use crate::holdings::Held;
use crate::{ApiError, App, Caller};

/// A template's image by its name, or a snapshot's by its id.
#[derive(Serialize, Deserialize)]
struct SpentImage {
    image: String,
}

impl Held for SpentImage {
    const KIND: &str = "spent_image";

    fn id(&self) -> &str {
        &self.image
    }
}

pub fn add(app: &App, caller: &Caller, image: String) -> Result<(), ApiError> {
    SpentImage { image }.save(app, caller)
}

/// Removes those that nothing uses any more.
pub fn sweep(app: &App, caller: &Caller) -> Result<(), ApiError> {
    let store = images::store(&app.home);
    for spent in SpentImage::all(app, caller)? {
        if is_settled(&store, &spent.image)? {
            spent.forget(app, caller)?;
        }
    }
    Ok(())
}

fn is_settled(store: &ImageStore, image: &str) -> Result<bool, RuntimeError> {
    let Some(found) = store.find(image)? else { return Ok(true) };
    if ImageName::parse(image).is_ok() {
        drop(found);
        store.remove(image)?;
    } else {
        // Removing by id would take it from whoever else has a name for it.
        store.discard(found)?;
    }
    Ok(store.find(image)?.is_none())
}

#[test]
fn a_version_1_record_is_read() {
    crate::holdings::assert_reads_version_1::<SpentImage>();
}
