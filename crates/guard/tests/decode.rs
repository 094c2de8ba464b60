//! The decoder, against streams made by other encoders.
#![cfg(test)]

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
use stockade_guard::{DecodeError, Decoder, MAX_CHUNK_BYTES, SUPPORTED_ENCODINGS};

const EVENTS: [&[u8]; 2] = [b"data: one one one one\n\n", b"data: two two two two\n\n"];
const BOMB_BYTES: usize = 4 << 20;

// Made by Node's zlib module: EVENTS with a flush between them, BOMB_BYTES of NUL, and a short
// text that asks for a 1 GiB window.
const BROTLI_EVENTS: [&str; 2] = [
    "0b0b00f88d946ec6a26a05109d3755e696690822495810798301",
    "b00008646174613a2074776f2074776f2074776f2074776f0a0a03",
];
const BROTLI_BOMB: &str = "9bffff3f002400e2b14072ef7f00";
const BROTLI_LARGE_WINDOW: &str = "111e0a000263616e61727903";

/// The stream, cut where it was flushed after the first event.
macro_rules! flushed {
    ($encoder:expr) => {{
        let mut encoder = $encoder;
        encoder.write_all(EVENTS[0]).unwrap();
        encoder.flush().unwrap();
        let first = std::mem::take(encoder.get_mut());
        encoder.write_all(EVENTS[1]).unwrap();
        [first, encoder.finish().unwrap()]
    }};
}

fn event_streams() -> [(&'static str, [Vec<u8>; 2]); 5] {
    [
        ("gzip", flushed!(GzEncoder::new(Vec::new(), Compression::fast()))),
        ("deflate", flushed!(ZlibEncoder::new(Vec::new(), Compression::fast()))),
        ("deflate", flushed!(DeflateEncoder::new(Vec::new(), Compression::fast()))),
        ("zstd", flushed!(zstd::Encoder::new(Vec::new(), 1).unwrap())),
        ("br", BROTLI_EVENTS.map(|part| hex::decode(part).unwrap())),
    ]
}

fn gzip(data: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

fn zstd(data: &[u8]) -> Vec<u8> {
    zstd::encode_all(data, 1).unwrap()
}

fn decoder(encoding: &str) -> Decoder {
    Decoder::for_encoding(encoding).unwrap().unwrap()
}

fn push(decoder: &mut Decoder, input: &[u8]) -> Result<Vec<u8>, DecodeError> {
    decoder.feed(Bytes::copy_from_slice(input));
    let mut output = Vec::new();
    while let Some(chunk) = decoder.next_chunk()? {
        assert!((1..=MAX_CHUNK_BYTES).contains(&chunk.len()));
        output.extend_from_slice(&chunk);
    }
    Ok(output)
}

fn decode<'a>(
    encoding: &str,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Vec<u8>, DecodeError> {
    let mut decoder = decoder(encoding);
    let output: Result<Vec<_>, _> =
        pieces.into_iter().map(|piece| push(&mut decoder, piece)).collect();
    decoder.finish().and(output).map(|output| output.concat())
}

fn assert_decodes_at_every_split(encoding: &str, input: &[u8]) {
    assert_eq!(decode(encoding, input.chunks(1)), Ok(EVENTS.concat()), "{encoding}");
    for split in 0..=input.len() {
        let pieces = [&input[..split], &input[split..]];
        assert_eq!(decode(encoding, pieces), Ok(EVENTS.concat()), "{encoding} at {split}");
    }
}

#[test]
fn each_encoding_decodes_at_every_split() {
    for (encoding, parts) in event_streams() {
        assert_decodes_at_every_split(encoding, &parts.concat());
    }
}

#[test]
fn members_and_frames_follow_one_another() {
    let parts = [EVENTS[0], b"", EVENTS[1]];
    assert_decodes_at_every_split("x-gzip", &parts.map(gzip).concat());
    assert_decodes_at_every_split("zstd", &parts.map(zstd).concat());
}

#[test]
fn stacked_encodings_are_undone_from_the_last() {
    let brotli = hex::decode(BROTLI_EVENTS.concat()).unwrap();
    assert_decodes_at_every_split("br, identity,ZSTD , gzip", &gzip(&zstd(&brotli)));
    assert_eq!(Decoder::for_encoding("br,br,br,br").err(), Some(DecodeError::TooDeep));
}

#[test]
fn a_flushed_event_comes_out_at_once() {
    for (encoding, [first, _]) in event_streams() {
        assert_eq!(push(&mut decoder(encoding), &first).unwrap(), EVENTS[0], "{encoding}");
    }
}

#[test]
fn every_truncation_is_an_error() {
    for (encoding, parts) in event_streams() {
        let input = parts.concat();
        for length in 1..input.len() {
            let result = decode(encoding, [&input[..length]]);
            assert_eq!(result, Err(DecodeError::Truncated { encoding }), "{length}");
        }
    }
}

#[test]
fn trailing_data_and_bad_checksums_are_errors() {
    let is_corrupt = |result| matches!(result, Err(DecodeError::Corrupt { .. }));
    for (encoding, parts) in event_streams() {
        let input = [&parts.concat()[..], b"plain canary"].concat();
        assert!(is_corrupt(decode(encoding, [&input[..]])), "{encoding}");
    }
    let mut input = gzip(EVENTS[0]);
    let checksum = input.len() - 8;
    input[checksum] ^= 1;
    assert!(is_corrupt(decode("gzip", [&input[..]])));
}

#[test]
fn a_brotli_block_may_not_outrun_its_stated_length() {
    let forty_letters = hex::decode("8b1300f825c2a28c00c003").unwrap();
    assert_eq!(decode("br", [&forty_letters[..]]).unwrap(), [b'a'; 40]);
    let stated_as_fewer = hex::decode("8b1200f825c2a28c00c003").unwrap();
    assert!(matches!(decode("br", [&stated_as_fewer[..]]), Err(DecodeError::Corrupt { .. })));
}

#[test]
fn damage_has_one_verdict_however_it_is_split() {
    for (encoding, parts) in event_streams() {
        let sound = parts.concat();
        for (index, flip) in (0..sound.len()).flat_map(|index| [(index, 0x01), (index, 0x40)]) {
            let mut input = sound.clone();
            input[index] ^= flip;
            let whole = decode(encoding, [&input[..]]).ok();
            assert_eq!(decode(encoding, input.chunks(1)).ok(), whole, "{encoding} at {index}");
        }
    }
}

#[test]
fn a_bomb_comes_out_in_bounded_chunks() {
    let zeros = vec![0; BOMB_BYTES];
    let brotli = hex::decode(BROTLI_BOMB).unwrap();
    for (encoding, bomb) in
        [("gzip", gzip(&zeros)), ("zstd", zstd(&zeros)), ("br,gzip", gzip(&brotli))]
    {
        assert!(decode(encoding, [&bomb[..]]).unwrap() == zeros, "{encoding}");
    }
}

#[test]
fn padding_between_layers_is_bounded() {
    let padded = |length: u32| {
        let skippable = [0x184d_2a50_u32.to_le_bytes(), length.to_le_bytes()].concat();
        zstd(&[skippable, vec![0; length as usize], zstd(EVENTS[0])].concat())
    };
    assert_eq!(decode("zstd,zstd", [&padded(100_000)[..]]).unwrap(), EVENTS[0]);
    assert_eq!(decode("zstd,zstd", [&padded(2 << 20)[..]]), Err(DecodeError::OnlyPadding));
}

#[test]
fn oversized_windows_are_refused() {
    let with_window = |bits| {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        encoder.window_log(bits).unwrap();
        decode("zstd", flushed!(encoder).iter().map(Vec::as_slice))
    };
    assert_eq!(with_window(23), Ok(EVENTS.concat()));
    assert!(matches!(with_window(24), Err(DecodeError::Corrupt { .. })));
    let brotli = decode("br", [&hex::decode(BROTLI_LARGE_WINDOW).unwrap()[..]]);
    assert!(matches!(brotli, Err(DecodeError::Corrupt { .. })));
}

#[test]
fn empty_bodies_and_encoding_names() {
    for encoding in SUPPORTED_ENCODINGS {
        assert_eq!(decode(encoding, [&b""[..]]), Ok(Vec::new()));
    }
    assert!(Decoder::for_encoding(" , Identity").unwrap().is_none());
    let unknown = Decoder::for_encoding("gzip, compress").err();
    assert_eq!(unknown, Some(DecodeError::Unsupported("compress".into())));
}

#[test]
fn finishing_early_is_not_mistaken_for_success() {
    let mut decoder = decoder("gzip");
    decoder.feed(gzip(EVENTS[0]).into());
    assert_eq!(decoder.finish(), Err(DecodeError::Unread));
}

#[test]
fn a_filled_window_counts_though_only_one_chunk_was_read() {
    let held_after_one_chunk = |stream: &str| {
        let mut decoder = decoder("br");
        decoder.feed(hex::decode(stream).unwrap().into());
        assert!(decoder.next_chunk().unwrap().is_some());
        decoder.held_bytes()
    };
    assert!(held_after_one_chunk(BROTLI_BOMB) >= BOMB_BYTES / 2);
    assert!(held_after_one_chunk(BROTLI_EVENTS[0]) < MAX_CHUNK_BYTES);
}
