//! What people add to a receipt. It is signed apart from the evidence, which never changes.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockade_store::Home;
use stockade_store::audit::{Notary, Signature};

use super::{Document, REVIEW_PURPOSE, Trust, about, signed_form};
use crate::Error;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Review {
    pub adjudicator_notes: Vec<Note>,
    pub remediation_decision: Option<Note>,
    /// Those that it replaced, oldest first.
    pub earlier_decisions: Vec<Note>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Note {
    /// RFC 3339.
    pub time: String,
    pub by: String,
    pub text: String,
}

pub struct Annotation {
    pub by: String,
    pub note: Option<String>,
    pub decision: Option<String>,
}

impl Review {
    /// Covers the evidence's signature, so a review cannot be moved to another receipt.
    pub(super) fn signed_form(&self, evidence: &Signature) -> serde_json::Result<Vec<u8>> {
        signed_form(&(self, evidence))
    }

    pub(super) fn sign(&self, notary: &Notary, evidence: &Signature) -> Result<Signature, Error> {
        Ok(notary.sign(REVIEW_PURPOSE, &self.signed_form(evidence).map_err(Error::failed)?))
    }

    fn add(&mut self, Annotation { by, note, decision }: Annotation) {
        let time = format!("{:.0}", Timestamp::now());
        let dated = |text| Note { time: time.clone(), by: by.clone(), text };
        self.adjudicator_notes.extend(note.map(dated));
        if let Some(decision) = decision {
            self.earlier_decisions.extend(self.remediation_decision.replace(dated(decision)));
        }
    }
}

/// Adds to the review of the receipt at `path`, which must verify, and signs it as this home.
pub fn annotate(
    home: &Home,
    path: &Path,
    trust: &Trust,
    annotation: Annotation,
) -> Result<(), Error> {
    let unreadable = |error| Error::input(about(path, &format!("cannot read it: {error}")));
    let path = &path.canonicalize().map_err(unreadable)?;
    let _turn = lock(path).map_err(Error::file(path))?;

    let mut document =
        Document::read(path).map_err(|problem| Error::input(about(path, &problem)))?;
    document.check(trust).map_err(|problem| Error::failed(about(path, &problem)))?;
    document.review.add(annotation);
    let notary = Notary::open(home).map_err(Error::failed)?;
    document.review_signature = document.review.sign(&notary, &document.signature)?;
    document.write(path)
}

/// So that two notes at once are both kept. Whoever held the lock may have replaced the file.
fn lock(path: &Path) -> io::Result<File> {
    loop {
        let file = File::open(path)?;
        file.lock()?;
        if file.metadata()?.ino() == path.metadata()?.ino() {
            return Ok(file);
        }
    }
}
