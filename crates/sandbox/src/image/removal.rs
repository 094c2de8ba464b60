//! Taking images out of the store.

use std::fmt::{self, Display};
use std::fs;

use super::name::{as_id_prefix, shortest_form};
use super::store::{Writer, no_such_image};
use super::{Image, ImageStore};
use crate::digest::Digest;
use crate::error::{Result, Step};

#[derive(Debug, PartialEq, Eq)]
pub enum Removal {
    Removed {
        id: String,
    },
    /// Only the name went: the image has these others.
    Unnamed {
        other_names: Vec<String>,
    },
    Kept(Kept),
}

/// Why an image stays.
#[derive(Debug, PartialEq, Eq)]
pub enum Kept {
    InUse,
    Pinned { holders: Vec<String> },
}

impl Display for Kept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InUse => f.write_str("a sandbox or a build is using it"),
            Self::Pinned { holders } => write!(f, "it is needed by {}", holders.join(", ")),
        }
    }
}

#[derive(Debug)]
pub struct Pruned {
    pub id: String,
    pub names: Vec<String>,
    pub bytes: u64,
    /// `None` if it was removed.
    pub kept: Option<Kept>,
}

impl ImageStore {
    /// Removes a name, and the image with its last name. An id removes it with all its names.
    pub fn remove(&self, name_or_id: &str) -> Result<Removal> {
        let mut writer = self.writer()?;
        let id = self.resolve(&writer.index, name_or_id)?;
        let id = id.ok_or_else(|| no_such_image(name_or_id))?;
        if as_id_prefix(name_or_id).is_none() && writer.index.names_of(&id).len() > 1 {
            writer.index.names.remove(shortest_form(name_or_id));
            writer.index.write(self.folder())?;
            return Ok(Removal::Unnamed { other_names: writer.index.names_of(&id) });
        }
        Ok(match self.evict(&mut writer, &id)? {
            Some(kept) => Removal::Kept(kept),
            None => Removal::Removed { id: id.hex().to_owned() },
        })
    }

    /// Removes the images that have no name, or with `named_too` every one that it can.
    pub fn prune(&self, named_too: bool) -> Result<Vec<Pruned>> {
        let mut writer = self.writer()?;
        let mut pruned = Vec::new();
        for id in self.ids() {
            let (names, bytes) = (writer.index.names_of(&id), self.bytes_of(&id));
            if named_too || names.is_empty() {
                let kept = self.evict(&mut writer, &id)?;
                pruned.push(Pruned { id: id.hex().to_owned(), names, bytes, kept });
            }
        }
        Ok(pruned)
    }

    /// Removes an image that was only a step on the way to another, unless someone wants it.
    pub fn discard(&self, image: Image) -> Result<()> {
        let mut writer = self.writer()?;
        let id = image.id.clone();
        drop(image);
        if writer.index.names_of(&id).is_empty() {
            self.evict(&mut writer, &id)?;
        }
        Ok(())
    }

    fn evict(&self, writer: &mut Writer, id: &Digest) -> Result<Option<Kept>> {
        let holders = writer.index.holders_of(id);
        if !holders.is_empty() {
            return Ok(Some(Kept::Pinned { holders }));
        }
        let folder = self.folder_of(id);
        let claim = match folder.exists().then(|| self.claim(id)).transpose()? {
            Some(None) => return Ok(Some(Kept::InUse)),
            claim => claim.flatten(),
        };
        // Names go first: a crash in between leaves an image for `prune`, not a dangling name.
        writer.index.names.retain(|_, named| named != id);
        writer.index.write(self.folder())?;
        if claim.is_some() {
            let trash = self.staging(writer)?;
            fs::rename(&folder, trash.path().join("image"))
                .step(format_args!("remove {}", folder.display()))?;
            writer.trash.push(trash);
        }
        Ok(None)
    }
}
