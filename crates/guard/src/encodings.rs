//! What a secret value looks like once encoded, for the searches that look for it.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use zeroize::Zeroizing;

/// Each is allocated at its final size, because growing would leave a copy behind.
pub(crate) type SecretBytes = Zeroizing<Vec<u8>>;

/// In lower case.
pub(crate) fn hex(value: &[u8]) -> SecretBytes {
    let mut digits = Zeroizing::new(vec![0; value.len() * 2]);
    hex::encode_to_slice(value, &mut digits).expect("there are two digits for each byte");
    digits
}

/// In both alphabets, at each alignment.
pub(crate) fn base64(value: &[u8]) -> impl Iterator<Item = SecretBytes> {
    [&STANDARD_NO_PAD, &URL_SAFE_NO_PAD].into_iter().flat_map(move |engine| {
        (0..3).map(move |alignment| aligned(value, alignment, 6, |bytes| engine.encode(bytes)))
    })
}

/// In upper case, at each alignment.
pub(crate) fn base32(value: &[u8]) -> impl Iterator<Item = SecretBytes> {
    let encode = |bytes: &[u8]| data_encoding::BASE32_NOPAD.encode(bytes);
    (0..5).map(move |alignment| aligned(value, alignment, 5, encode))
}

/// In both byte orders, if `value` is text. There is no NUL at either end, so that binary data
/// ending in NUL is not held back.
pub(crate) fn utf16(value: &[u8]) -> impl Iterator<Item = SecretBytes> {
    str::from_utf8(value).into_iter().flat_map(|text| {
        [u16::to_le_bytes, u16::to_be_bytes].map(|order| {
            let mut bytes = Zeroizing::new(Vec::with_capacity(text.len() * 2));
            bytes.extend(text.encode_utf16().flat_map(order).skip_while(|&byte| byte == 0));
            bytes.pop_if(|byte| *byte == 0);
            bytes
        })
    })
}

/// The characters, of `bits` each, that depend on `value` alone when it starts `alignment` bytes
/// into a group.
fn aligned(
    value: &[u8],
    alignment: usize,
    bits: usize,
    encode: impl Fn(&[u8]) -> String,
) -> SecretBytes {
    let mut shifted = Zeroizing::new(vec![0; alignment + value.len()]);
    shifted[alignment..].copy_from_slice(value);
    let encoded = Zeroizing::new(encode(&shifted));
    let own = (alignment * 8).div_ceil(bits)..shifted.len() * 8 / bits;
    Zeroizing::new(encoded.as_bytes()[own].to_vec())
}
