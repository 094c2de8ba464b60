//! The hashes and Ed25519 signatures that make the log tamper-evident.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use ring::digest::{Context, SHA256};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};

use crate::key_file::KeyFile;
use crate::{Home, StorageError};

pub(super) type Hash = [u8; 32];

/// SHA-256 over fields, encoded so that no two lists of fields give the same bytes.
pub(super) struct Fields(Context);

impl Fields {
    /// `purpose` keeps a hash made for one use from standing in for another.
    pub fn new(purpose: &str) -> Self {
        Self(Context::new(&SHA256)).bytes(purpose)
    }

    pub fn number(mut self, number: i64) -> Self {
        self.0.update(&number.to_be_bytes());
        self
    }

    pub fn bytes(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.push(bytes.as_ref());
        self
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.0.update(&(bytes.len() as i64).to_be_bytes());
        self.0.update(bytes);
    }

    pub fn optional(self, bytes: Option<impl AsRef<[u8]>>) -> Self {
        match bytes {
            Some(bytes) => self.bytes(bytes),
            None => self.number(-1),
        }
    }

    pub fn finish(self) -> Hash {
        let mut hash = Hash::default();
        hash.copy_from_slice(self.0.finish().as_ref());
        hash
    }
}

pub(super) struct Signer(Ed25519KeyPair);

impl Signer {
    pub fn path(home: &Home) -> PathBuf {
        home.state_dir().join("audit.key")
    }

    pub fn read(home: &Home) -> Result<Option<Self>, StorageError> {
        Ok(KeyFile::read(&Self::path(home))?.as_ref().map(Self::from_key))
    }

    pub fn read_or_create(home: &Home) -> Result<Self, StorageError> {
        Ok(Self::from_key(&KeyFile::read_or_create(&Self::path(home))?))
    }

    pub fn sign(&self, hash: &Hash) -> Vec<u8> {
        self.0.sign(hash).as_ref().to_vec()
    }

    pub fn public_key(&self) -> PublicKey {
        let mut key = PublicKey([0; 32]);
        key.0.copy_from_slice(self.0.public_key().as_ref());
        key
    }

    fn from_key(key: &KeyFile) -> Self {
        let pair = Ed25519KeyPair::from_seed_unchecked(key.bytes.as_slice());
        Self(pair.expect("any 32 bytes are a seed"))
    }
}

/// The key that checks a log's signatures, written as 64 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey(pub(super) [u8; 32]);

impl PublicKey {
    pub(super) fn signed(&self, hash: &Hash, signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.0).verify(hash, signature).is_ok()
    }
}

impl FromStr for PublicKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text.trim()).map(Self).map_err(
            |_| "a public key is 64 hexadecimal digits, as `stockade audit key` prints them",
        )
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}

impl serde::Serialize for PublicKey {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
