//! Getting images: from a registry, from a file, or by building them.

mod build;
mod bundle;
mod dockerfile;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod import;
mod messages;
mod oci;
mod registry;

pub use build::{
    Additions, Bootstrap, Build, FindBase, Instructions, RECIPES, end_builds_on_signals,
};
pub use import::{Imported, import};
pub use messages::shown_size;
pub use registry::{Login, Pull};
use stockade_sandbox::image::{Image, ImageName, ImageStore};
use stockade_store::Home;

use crate::RuntimeError;

/// Is given one line at a time, safe to print.
pub type Progress<'a> = &'a (dyn Fn(&str) + Sync);

type Result<T, E = RuntimeError> = std::result::Result<T, E>;

pub fn store(home: &Home) -> ImageStore {
    ImageStore::new(home.state_dir().join("images"))
}

/// The image `base`, built first if it is missing.
pub fn ensure_base(home: &Home, progress: Progress<'_>) -> Result<Image> {
    obtain(home, "base", progress)
}

/// An image from the store, else from its recipe, else from its registry.
fn obtain(home: &Home, name: &str, progress: Progress<'_>) -> Result<Image> {
    if RECIPES.contains(&name) && store(home).find(name)?.is_none() {
        progress(&format!("Building the image {name}, which is missing"));
        return Build::of_recipe(home, name, progress).run();
    }
    find_or_pull(home, name, progress)
}

fn find_or_pull(home: &Home, name: &str, progress: Progress<'_>) -> Result<Image> {
    if let Some(image) = store(home).find(name)? {
        return Ok(image);
    }
    progress(&format!("Pulling {}, which is not in the store", stockade_store::escape(name)));
    Pull { reference: name, name: None, login: None, plain_http: false, is_untrusted: false }
        .run(home, progress)
}

fn parse_name(text: &str) -> Result<ImageName> {
    ImageName::parse(text)
        .map_err(|error| RuntimeError::invalid(error.message, error.remedy.unwrap_or_default()))
}
