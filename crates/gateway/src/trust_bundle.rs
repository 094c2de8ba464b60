//! The certificates that a guest trusts: the host's roots, any extra ones, and the sandbox's CA.

mod keystore;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::memmem::Finder;

use keystore::Keystore;

/// Where distributions keep the PEM bundle, in the order tried. Several are links to one another.
pub const SYSTEM_BUNDLE_PATHS: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt", // Debian, Alpine, Arch
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", // Fedora
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem", // SUSE
    "/var/lib/ca-certificates/ca-bundle.pem",
    "/etc/ca-certificates/extracted/tls-ca-bundle.pem", // Arch
    "/etc/ssl/cert.pem",                                // Alpine
];

/// Where distributions keep the keystore that their JVMs trust.
pub const JAVA_KEYSTORE_PATHS: &[&str] = &[
    "/etc/ssl/certs/java/cacerts",              // Debian, Alpine, Arch
    "/etc/pki/ca-trust/extracted/java/cacerts", // Fedora
    "/etc/pki/java/cacerts",
    "/var/lib/ca-certificates/java-cacerts",           // SUSE
    "/etc/ca-certificates/extracted/java-cacerts.jks", // Arch
];

/// Real bundles are under 1 MiB; a larger file is passed over.
const MAX_BUNDLE_BYTES: u64 = 16 * 1024 * 1024;

/// Room for a few more certificates, so that adding them does not move the bundle.
const SPARE_BYTES: usize = 16 * 1024;

const BEGIN: &[u8] = b"-----BEGIN CERTIFICATE-----";
const END: &[u8] = b"-----END CERTIFICATE-----";
const PEM_LINE_BYTES: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TrustBundleError {
    #[error("the extra roots hold no certificate; give PEM files with BEGIN CERTIFICATE blocks")]
    NoExtraCertificate,
    #[error("certificate {0} of the extra roots is damaged; export it again as PEM")]
    BadExtraCertificate(usize),
    #[error("the sandbox's CA certificate is malformed; this is a bug in Stockade")]
    BadAuthority,
}

/// The same certificates in two formats.
pub struct TrustBundle {
    /// Certificate blocks only: keys and comments in the sources never reach the guest.
    pub pem: Vec<u8>,
    /// PKCS #12 that a JVM opens with any password or none.
    pub java_keystore: Vec<u8>,
}

/// What Stockade adds to the host's roots, as DER: any extra ones, and then the sandbox's CA.
pub struct AddedRoots(Vec<Vec<u8>>);

impl AddedRoots {
    pub fn new(ca_der: &[u8], extra_pem: &[u8]) -> Result<Self, TrustBundleError> {
        let (mut reader, mut roots) = (PemReader::new(), Vec::new());
        while let Some(block) = reader.next_block(extra_pem) {
            let damaged = TrustBundleError::BadExtraCertificate(roots.len() + 1);
            roots.push(reader.decode(&extra_pem[block]).ok_or(damaged)?.to_vec());
        }
        if roots.is_empty() && !extra_pem.trim_ascii().is_empty() {
            return Err(TrustBundleError::NoExtraCertificate);
        }
        if !is_der_sequence(ca_der) {
            return Err(TrustBundleError::BadAuthority);
        }
        roots.push(ca_der.to_vec());
        Ok(Self(roots))
    }

    pub fn pem(&self) -> Vec<u8> {
        let mut pem = Vec::new();
        for text in self.0.iter().map(|der| STANDARD.encode(der)) {
            let lines = text.as_bytes().chunks(PEM_LINE_BYTES);
            for line in [BEGIN].into_iter().chain(lines).chain([END]) {
                pem.extend_from_slice(line);
                pem.push(b'\n');
            }
        }
        pem
    }
}

impl TrustBundle {
    /// The host's roots come from the first readable file with a certificate in it among
    /// `$SSL_CERT_FILE` and [`SYSTEM_BUNDLE_PATHS`]. A host with none contributes none.
    pub fn new(added: &AddedRoots) -> Self {
        let chosen = std::env::var_os("SSL_CERT_FILE").map(PathBuf::from);
        let candidates =
            chosen.as_deref().into_iter().chain(SYSTEM_BUNDLE_PATHS.iter().map(Path::new));
        Self::from_candidates(candidates, added)
    }

    fn from_candidates<'a>(candidates: impl Iterator<Item = &'a Path>, added: &AddedRoots) -> Self {
        let Builder { mut pem, mut keystore } = candidates
            .filter_map(read_bundle)
            .map(Builder::from_host_bundle)
            .find(|builder| !builder.pem.is_empty())
            .unwrap_or_else(|| Builder::from_host_bundle(Vec::new()));
        pem.extend(added.pem());
        added.0.iter().for_each(|der| keystore.add(der));
        Self { pem, java_keystore: keystore.finish() }
    }
}

struct Builder {
    pem: Vec<u8>,
    keystore: Keystore,
}

impl Builder {
    /// Keeps the sound certificates. It works in place because, on the start-up path, touching
    /// fresh pages costs more than the parsing does.
    fn from_host_bundle(mut pem: Vec<u8>) -> Self {
        let mut keystore = Keystore::with_capacity(pem.len() + SPARE_BYTES);
        // Each block then has a byte after it, to become its line break.
        pem.push(b'\n');
        let mut reader = PemReader::new();
        let mut kept = 0;
        while let Some(block) = reader.next_block(&pem) {
            let Some(der) = reader.decode(&pem[block.clone()]) else { continue };
            keystore.add(der);
            if !pem[block.end].is_ascii_whitespace() {
                // Files were joined with no line break between them.
                pem.insert(block.end, b'\n');
            }
            pem.copy_within(block.clone(), kept);
            kept += block.len() + 1;
            pem[kept - 1] = b'\n';
        }
        pem.truncate(kept);
        Self { pem, keystore }
    }
}

/// Finds and decodes certificate blocks. The PEM reader in rustls decodes in constant time, for
/// the sake of keys, and does not say where a block lies.
struct PemReader {
    begin: Finder<'static>,
    position: usize,
    base64: Vec<u8>,
    der: Vec<u8>,
}

impl PemReader {
    fn new() -> Self {
        Self { begin: Finder::new(BEGIN), position: 0, base64: Vec::new(), der: Vec::new() }
    }

    /// From the next BEGIN line to its END line, or to where it is cut short.
    fn next_block(&mut self, pem: &[u8]) -> Option<Range<usize>> {
        let start = self.position + self.begin.find(&pem[self.position..])?;
        let body = start + BEGIN.len();
        let dashes = memchr::memchr(b'-', &pem[body..]).map_or(pem.len(), |found| body + found);
        self.position = dashes + if pem[dashes..].starts_with(END) { END.len() } else { 0 };
        Some(start..self.position)
    }

    fn decode(&mut self, block: &[u8]) -> Option<&[u8]> {
        let body = block.strip_prefix(BEGIN)?.strip_suffix(END)?;
        self.base64.clear();
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', body).chain([body.len()]) {
            self.base64.extend_from_slice(body[start..end].trim_ascii());
            start = end;
        }
        self.der.clear();
        STANDARD.decode_vec(&self.base64, &mut self.der).ok()?;
        is_der_sequence(&self.der).then_some(&self.der)
    }
}

fn read_bundle(path: &Path) -> Option<Vec<u8>> {
    // Checked before opening, which would block on a pipe.
    let metadata = fs::metadata(path).ok()?;
    if !metadata.is_file() || metadata.len() > MAX_BUNDLE_BYTES {
        return None;
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize + SPARE_BYTES);
    File::open(path).ok()?.take(MAX_BUNDLE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// Catches a certificate that lost or gained lines, which would make a JVM refuse the whole store.
fn is_der_sequence(der: &[u8]) -> bool {
    match der {
        [0x30, 0x81, length, content @ ..] => content.len() == usize::from(*length),
        [0x30, 0x82, high, low, content @ ..] => {
            content.len() == usize::from(u16::from_be_bytes([*high, *low]))
        }
        _ => false,
    }
}
