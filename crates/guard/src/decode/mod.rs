//! Undoes a `Content-Encoding` as the body arrives, in bounded memory.

mod codecs;

use std::collections::VecDeque;

use bytes::{Buf, Bytes};

use codecs::Codec;

/// What a [`Decoder`] undoes, as named in `Accept-Encoding`. `identity` and `x-gzip` are read too.
pub const SUPPORTED_ENCODINGS: &[&str] = &["gzip", "deflate", "br", "zstd"];

/// Each layer costs a window of up to 16 MiB, and real origins use one.
pub const MAX_STACKED_ENCODINGS: usize = 3;

/// The most that [`Decoder::next_chunk`] returns at once.
pub const MAX_CHUNK_BYTES: usize = 32 * 1024;

/// The most that one call passes between layers without any output. An outer layer can expand to
/// gigabytes of padding that the inner one discards, which would otherwise hold the thread.
const MAX_BYTES_WITHOUT_OUTPUT: usize = 1024 * 1024;

/// A codec decodes ahead of what it hands over, so it is taken to hold this many times as much.
const READ_AHEAD: usize = 16;

/// How much of an unknown encoding's name an error repeats.
const MAX_QUOTED_CHARS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("cannot inspect content encoding {0:?}; ask for one of: {list}", list = SUPPORTED_ENCODINGS.join(", "))]
    Unsupported(String),
    #[error("the body has more than {MAX_STACKED_ENCODINGS} content encodings; ask for just one")]
    TooDeep,
    #[error("the {encoding} body cannot be decoded ({reason}); retry, or ask for it uncompressed")]
    Corrupt { encoding: &'static str, reason: String },
    #[error("the {encoding} body ends early; retry the request")]
    Truncated { encoding: &'static str },
    #[error("the body expands to padding with no content; ask for it uncompressed")]
    OnlyPadding,
    #[error("the decoder was finished before its output was read; this is a bug in Stockade")]
    Unread,
}

/// A push-style decoder: [`feed`](Self::feed) a chunk, call [`next_chunk`](Self::next_chunk) until
/// it returns `None`, repeat, and call [`finish`](Self::finish) at the end of the body.
pub struct Decoder {
    /// The outermost encoding first.
    layers: Vec<Layer>,
    scratch: Vec<u8>,
    failure: Option<DecodeError>,
}

impl Decoder {
    /// A decoder for a `Content-Encoding` value, or `None` if the body is not encoded.
    /// Join repeated header lines with commas.
    pub fn for_encoding(content_encoding: &str) -> Result<Option<Self>, DecodeError> {
        let names = content_encoding
            .rsplit(',')
            .map(str::trim_ascii)
            .filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case("identity"));
        let mut layers = Vec::new();
        for name in names {
            if layers.len() == MAX_STACKED_ENCODINGS {
                return Err(DecodeError::TooDeep);
            }
            layers.push(Layer::new(name)?);
        }
        Ok((!layers.is_empty()).then(|| Self { layers, scratch: Vec::new(), failure: None }))
    }

    /// Queues encoded bytes. Nothing is decoded until it is asked for.
    pub fn feed(&mut self, chunk: Bytes) {
        self.layers[0].feed(chunk);
    }

    /// Between 1 and [`MAX_CHUNK_BYTES`] decoded bytes, or `None` when more input is needed.
    /// An error is final.
    pub fn next_chunk(&mut self) -> Result<Option<Bytes>, DecodeError> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        self.pull().inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Checks that the body was whole. An empty body is.
    pub fn finish(&mut self) -> Result<(), DecodeError> {
        if self.next_chunk()?.is_some() {
            return Err(self.failure.insert(DecodeError::Unread).clone());
        }
        match self.layers.iter().find(|layer| layer.started && !layer.ended) {
            Some(layer) => Err(DecodeError::Truncated { encoding: layer.encoding }),
            None => Ok(()),
        }
    }

    /// About how much memory its windows take by now.
    pub fn held_bytes(&self) -> usize {
        let held = |layer: &Layer| {
            let estimate = layer.produced.saturating_mul(READ_AHEAD);
            codecs::window_bytes(layer.encoding).min(estimate.max(layer.codec.filled_bytes()))
        };
        self.layers.iter().map(held).sum()
    }

    /// Runs a layer only when those inside it are dry, so at most one chunk waits between any two.
    fn pull(&mut self) -> Result<Option<Bytes>, DecodeError> {
        self.scratch.resize(MAX_CHUNK_BYTES, 0);
        let innermost = self.layers.len() - 1;
        let mut depth = innermost;
        let mut passed_on = 0;
        loop {
            match self.layers[depth].decode(&mut self.scratch)? {
                Some(chunk) if depth == innermost => return Ok(Some(chunk)),
                Some(chunk) => {
                    passed_on += chunk.len();
                    if passed_on > MAX_BYTES_WITHOUT_OUTPUT {
                        return Err(DecodeError::OnlyPadding);
                    }
                    depth += 1;
                    self.layers[depth].feed(chunk);
                }
                None if depth == 0 => return Ok(None),
                None => depth -= 1,
            }
        }
    }
}

struct Layer {
    encoding: &'static str,
    codec: Box<dyn Codec>,
    input: VecDeque<Bytes>,
    started: bool,
    produced: usize,
    /// The input so far ends where a stream does.
    ended: bool,
}

impl Layer {
    fn new(name: &str) -> Result<Self, DecodeError> {
        let (encoding, codec) = codecs::named(name).ok_or_else(|| {
            DecodeError::Unsupported(name.chars().take(MAX_QUOTED_CHARS).collect())
        })?;
        Ok(Self {
            encoding,
            codec,
            input: VecDeque::new(),
            started: false,
            produced: 0,
            ended: false,
        })
    }

    fn feed(&mut self, chunk: Bytes) {
        if !chunk.is_empty() {
            self.started = true;
            self.input.push_back(chunk);
        }
    }

    fn decode(&mut self, scratch: &mut [u8]) -> Result<Option<Bytes>, DecodeError> {
        let encoding = self.encoding;
        let corrupt = |reason| DecodeError::Corrupt { encoding, reason };
        loop {
            let input = self.input.front().map_or(&[][..], |chunk| chunk);
            if input.is_empty() && (self.ended || !self.started) {
                return Ok(None);
            }
            if self.ended && !self.codec.restart() {
                return Err(corrupt("data follows its end".into()));
            }
            // Also runs with no input, because the codec may have output left over.
            let step = self.codec.run(input, scratch).map_err(corrupt)?;
            self.ended = step.ended;
            if let Some(chunk) = self.input.front_mut() {
                chunk.advance(step.consumed);
                self.input.pop_front_if(|chunk| chunk.is_empty());
            }
            if step.produced > 0 {
                self.produced += step.produced;
                return Ok(Some(Bytes::copy_from_slice(&scratch[..step.produced])));
            }
            if step.consumed == 0 && !step.ended {
                return match self.input.is_empty() {
                    true => Ok(None),
                    false => Err(corrupt("decoding makes no progress".into())),
                };
            }
        }
    }
}
