//! Checks receipts: their signatures, and that the audit log still holds the chains they name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;
use stockade_store::audit::{self, PublicKey, Report};
use stockade_store::{AuditError, Home, SandboxState};

use super::{ChainHead, Document, EVIDENCE_PURPOSE, REVIEW_PURPOSE, Receipt};
use super::{FOLDER, find, signed_form};
use crate::Error;
use crate::report::{SUMMARY_FILE, read_summary};

/// Whose signatures count. The key that a receipt names is never enough.
pub struct Trust {
    own: Option<PublicKey>,
    given: Vec<PublicKey>,
}

impl Trust {
    /// Evidence must be signed by one of `given`, or by this home if there are none. A review may
    /// always be this home's.
    pub fn new(home: &Home, given: Vec<PublicKey>) -> Result<Self, Error> {
        Ok(Self { own: audit::public_key(home).map_err(Error::failed)?, given })
    }

    fn accepts_evidence(&self, key: PublicKey) -> bool {
        if self.given.is_empty() { self.own == Some(key) } else { self.given.contains(&key) }
    }

    fn accepts_review(&self, key: PublicKey) -> bool {
        self.own == Some(key) || self.given.contains(&key)
    }
}

/// Where to look for each receipt's chain.
pub enum Chains {
    ThisLog,
    /// A file from `audit export`.
    Export(PathBuf),
    Unchecked,
}

#[derive(Debug, Serialize)]
pub struct Checked {
    pub path: String,
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

/// Checks the receipts at `paths`, which [`find`] reads.
pub fn verify(
    home: &Home,
    paths: &[PathBuf],
    trust: &Trust,
    chains: &Chains,
) -> Result<Vec<Checked>, Error> {
    let export = match chains {
        Chains::Export(file) => Some(read_export(home, file, trust)?),
        _ => None,
    };
    let check = |file: &Path, id: Option<&String>| -> Result<(), String> {
        let receipt = Document::read(file)?.check(trust)?;
        if id.is_some_and(|id| *id != receipt.trial.id) {
            return Err(format!("it was replaced by the receipt of {}", receipt.trial.id));
        }
        let Some(signed) = receipt.audit_chain else { return Ok(()) };
        let found = match (&export, chains) {
            (Some(report), _) => head_in(report, &signed.sandbox_id)?,
            (None, Chains::Unchecked) => return Ok(()),
            (None, _) => match audit::verify(home, Some(&signed.sandbox_id), None) {
                Err(AuditError::UnknownSandbox(_)) => return Err(absent(&signed.sandbox_id)),
                report => head_in(&report.map_err(|error| error.to_string())?, &signed.sandbox_id)?,
            },
        };
        match found == signed {
            true => Ok(()),
            false => Err("its audit chain is not the one that was signed".to_owned()),
        }
    };
    let mut checked = Vec::new();
    for path in paths {
        let mut files: BTreeMap<_, _> = find(path)?.into_iter().map(|file| (file, None)).collect();
        // A run's folder must also hold each receipt that its summary counts.
        if path.join(SUMMARY_FILE).exists() {
            let counted = read_summary(path)?.receipts.into_iter();
            files
                .extend(counted.map(|id| (path.join(FOLDER).join(format!("{id}.json")), Some(id))));
        }
        for (file, id) in files {
            let problem = check(&file, id.as_ref()).err();
            checked.push(Checked {
                path: file.display().to_string(),
                ok: problem.is_none(),
                problem,
            });
        }
    }
    Ok(checked)
}

impl Document {
    pub(super) fn check(&self, trust: &Trust) -> Result<Receipt, String> {
        let altered = |error: serde_json::Error| format!("it was altered: {error}");
        let evidence = signed_form(&(&self.evidence, &self.audit_chain)).map_err(altered)?;
        match self.signature.signer_of(EVIDENCE_PURPOSE, &evidence) {
            None => return Err("its evidence was changed after it was signed".to_owned()),
            Some(key) if !trust.accepts_evidence(key) => return Err(untrusted("it", key)),
            Some(_) => {}
        }
        let review = self.review.signed_form(&self.signature).map_err(altered)?;
        match self.review_signature.signer_of(REVIEW_PURPOSE, &review) {
            None => return Err("its review was changed after it was signed".to_owned()),
            Some(key) if !trust.accepts_review(key) => return Err(untrusted("its review", key)),
            Some(_) => {}
        }
        Ok(Receipt {
            trial: serde_json::from_str(self.evidence.get()).map_err(altered)?,
            audit_chain: self.audit_chain.clone(),
            review: self.review.clone(),
        })
    }
}

pub(super) fn head_in(report: &Report, sandbox_id: &str) -> Result<ChainHead, String> {
    let mut findings = report.findings.iter();
    if let Some(finding) = findings.find(|found| found.sandbox_id.as_deref() == Some(sandbox_id)) {
        return Err(format!("its audit chain is damaged: {}", finding.message));
    }
    match report.sandboxes.iter().find(|chain| chain.id == sandbox_id) {
        None => Err(absent(sandbox_id)),
        Some(chain) if chain.state == SandboxState::Running => {
            Err(format!("the audit chain of sandbox {sandbox_id} is not sealed"))
        }
        Some(chain) => Ok(ChainHead {
            sandbox_id: chain.id.clone(),
            events: chain.events,
            hash: hex::encode(chain.head),
        }),
    }
}

fn read_export(home: &Home, file: &Path, trust: &Trust) -> Result<Report, Error> {
    let report = match audit::verify_export(home, file, None) {
        Err(AuditError::UnknownKey(key)) if trust.accepts_evidence(key) => {
            audit::verify_export(home, file, Some(key))
        }
        report => report,
    };
    let report = report.map_err(|error| Error::input(error.to_string()))?;
    match report.findings.iter().find(|finding| finding.sandbox_id.is_none()) {
        Some(finding) => Err(Error::failed(super::about(file, &finding.message))),
        None => Ok(report),
    }
}

fn absent(sandbox_id: &str) -> String {
    format!(
        "the audit log has no sandbox {sandbox_id}: it was pruned, removed or run elsewhere; pass \
         --audit with a file from `stockade audit export`, or --signatures-only"
    )
}

fn untrusted(what: &str, key: PublicKey) -> String {
    format!(
        "{what} was signed by the untrusted key {key}; get the key with `stockade audit key` \
         where that was done, and pass it with --key"
    )
}
