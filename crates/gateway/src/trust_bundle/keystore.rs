//! Writes a Java trust store: PKCS #12 (RFC 7292) with no encryption and no MAC.
//!
//! With no MAC there is no password to get wrong, and no hash of every root to compute at start-up.

const INTEGER: u8 = 0x02;
const OCTET_STRING: u8 = 0x04;
const OBJECT_ID: u8 = 0x06;
const BMP_STRING: u8 = 0x1e;
const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;
const EXPLICIT_0: u8 = 0xa0;

const PFX_VERSION: u8 = 3;

/// 1.2.840.113549.1.7.1
const DATA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01";
/// 1.2.840.113549.1.12.10.1.3
const CERT_BAG: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x03";
/// 1.2.840.113549.1.9.22.1
const X509_CERTIFICATE: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01";
/// 1.2.840.113549.1.9.20
const FRIENDLY_NAME: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x14";
/// 2.16.840.1.113894.746875.1.1. A JVM ignores a certificate that lacks this attribute.
const TRUSTED_KEY_USAGE: &[u8] = b"\x60\x86\x48\x01\x86\xf9\x66\xad\xca\x7b\x01\x01";
/// 2.5.29.37.0
const ANY_USAGE: &[u8] = b"\x55\x1d\x25\x00";

pub(super) struct Keystore {
    bags: Der,
    count: usize,
}

impl Keystore {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bags: Der(Vec::with_capacity(bytes)), count: 0 }
    }

    pub fn add(&mut self, certificate: &[u8]) {
        self.count += 1;
        let alias = format!("stockade-{:04}", self.count);
        let alias: Vec<u8> = alias.encode_utf16().flat_map(u16::to_be_bytes).collect();
        self.bags.nest(SEQUENCE, |bag| {
            bag.put(OBJECT_ID, CERT_BAG);
            bag.nest(EXPLICIT_0, |value| {
                value.typed(X509_CERTIFICATE, EXPLICIT_0, OCTET_STRING, certificate);
            });
            bag.nest(SET, |attributes| {
                attributes.typed(TRUSTED_KEY_USAGE, SET, OBJECT_ID, ANY_USAGE);
                attributes.typed(FRIENDLY_NAME, SET, BMP_STRING, &alias);
            });
        });
    }

    /// Wraps the bags from the inside out, which needs no second buffer.
    pub fn finish(self) -> Vec<u8> {
        let mut der = self.bags;
        // First the list of bags, then the list of such lists, each as "data" content.
        for _ in 0..2 {
            for tag in [SEQUENCE, OCTET_STRING, EXPLICIT_0] {
                der.wrap_from(0, tag);
            }
            der.prepend(OBJECT_ID, DATA);
            der.wrap_from(0, SEQUENCE);
        }
        der.prepend(INTEGER, &[PFX_VERSION]);
        der.wrap_from(0, SEQUENCE);
        der.0
    }
}

struct Der(Vec<u8>);

impl Der {
    fn put(&mut self, tag: u8, content: &[u8]) {
        self.nest(tag, |der| der.0.extend_from_slice(content));
    }

    /// `SEQUENCE { id, holder { tag content } }`
    fn typed(&mut self, id: &[u8], holder: u8, tag: u8, content: &[u8]) {
        self.nest(SEQUENCE, |der| {
            der.put(OBJECT_ID, id);
            der.nest(holder, |der| der.put(tag, content));
        });
    }

    fn nest(&mut self, tag: u8, write: impl FnOnce(&mut Self)) {
        let start = self.0.len();
        write(self);
        self.wrap_from(start, tag);
    }

    fn prepend(&mut self, tag: u8, content: &[u8]) {
        let mut element = Self(Vec::new());
        element.put(tag, content);
        self.0.splice(..0, element.0);
    }

    /// Makes everything from `start` on the content of one element.
    fn wrap_from(&mut self, start: usize, tag: u8) {
        let length = self.0.len() - start;
        let digits = length.to_be_bytes();
        let (first, rest) = if length < 0x80 {
            (length as u8, &[][..])
        } else {
            let significant = &digits[length.leading_zeros() as usize / 8..];
            (0x80 | significant.len() as u8, significant)
        };
        self.0.splice(start..start, [tag, first].into_iter().chain(rest.iter().copied()));
    }
}
