//! ChaCha20-Poly1305 over one entry, with its name as associated data.

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce, UnboundKey};
use ring::{hkdf, hmac};
use zeroize::Zeroizing;

use super::{SecretValue, VaultError};
use crate::files;

pub(super) const ID_BYTES: usize = ring::digest::SHA256_OUTPUT_LEN;

pub(super) struct Cipher {
    key: LessSafeKey,
    id: hmac::Tag,
}

impl Cipher {
    pub fn derive(key_text: &[u8]) -> Self {
        let root = hkdf::Salt::new(hkdf::HKDF_SHA256, b"stockade vault v1").extract(key_text);
        let fits = "one hash block is within HKDF's limit";
        let key = UnboundKey::from(root.expand(&[b"entries"], &CHACHA20_POLY1305).expect(fits));
        let naming = hmac::Key::from(root.expand(&[b"key id"], hmac::HMAC_SHA256).expect(fits));
        Self { key: LessSafeKey::new(key), id: hmac::sign(&naming, b"") }
    }

    /// Stored beside each entry, to tell a wrong key from a damaged entry.
    pub fn id(&self) -> &[u8] {
        self.id.as_ref()
    }

    pub fn seal(&self, name: &str, value: &SecretValue) -> Result<Vec<u8>, VaultError> {
        let nonce = files::random::<NONCE_LEN>()?;
        // Sized up front: growing would leave a copy of the value in freed memory.
        let mut body = Zeroizing::new(Vec::with_capacity(value.expose().len() + MAX_TAG_LEN));
        body.extend_from_slice(value.expose());
        self.key
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(name),
                &mut *body,
            )
            .map_err(|_| VaultError::ValueTooLarge)?;
        Ok([&nonce, body.as_slice()].concat())
    }

    /// `None` if the entry was altered, or belongs to another name.
    pub fn open(&self, name: &str, sealed: &[u8]) -> Option<SecretValue> {
        let (nonce, body) = sealed.split_first_chunk()?;
        let mut body = Zeroizing::new(body.to_vec());
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let value = self.key.open_in_place(nonce, Aad::from(name), &mut body).ok()?;
        Some(SecretValue::new(&*value))
    }
}
