//! SHA-256 digests, and streams that compute one as they go.

use std::fmt::{self, Display};
use std::io::{self, Read, Write};

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

/// Valid by construction, so it is safe in a path or a URL.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(String);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(hex::encode(ring::digest::digest(&SHA256, bytes)))
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        (text.len() == 64 && is_hex(text)).then(|| Self(text.to_owned()))
    }

    pub fn hex(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.strip_prefix("sha256:")
            .and_then(Self::from_hex)
            .ok_or_else(|| format!("{text:.80?} is not `sha256:` and 64 hex digits"))
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

/// In hex.
pub(crate) fn sha256(bytes: &[u8]) -> String {
    Digest::of(bytes).0
}

/// In hex, of all that is left to read.
pub(crate) fn sha256_of(stream: impl Read) -> io::Result<String> {
    const BUFFER_BYTES: usize = 64 << 10;
    let mut hashing = Hashing::new(io::sink());
    io::copy(&mut io::BufReader::with_capacity(BUFFER_BYTES, stream), &mut hashing)?;
    Ok(hashing.digest().0)
}

pub(crate) fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Hashes and counts what is read from, or written to, a stream.
pub struct Hashing<S> {
    stream: S,
    context: Context,
    bytes: u64,
}

impl<S> Hashing<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, context: Context::new(&SHA256), bytes: 0 }
    }

    pub fn bytes_seen(&self) -> u64 {
        self.bytes
    }

    pub fn digest(&self) -> Digest {
        Digest(hex::encode(self.context.clone().finish()))
    }

    fn count(&mut self, bytes: &[u8]) -> usize {
        self.context.update(bytes);
        self.bytes += bytes.len() as u64;
        bytes.len()
    }
}

impl<S: Read> Read for Hashing<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.stream.read(buffer)?;
        Ok(self.count(&buffer[..length]))
    }
}

impl<S: Write> Write for Hashing<S> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        let length = self.stream.write(buffer)?;
        Ok(self.count(&buffer[..length]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
