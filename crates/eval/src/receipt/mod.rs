//! The signed record of one trial: its evidence, its audit chain's head, and a person's review.

mod canonical;
mod review;
#[cfg(test)]
mod tests;
mod verify;

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use stockade_store::audit::{self, Notary, Signature};
use stockade_store::{Home, escape};

use crate::Error;
use crate::files::write_whole;
use crate::trial::Trial;
pub use review::{Annotation, Note, Review, annotate};
pub use verify::{Chains, Checked, Trust, verify};

const FORMAT: &str = "stockade-receipt";
const VERSION: u32 = 1;
const EVIDENCE_PURPOSE: &str = "receipt evidence v1";
const REVIEW_PURPOSE: &str = "receipt review v1";
/// Below a run's folder.
pub const FOLDER: &str = "receipts";

/// A receipt whose signatures hold.
pub struct Receipt {
    pub trial: Trial,
    pub audit_chain: Option<ChainHead>,
    pub review: Review,
}

/// The last link of a sandbox's chain, whose hash covers every event before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChainHead {
    pub sandbox_id: String,
    pub events: i64,
    pub hash: String,
}

/// Writes `ID.json` in `folder`. The trial's chain must be sealed by now.
pub fn store(home: &Home, folder: &Path, trial: &Trial) -> Result<(), Error> {
    let head = match trial.sandbox.as_ref().map(|link| chain_head(home, &link.id)).transpose() {
        // A trial that failed may have left its chain open. It has no score to vouch for.
        Err(_) if trial.error.is_some() => None,
        head => head?,
    };
    let notary = Notary::open(home).map_err(Error::failed)?;
    let path = folder.join(format!("{}.json", trial.id));
    Document::sign(&notary, trial, head)?.write(&path)
}

/// The trial in a receipt that this home signed.
pub fn load(home: &Home, path: &Path) -> Result<Trial, Error> {
    Ok(open(path, &Trust::new(home, Vec::new())?)?.trial)
}

pub fn open(path: &Path, trust: &Trust) -> Result<Receipt, Error> {
    let receipt = Document::read(path).and_then(|document| document.check(trust));
    receipt.map_err(|problem| Error::failed(about(path, &problem)))
}

/// The receipts at `path`: a receipt, a folder of them, or a run's folder.
pub fn find(path: &Path) -> Result<Vec<PathBuf>, Error> {
    if path.is_file() {
        return Ok(vec![path.to_owned()]);
    }
    let inner = path.join(FOLDER);
    let folder = if inner.is_dir() { &inner } else { path };
    let listing = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>());
    let remedy = "name a receipt, or the --out folder of `stockade eval run`";
    let mut files =
        listing.map_err(|error| Error::input(about(path, &format!("{error}; {remedy}"))))?;
    files.retain(|file| file.extension().is_some_and(|ending| ending == "json") && file.is_file());
    files.sort();
    if files.is_empty() {
        return Err(Error::input(about(path, &format!("it holds no receipts; {remedy}"))));
    }
    Ok(files)
}

/// A receipt as stored. The evidence stays as text, so that annotating cannot respell it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    format: String,
    version: u32,
    evidence: Box<RawValue>,
    audit_chain: Option<ChainHead>,
    signature: Signature,
    review: Review,
    review_signature: Signature,
}

/// The part that every version keeps.
#[derive(Deserialize)]
struct Format {
    format: String,
    version: u32,
}

impl Document {
    fn sign(notary: &Notary, trial: &Trial, audit_chain: Option<ChainHead>) -> Result<Self, Error> {
        let text =
            serde_json::to_string_pretty(trial).map_err(Error::failed)?.replace('\n', "\n  ");
        let evidence = RawValue::from_string(text).map_err(Error::failed)?;
        let signed = signed_form(&(&evidence, &audit_chain)).map_err(Error::failed)?;
        let signature = notary.sign(EVIDENCE_PURPOSE, &signed);
        // Signed while empty too, so that a review cannot simply be cut out.
        let review = Review::default();
        let review_signature = review.sign(notary, &signature)?;
        let format = FORMAT.to_owned();
        Ok(Self {
            format,
            version: VERSION,
            evidence,
            audit_chain,
            signature,
            review,
            review_signature,
        })
    }

    fn read(path: &Path) -> Result<Self, String> {
        let text = fs::read_to_string(path).map_err(|error| format!("cannot read it: {error}"))?;
        let text = text.trim_start_matches('\u{feff}');
        match serde_json::from_str(text) {
            Ok(Format { format, version }) if format == FORMAT => refuse_newer(version)?,
            Ok(_) => return Err("it is not a receipt".to_owned()),
            Err(error) => return Err(format!("it is not a receipt: {error}")),
        }
        serde_json::from_str(text).map_err(|error| format!("it was altered: {error}"))
    }

    fn write(&self, path: &Path) -> Result<(), Error> {
        let text = serde_json::to_string_pretty(self).map_err(Error::failed)?;
        write_whole(path, (text + "\n").as_bytes())
    }
}

fn refuse_newer(version: u32) -> Result<(), String> {
    match version {
        VERSION => Ok(()),
        0 => Err("it was altered: no receipt has version 0".to_owned()),
        _ => Err(format!(
            "it is a receipt of version {version}, and this Stockade reads up to {VERSION}; \
             upgrade Stockade"
        )),
    }
}

fn chain_head(home: &Home, sandbox_id: &str) -> Result<ChainHead, Error> {
    let report = audit::verify(home, Some(sandbox_id), None).map_err(Error::failed)?;
    verify::head_in(&report, sandbox_id).map_err(Error::failed)
}

fn signed_form(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    canonical::spell(&to_raw_value(value)?)
}

fn about(path: &Path, problem: &str) -> String {
    escape(&format!("{}: {problem}", path.display()))
}
