//! The one pass that sees every byte. It finds the few places that are worth a closer look.
//!
//! Each block of 64 bytes becomes one bit mask for each class of byte, in loops that the compiler
//! turns into vector instructions. An anchor is then a few shifts of those masks.

const BLOCK: usize = 64;

/// The shortest provider key, an AWS access key id.
pub const MIN_TOKEN_BYTES: u32 = 20;
/// As in `1.2.3.4` and `fe80::1`.
const MIN_NUMBER_BYTES: u32 = 7;

#[derive(Clone, Copy)]
pub enum Anchor {
    /// The start of a long run of the bytes that keys are made of.
    Token,
    AtSign,
    /// The first digit of a long number, which may be written in groups.
    Number,
    /// Two letters and two digits that start a word.
    Iban,
    /// The start of a run of hex digits and colons.
    Ipv6,
    /// The first digit of a number that has a word just before or after it.
    HouseNumber,
}

pub fn is_token(byte: u8) -> bool {
    is_letter(byte) | within(byte, b'-', b'9') | (byte == b'_') | (byte == b'+') | (byte == b'~')
}

/// Visits the anchors of each kind in the order of the text.
pub fn find(text: &[u8], personal: bool, mut visit: impl FnMut(Anchor, usize)) {
    let mut blocks = text.chunks(BLOCK).map(|block| Masks::of(block, personal));
    let (mut previous, mut current) = (Masks::default(), blocks.next().unwrap_or_default());
    for base in (0..text.len()).step_by(BLOCK) {
        let next = blocks.next().unwrap_or_default();
        let bits = |class: Class| {
            let [previous, current, next] =
                [&previous, &current, &next].map(|masks| u128::from(masks.0[class as usize]));
            previous >> (BLOCK - MARGIN) | current << MARGIN | next << (BLOCK + MARGIN)
        };
        let mut emit = |anchor, bits: u128| {
            let mut own = (bits >> MARGIN) as u64;
            while own != 0 {
                visit(anchor, base + own.trailing_zeros() as usize);
                own &= own - 1;
            }
        };
        emit(Anchor::Token, run_starts(bits(Class::Token), MIN_TOKEN_BYTES));
        emit(Anchor::AtSign, bits(Class::AtSign));
        if personal {
            let (digit, letter) = (bits(Class::Digit), bits(Class::Letter));
            let (joiner, hex) = (bits(Class::Joiner), bits(Class::HexOrColon));
            let first_digit = digit & !(digit << 1);
            let number = digit | (joiner & (digit << 1 | digit >> 1));
            emit(Anchor::Number, first_digit & runs(number, MIN_NUMBER_BYTES));

            let two_letters = letter & letter >> 1;
            let free = !((letter | digit) << 1) | bits(Class::Backslash) << 2;
            emit(Anchor::Iban, free & two_letters & digit >> 2 & digit >> 3);

            let colon = hex & !digit & !letter;
            let colon_soon = colon >> 1 | colon >> 2 | colon >> 3 | colon >> 4;
            let group_start = (digit | letter) & free & runs(hex, MIN_NUMBER_BYTES);
            emit(Anchor::Ipv6, group_start & colon_soon);

            let space = bits(Class::Space);
            // One or two other bytes may end the word, as in `str. 5` and `José 5`.
            let word_before = space << 1 & (letter << 2 | two_letters << 5 & !(space << 3));
            let ordinal = digit & (two_letters >> 1 | two_letters >> 2);
            let mut word_after =
                digit & (space >> 1 & (letter | ordinal) >> 2 | space >> 2 & two_letters >> 3);
            for _ in 0..4 {
                word_after |= digit & word_after >> 1;
            }
            emit(Anchor::HouseNumber, first_digit & free & (word_before | word_after));
        }
        (previous, current) = (current, next);
    }
}

/// How many bytes on each side of a block its anchors can see.
const MARGIN: usize = 32;

#[derive(Clone, Copy)]
enum Class {
    Token,
    AtSign,
    Digit,
    Letter,
    /// What stands between the groups of a number.
    Joiner,
    HexOrColon,
    Backslash,
    Space,
}

#[derive(Clone, Copy, Default)]
struct Masks([u64; 8]);

impl Masks {
    fn of(bytes: &[u8], personal: bool) -> Self {
        let block = bytes.try_into().unwrap_or_else(|_| {
            let mut padded = [0; BLOCK];
            padded[..bytes.len()].copy_from_slice(bytes);
            padded
        });
        let (token, at_sign) = (mask(&block, is_token), mask(&block, |byte| byte == b'@'));
        if !personal {
            return Self([token, at_sign, 0, 0, 0, 0, 0, 0]);
        }
        Self([
            token,
            at_sign,
            mask(&block, |byte| within(byte, b'0', b'9')),
            mask(&block, is_letter),
            mask(&block, |byte| {
                (byte == b' ') | within(byte, b'(', b')') | within(byte, b'-', b'/')
            }),
            mask(&block, |byte| within(byte, b'0', b':') | within(byte | 0x20, b'a', b'f')),
            mask(&block, |byte| byte == b'\\'),
            mask(&block, |byte| byte == b' '),
        ])
    }
}

#[inline(always)]
fn mask(block: &[u8; BLOCK], test: impl Fn(u8) -> bool) -> u64 {
    // Multiplying by this gathers the low bits of eight bytes in the top byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let mut flags = [0; BLOCK];
    let mut index = 0;
    while index < BLOCK {
        flags[index] = test(block[index]) as u8;
        index += 1;
    }
    let eights = flags.as_chunks().0.iter().rev();
    eights.fold(0, |mask, eight| mask << 8 | u64::from_le_bytes(*eight).wrapping_mul(GATHER) >> 56)
}

#[inline(always)]
fn within(byte: u8, low: u8, high: u8) -> bool {
    (byte >= low) & (byte <= high)
}

/// Bytes outside ASCII are not letters here.
#[inline(always)]
fn is_letter(byte: u8) -> bool {
    within(byte | 0x20, b'a', b'z')
}

/// The bits from which `length` bits in a row are set.
#[inline(always)]
fn runs(mut bits: u128, length: u32) -> u128 {
    let mut covered = 1;
    while covered < length {
        let step = covered.min(length - covered);
        bits &= bits >> step;
        covered += step;
    }
    bits
}

#[inline(always)]
fn run_starts(bits: u128, length: u32) -> u128 {
    runs(bits, length) & !(bits << 1)
}
