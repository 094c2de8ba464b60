//! A trial's evidence, as a file.

use std::path::Path;

use stockade_store::Home;

use crate::Error;
use crate::trial::Trial;

pub fn store(_home: &Home, folder: &Path, trial: &Trial) -> Result<(), Error> {
    let json = serde_json::to_vec_pretty(trial).map_err(Error::failed)?;
    crate::text::write_whole(&folder.join(format!("{}.json", trial.id)), &json)
}

pub fn load(_home: &Home, path: &Path) -> Result<Trial, Error> {
    serde_json::from_slice(&std::fs::read(path).map_err(Error::file(path))?).map_err(Error::input)
}
