//! Binary protocols and content encodings.

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
use stockade_gateway::fuzzing::{dns_query, opening, websocket};
use stockade_guard::{DecodeError, Decoder, MAX_CHUNK_BYTES};

use crate::canary::SCRUBBER;
use crate::{Input, Target};

pub const TARGET: Target = Target {
    name: "wire",
    checks: &[
        ("opening", |input| opening(&input.chunks(input.data))),
        ("dns", |input| dns_query(input.data)),
        ("websocket", |input| websocket(&input.chunks(input.data), &SCRUBBER)),
        ("decode", decode),
        ("encode", encode),
        ("packet log", |input| stockade_sandbox::wall::fuzzing::packet_log(input.data)),
        ("link", |input| stockade_sandbox::vm::fuzzing::link(input.data)),
        ("agent", agent),
    ],
    sources: &["gateway/src/sniff.rs", "gateway/src/web/websocket.rs", "guard/src/decode"],
};

/// A bomb is read no further.
const ENOUGH_BYTES: usize = 256 << 10;

/// `None` for too much.
fn decoded(encoding: &str, chunks: &[&[u8]]) -> Result<Option<Vec<u8>>, DecodeError> {
    let Some(mut decoder) = Decoder::for_encoding(encoding)? else { return Ok(None) };
    let mut output = Vec::new();
    for chunk in chunks {
        decoder.feed(Bytes::copy_from_slice(chunk));
        while let Some(piece) = decoder.next_chunk()? {
            assert!((1..=MAX_CHUNK_BYTES).contains(&piece.len()));
            output.extend_from_slice(&piece);
            if output.len() > ENOUGH_BYTES {
                return Ok(None);
            }
        }
    }
    decoder.finish().map(|()| Some(output))
}

/// Neither the content nor whether it is accepted depends on where reads are cut.
fn decode(input: Input) {
    let (encoding, body) = input.labelled();
    let [whole, cut] = [vec![body.data], input.chunks(body.data)]
        .map(|chunks| decoded(&encoding, &chunks).ok().flatten());
    assert_eq!(whole, cut);
}

fn encode(input: Input) {
    let codec = input.pick(&["gzip", "zlib", "raw", "zstd"]);
    let compress = || match (codec, Compression::new(u32::from(input.choice >> 7))) {
        ("gzip", level) => fed(GzEncoder::new(vec![], level), input)?.finish(),
        ("zlib", level) => fed(ZlibEncoder::new(vec![], level), input)?.finish(),
        ("raw", level) => fed(DeflateEncoder::new(vec![], level), input)?.finish(),
        _ => zstd::bulk::compress(input.data, 1),
    };
    let body = compress().expect("memory takes any write");
    let encoding = if ["zlib", "raw"].contains(&codec) { "deflate" } else { codec };
    let output = decoded(encoding, &input.chunks(&body)).expect("it is sound");
    assert!(output.is_none_or(|output| output == input.data));
}

fn fed<W: Write>(mut encoder: W, input: Input) -> std::io::Result<W> {
    encoder.write_all(input.data).map(|()| encoder)
}

/// One message of a VM's agent, in a sound frame for each of the streams.
fn agent(input: Input) {
    let data = &input.data[..input.data.len().min(16 << 10)];
    let length = data.len() as u32;
    let frames = (0..3u32).flat_map(|stream| {
        let numbers = [stream, length + 4, length].map(u32::to_le_bytes);
        [b"D", numbers.as_flattened(), data].concat()
    });
    stockade_sandbox::vm::fuzzing::link(&Vec::from_iter(frames));
}
