//! What the things that an owner keeps have in common: secrets, volumes, templates and snapshots.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::translate::refused;
use crate::{ApiError, App, Caller};

/// An empty folder for each, to lock.
const OWNERS: &str = "owners";

/// A record that only its owner can reach: to anyone else it does not exist.
pub trait Held: Serialize + DeserializeOwned {
    /// Its name in the store, and in messages.
    const KIND: &str;

    fn id(&self) -> &str;

    fn find(app: &App, caller: &Caller, id: &str) -> Result<Option<Self>, ApiError> {
        Ok(app.store.get(Self::KIND, &caller.owner, id)?)
    }

    fn get(app: &App, caller: &Caller, id: &str) -> Result<Self, ApiError> {
        Self::find(app, caller, id)?.ok_or_else(|| Self::missing(id))
    }

    /// Oldest first.
    fn all(app: &App, caller: &Caller) -> Result<Vec<Self>, ApiError> {
        Ok(app.store.list(Self::KIND, &caller.owner)?)
    }

    fn save(&self, app: &App, caller: &Caller) -> Result<(), ApiError> {
        Ok(app.store.put(Self::KIND, &caller.owner, self.id(), self)?)
    }

    fn forget(&self, app: &App, caller: &Caller) -> Result<(), ApiError> {
        app.store.remove(Self::KIND, &caller.owner, self.id())?;
        Ok(())
    }

    fn missing(id: &str) -> ApiError {
        ApiError::not_found(format!("you have no {} {id:?}", Self::KIND))
    }

    /// Not a 429, since waiting would not help.
    fn check_room(app: &App, caller: &Caller, most: usize) -> Result<(), ApiError> {
        if Self::all(app, caller)?.len() < most {
            return Ok(());
        }
        let message =
            format!("your quota of {}s is {most}, and is used up; delete one", Self::KIND);
        Err(ApiError::forbidden(message).code("over_quota"))
    }
}

/// Puts right what a killed server left of each owner's things.
pub fn recover(app: &App) -> Result<(), ApiError> {
    let folders =
        std::fs::read_dir(app.home.state_dir().join(OWNERS)).into_iter().flatten().flatten();
    for owner in folders.filter_map(|folder| folder.file_name().into_string().ok()) {
        let caller = Caller::new(&owner);
        let _turn = turn(app, &caller)?;
        crate::vault::recover(app, &caller)?;
        crate::volumes::recover(app, &caller)?;
        crate::snapshots::recover(app, &caller)?;
    }
    crate::volumes::clear_work(app);
    Ok(())
}

/// Keeps other changes to the owner's things out until it is dropped, in any server on this home.
pub struct Turn(File);

pub fn turn(app: &App, caller: &Caller) -> Result<Turn, ApiError> {
    let folder = app.home.state_dir().join(OWNERS).join(&caller.owner);
    make_folder(&folder).and_then(|()| Turn::at(&folder)).map_err(fault("lock the owner's records"))
}

impl Turn {
    pub fn at(folder: &Path) -> io::Result<Self> {
        let folder = File::open(folder)?;
        folder.lock()?;
        Ok(Self(folder))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // Closing is not enough if a sandbox was cloned meanwhile.
        let _ = self.0.unlock();
    }
}

pub fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// For `map_err`. `action` completes "could not ...".
pub fn fault(action: &'static str) -> impl Fn(io::Error) -> ApiError {
    move |cause| ApiError::internal(format!("could not {action}: {cause}"))
}

pub fn check_name(field: &str, name: &str) -> Result<(), ApiError> {
    stockade_policy::label(name).map(drop).map_err(|rule| refused(field, rule))
}

/// Asserts that a record which version 1 stored is read, and would be stored the same again.
#[cfg(test)]
pub fn assert_reads_version_1<T: Held>() {
    let all = include_str!("../tests/fixtures/v1/holdings.json");
    let stored =
        serde_json::from_str::<serde_json::Value>(all).expect("it is JSON")[T::KIND].take();
    let record: T = serde_json::from_value(stored.clone()).expect("it is read");
    assert_eq!(serde_json::json!(record), stored);
}
