//! The pass that sees every byte. It finds the few places that are worth a closer look.
//!
//! Vector instructions turn a window of 64 bytes into one bit mask for each class of byte. An
//! anchor is then a few shifts of those masks: `mask << 1` is the byte before, `mask >> 1` the next.

use wide::{CmpEq, CmpGt, i8x16};

const WINDOW: usize = 64;
/// Windows overlap, so that an anchor can see this far back and ahead.
const BEHIND: usize = 6;
const AHEAD: usize = 10;
const STRIDE: usize = WINDOW - BEHIND - AHEAD;
const OWN: u64 = ((1 << STRIDE) - 1) << BEHIND;

/// The shortest provider key, an AWS access key id.
const MIN_TOKEN_BYTES: usize = 20;
/// As in `1.2.3.4` and `fe80::1`.
const MIN_NUMBER_BYTES: usize = 7;
const MAX_HOUSE_DIGITS: usize = 5;

#[derive(Clone, Copy)]
pub enum Anchor {
    /// The start of a long run of the bytes that keys are made of.
    Token,
    AtSign,
    /// A percent sign and two digits, which may be the `%40` of a URL.
    EncodedAtSign,
    /// The first digit of a long number, which may be written in groups.
    Number,
    /// Two letters and two digits that start a word.
    Iban,
    /// A group of hex digits before a colon.
    Ipv6,
    /// The first digit of a number that has a word just before or after it.
    HouseNumber,
}

/// The same class as the mask in [`find`].
pub const fn is_token(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || matches!(byte, b'-'..=b'9' | b'_' | b'+' | b'~')
}

/// Visits the anchors of each kind in the order of the text.
pub fn find(text: &[u8], personal: bool, mut visit: impl FnMut(Anchor, usize)) {
    // A token is longer than a window sees ahead, so the bits of earlier windows are kept below.
    let mut tokens = 0u128;
    for base in (0..text.len()).step_by(STRIDE) {
        let window = Window::at(text, base);
        let token = window.mask(|bytes| {
            bytes.folded().within(b'a', b'z')
                | bytes.within(b'-', b'9')
                | bytes.is(b'_')
                | bytes.is(b'+')
                | bytes.is(b'~')
        });
        tokens = tokens >> STRIDE | u128::from((token & OWN) >> BEHIND) << MIN_TOKEN_BYTES;
        let long_tokens = (runs(tokens >> 1, MIN_TOKEN_BYTES) & !tokens) as u64;

        let mut emit = |anchor, mut bits: u64, behind: usize| {
            while bits != 0 {
                visit(anchor, base + bits.trailing_zeros() as usize - behind);
                bits &= bits - 1;
            }
        };
        emit(Anchor::Token, long_tokens, MIN_TOKEN_BYTES - 1);
        emit(Anchor::AtSign, window.mask(|bytes| bytes.is(b'@')) & OWN, BEHIND);
        let digit = window.mask(|bytes| bytes.within(b'0', b'9'));
        if personal && digit != 0 {
            let anchors = around_digits(window, digit);
            if anchors.iter().fold(0, |any, (_, bits)| any | bits) & OWN != 0 {
                anchors.into_iter().for_each(|(anchor, bits)| emit(anchor, bits & OWN, BEHIND));
            }
        }
    }
}

#[inline(always)]
fn around_digits(window: Window, digit: u64) -> [(Anchor, u64); 5] {
    let letter = window.mask(|bytes| bytes.folded().within(b'a', b'z'));
    let hex = digit | window.mask(|bytes| bytes.folded().within(b'a', b'f'));
    let (space, colon) = (window.mask(|bytes| bytes.is(b' ')), window.mask(|bytes| bytes.is(b':')));
    let joiner = space | window.mask(|bytes| bytes.within(b'(', b')') | bytes.within(b'-', b'/'));
    // A word starts here, or would but for an escape such as `\n`.
    let free = !((letter | digit) << 1) | window.mask(|bytes| bytes.is(b'\\')) << 2;
    let (first_digit, two_letters) = (digit & !(digit << 1), letter & letter >> 1);

    let number = digit | (joiner & (digit << 1 | digit >> 1));
    let colon_soon = colon >> 1 | colon >> 2 | colon >> 3 | colon >> 4;
    // One or two other bytes may end the word, as in `str. 5` and `José 5`.
    let word_before = space << 1 & (letter << 2 | two_letters << 5 & !(space << 3));
    let ordinal = digit & (two_letters >> 1 | two_letters >> 2);
    let mut word_after =
        digit & (space >> 1 & (letter | ordinal) >> 2 | space >> 2 & two_letters >> 3);
    for _ in 1..MAX_HOUSE_DIGITS {
        word_after |= digit & word_after >> 1;
    }
    let percent = window.mask(|bytes| bytes.is(b'%'));
    [
        (Anchor::EncodedAtSign, percent & digit >> 1 & digit >> 2),
        (Anchor::Number, first_digit & runs(number, MIN_NUMBER_BYTES)),
        (Anchor::Iban, free & two_letters & digit >> 2 & digit >> 3),
        (Anchor::Ipv6, free & hex & colon_soon & runs(hex | colon, MIN_NUMBER_BYTES)),
        (Anchor::HouseNumber, free & first_digit & (word_before | word_after)),
    ]
}

#[derive(Clone, Copy)]
struct Window([i8x16; 4]);

impl Window {
    /// NUL stands for what is outside the text.
    #[inline(always)]
    fn at(text: &[u8], base: usize) -> Self {
        let whole = text.get(base.wrapping_sub(BEHIND)..).and_then(<[u8]>::first_chunk);
        let bytes: [u8; WINDOW] = whole.copied().unwrap_or_else(|| {
            let mut padded = [0; WINDOW];
            let part = &text[base.saturating_sub(BEHIND)..text.len().min(base + STRIDE + AHEAD)];
            padded[BEHIND.saturating_sub(base)..][..part.len()].copy_from_slice(part);
            padded
        });
        Self(bytemuck::cast(bytes))
    }

    #[inline(always)]
    fn mask(self, test: impl Fn(Bytes) -> i8x16) -> u64 {
        let part = |index: usize| (test(Bytes(self.0[index])).move_mask() as u64) << (16 * index);
        part(0) | part(1) | part(2) | part(3)
    }
}

/// Its tests give all ones for each byte that passes.
#[derive(Clone, Copy)]
struct Bytes(i8x16);

impl Bytes {
    /// With ASCII letters in lower case.
    #[inline(always)]
    fn folded(self) -> Self {
        Self(self.0 | i8x16::splat(0x20))
    }

    #[inline(always)]
    fn is(self, byte: u8) -> i8x16 {
        self.0.cmp_eq(i8x16::splat(byte as i8))
    }

    /// Moves `high` to the top of the signed range, so that one comparison is enough.
    #[inline(always)]
    fn within(self, low: u8, high: u8) -> i8x16 {
        let shift = i8::MAX - high as i8;
        (self.0 + i8x16::splat(shift)).cmp_gt(i8x16::splat(low as i8 + shift - 1))
    }
}

/// The bits from which `length` bits in a row are set.
#[inline(always)]
fn runs<T>(mut bits: T, length: usize) -> T
where
    T: Copy + std::ops::BitAndAssign + std::ops::Shr<usize, Output = T>,
{
    let mut covered = 1;
    while covered < length {
        let step = covered.min(length - covered);
        bits &= bits >> step;
        covered += step;
    }
    bits
}
