//! Signs documents that live outside the log, such as receipts, with the log's key.

use serde::{Deserialize, Serialize};

use super::log::Log;
use super::signing::{Fields, Hash, Signer};
use super::{AuditError, PublicKey};
use crate::Home;

pub struct Notary(Signer);

impl Notary {
    /// Makes the key if this home has none yet.
    pub fn open(home: &Home) -> Result<Self, AuditError> {
        let known = Log::open(home)?.map(|log| log.signer()).transpose()?.flatten();
        Ok(Self(known.map_or_else(|| Signer::read_or_create(home), Ok)?))
    }

    pub fn sign(&self, purpose: &str, content: &[u8]) -> Signature {
        let ed25519 = self.0.sign(&statement(purpose, content));
        Signature { public_key: self.0.public_key().0, ed25519 }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    #[serde(with = "hex")]
    public_key: [u8; 32],
    #[serde(with = "hex")]
    ed25519: Vec<u8>,
}

impl Signature {
    /// The key that signed `content`, if it is unchanged. The caller must still trust that key:
    /// anyone can make a document that agrees with itself.
    pub fn signer_of(&self, purpose: &str, content: &[u8]) -> Option<PublicKey> {
        let key = PublicKey(self.public_key);
        key.signed(&statement(purpose, content), &self.ed25519).then_some(key)
    }
}

/// The outer purpose keeps a document's signature from standing in for a checkpoint's.
fn statement(purpose: &str, content: &[u8]) -> Hash {
    Fields::new("stockade document v1").bytes(purpose).bytes(content).finish()
}
