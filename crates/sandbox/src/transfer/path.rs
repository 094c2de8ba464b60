//! A path inside a copied tree, which by construction cannot name anything above it.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Leaves room below the kernel's limit of 4096 for a prefix.
pub(super) const MAX_PATH_BYTES: usize = 4000;
const MAX_NAME_BYTES: usize = 255;
/// Deeper than any project, and shallow enough for tools that recurse.
const MAX_DEPTH: usize = 128;

/// Empty for the top of the tree. A folder sorts before all that it holds.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Bytes", into = "Bytes")]
pub(super) struct TreePath(Vec<u8>);

impl TreePath {
    pub fn parse(bytes: Vec<u8>) -> io::Result<Self> {
        let names = || bytes.split(|byte| *byte == b'/');
        let is_name =
            |name: &[u8]| !matches!(name, b"" | b"." | b"..") && name.len() <= MAX_NAME_BYTES;
        let problem = if bytes.len() > MAX_PATH_BYTES || names().count() > MAX_DEPTH {
            "a path is too long or too deep"
        } else if bytes.contains(&0) || !(bytes.is_empty() || names().all(is_name)) {
            "a path is not a plain relative one"
        } else {
            return Ok(Self(bytes));
        };
        Err(io::Error::new(io::ErrorKind::InvalidData, problem))
    }

    pub fn of(path: &Path) -> io::Result<Self> {
        Self::parse(path.as_os_str().as_bytes().to_vec())
    }

    pub fn join(&self, name: &[u8]) -> io::Result<Self> {
        Self::parse(if self.is_top() { name.to_vec() } else { [&self.0, name].join(&b'/') })
    }

    pub fn is_top(&self) -> bool {
        self.0.is_empty()
    }

    pub fn parent(&self) -> Option<Self> {
        self.as_path().parent().map(|parent| Self(parent.as_os_str().as_bytes().to_vec()))
    }

    /// The folders that hold it, nearest first.
    pub fn parents(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(self.parent(), Self::parent)
    }

    /// Whether this is `other` or lies below it. Case is ignored, as some file systems ignore it.
    pub fn may_be_within(&self, other: &Self) -> bool {
        let Some((start, rest)) = self.0.split_at_checked(other.0.len()) else { return false };
        other.is_top() || start.eq_ignore_ascii_case(&other.0) && matches!(rest, [] | [b'/', ..])
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

/// Any bytes, stored as a string with one character for each, since names need not be UTF-8.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Bytes(pub Vec<u8>);

impl Bytes {
    pub fn of(path: &Path) -> Self {
        Self(path.as_os_str().as_bytes().to_vec())
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

impl From<Bytes> for String {
    fn from(bytes: Bytes) -> Self {
        bytes.0.into_iter().map(char::from).collect()
    }
}

impl TryFrom<String> for Bytes {
    type Error = std::char::TryFromCharError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.chars().map(u8::try_from).collect::<Result<_, _>>().map(Self)
    }
}

impl From<TreePath> for Bytes {
    fn from(path: TreePath) -> Self {
        Self(path.0)
    }
}

impl TryFrom<Bytes> for TreePath {
    type Error = io::Error;

    fn try_from(bytes: Bytes) -> io::Result<Self> {
        Self::parse(bytes.0)
    }
}
