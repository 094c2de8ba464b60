//! Inspects content, with no sockets.

pub mod action;
pub mod body;
pub mod cache;
pub mod calls;
pub mod code;
mod decode;
pub mod detect;
mod encodings;
mod escapes;
pub mod injection;
pub mod known;
pub mod model;
pub mod redact;
pub mod rego;
pub mod reply;
pub mod rot13;
mod scrub;
pub mod shapes;
pub mod transform;

pub use decode::{
    DecodeError, Decoder, MAX_CHUNK_BYTES, MAX_STACKED_ENCODINGS, SUPPORTED_ENCODINGS,
};
pub use scrub::{MIN_VALUE_BYTES, ScrubStream, Scrubber};
