//! Inspects content, with no sockets.

mod decode;
pub mod detect;
mod encodings;
mod escapes;
pub mod injection;
pub mod known;
pub mod model;
mod scrub;

pub use decode::{
    DecodeError, Decoder, MAX_CHUNK_BYTES, MAX_STACKED_ENCODINGS, SUPPORTED_ENCODINGS,
};
pub use scrub::{MIN_VALUE_BYTES, ScrubStream, Scrubber};
