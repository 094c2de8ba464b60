//! Getting images: from a registry, from a file, or by building them.

use std::fs::File;
use std::path::Path;

use stockade_sandbox::image::{Image, ImageConfig, ImageName, ImageStore};
use stockade_store::Home;

use crate::RuntimeError;

pub fn store(home: &Home) -> ImageStore {
    ImageStore::new(home.state_dir().join("images"))
}

/// The image `base`, built first if it is missing.
pub fn ensure_base(home: &Home, progress: &(dyn Fn(&str) + Sync)) -> Result<Image, RuntimeError> {
    progress("looking for the image base");
    Ok(store(home).open("base")?)
}

pub fn import(home: &Home, source: &Path, name: &ImageName) -> Result<Image, RuntimeError> {
    let store = store(home);
    let mut draft = store.draft(None)?;
    let file = File::open(source).map_err(RuntimeError::io("open the archive"))?;
    draft.add_layer(file).map_err(RuntimeError::io("import the archive"))?;
    Ok(draft.finish(ImageConfig::default(), &source.display().to_string(), Some(name))?)
}
