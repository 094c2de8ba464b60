//! One interface over the decompression libraries.

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use flate2::{Decompress, FlushDecompress, Status};
use zstd::stream::raw::{DParameter, Operation};

/// 32 KiB, the largest that the format has.
const DEFLATE_WINDOW_BITS: u8 = 15;

/// 16 MiB, the largest that the format has without its extension.
const BROTLI_WINDOW_BITS: u8 = 24;

/// 8 MiB, the most that HTTP's `zstd` coding may use. The format itself allows gigabytes.
const ZSTD_WINDOW_BITS: u32 = 23;

pub(super) trait Codec: Send + Sync {
    /// Decodes as much as fits. The error is the reason, with none of the input in it.
    fn run(&mut self, input: &[u8], output: &mut [u8]) -> Result<Step, String>;

    /// Prepares for another stream after the end of one, if the format allows that.
    fn restart(&mut self) -> bool {
        false
    }

    /// How much of its window is filled, for a codec that decodes far ahead of its output.
    fn filled_bytes(&self) -> usize {
        0
    }
}

pub(super) struct Step {
    pub consumed: usize,
    pub produced: usize,
    /// The stream is complete and all of its output has been produced.
    pub ended: bool,
}

/// The codec for a content coding, with its usual name.
pub(super) fn named(name: &str) -> Option<(&'static str, Box<dyn Codec>)> {
    Some(match name.to_ascii_lowercase().as_str() {
        "gzip" | "x-gzip" => ("gzip", Box::new(Gzip::new())),
        "deflate" => ("deflate", Box::new(Deflate::Unseen)),
        "br" => ("br", Box::new(Brotli::new())),
        "zstd" => ("zstd", Box::new(Zstd(None))),
        _ => return None,
    })
}

/// The most that the codec of that usual name keeps of its output.
pub(super) fn window_bytes(encoding: &str) -> usize {
    match encoding {
        "br" => 1 << BROTLI_WINDOW_BITS,
        "zstd" => 1 << ZSTD_WINDOW_BITS,
        _ => 1 << DEFLATE_WINDOW_BITS,
    }
}

struct Gzip(Decompress);

impl Gzip {
    fn new() -> Self {
        Self(Decompress::new_gzip(DEFLATE_WINDOW_BITS))
    }
}

impl Codec for Gzip {
    fn run(&mut self, input: &[u8], output: &mut [u8]) -> Result<Step, String> {
        inflate(&mut self.0, input, output)
    }

    fn restart(&mut self) -> bool {
        // `Decompress::reset` would forget that the framing is gzip.
        *self = Self::new();
        true
    }
}

/// Origins send `deflate` both with and without the zlib header; two bytes tell which.
enum Deflate {
    Unseen,
    FirstByte(u8),
    Running(Decompress),
}

impl Codec for Deflate {
    fn run(&mut self, input: &[u8], output: &mut [u8]) -> Result<Step, String> {
        match (&mut *self, input.first()) {
            (Self::Running(state), _) => inflate(state, input, output),
            (_, None) => Ok(Step { consumed: 0, produced: 0, ended: false }),
            (Self::Unseen, Some(&first)) => {
                *self = Self::FirstByte(first);
                Ok(Step { consumed: 1, produced: 0, ended: false })
            }
            (&mut Self::FirstByte(first), Some(&second)) => {
                let mut state = Decompress::new(is_zlib_header(first, second));
                // One byte is too short to yield output in either framing.
                inflate(&mut state, &[first], output)?;
                *self = Self::Running(state);
                self.run(input, output)
            }
        }
    }
}

fn is_zlib_header(first: u8, second: u8) -> bool {
    let (method, window) = (first & 0x0f, first >> 4);
    method == 8 && window <= 7 && u16::from_be_bytes([first, second]).is_multiple_of(31)
}

fn inflate(state: &mut Decompress, input: &[u8], output: &mut [u8]) -> Result<Step, String> {
    let (read, written) = (state.total_in(), state.total_out());
    let status = state
        .decompress(input, output, FlushDecompress::None)
        .map_err(|error| error.to_string())?;
    Ok(Step {
        consumed: (state.total_in() - read) as usize,
        produced: (state.total_out() - written) as usize,
        ended: status == Status::StreamEnd,
    })
}

struct Brotli(BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>);

impl Brotli {
    fn new() -> Self {
        // Strict refuses the large-window extension, which keeps the window within 16 MiB.
        let allocator = StandardAlloc::default;
        Self(BrotliState::new_strict(allocator(), allocator(), allocator()))
    }
}

impl Codec for Brotli {
    fn run(&mut self, input: &[u8], output: &mut [u8]) -> Result<Step, String> {
        let (mut unread, mut room) = (input.len(), output.len());
        let (mut consumed, mut produced, mut total) = (0, 0, 0);
        let result = BrotliDecompressStream(
            &mut unread,
            &mut consumed,
            input,
            &mut room,
            &mut produced,
            output,
            &mut total,
            &mut self.0,
        );
        if matches!(result, BrotliResult::ResultFailure) {
            return Err(format!("{:?}", self.0.error_code));
        }
        Ok(Step { consumed, produced, ended: matches!(result, BrotliResult::ResultSuccess) })
    }

    fn filled_bytes(&self) -> usize {
        let filled = if self.0.rb_roundtrips > 0 { self.0.ringbuffer_size } else { self.0.pos };
        usize::try_from(filled).unwrap_or_default()
    }
}

/// Set up on first use, where a failure can be reported.
struct Zstd(Option<zstd::stream::raw::Decoder<'static>>);

impl Zstd {
    fn step(&mut self, input: &[u8], output: &mut [u8]) -> std::io::Result<Step> {
        let state = match &mut self.0 {
            Some(state) => state,
            None => {
                let mut state = zstd::stream::raw::Decoder::new()?;
                state.set_parameter(DParameter::WindowLogMax(ZSTD_WINDOW_BITS))?;
                self.0.insert(state)
            }
        };
        let status = state.run_on_buffers(input, output)?;
        Ok(Step {
            consumed: status.bytes_read,
            produced: status.bytes_written,
            ended: status.remaining == 0,
        })
    }
}

impl Codec for Zstd {
    fn run(&mut self, input: &[u8], output: &mut [u8]) -> Result<Step, String> {
        self.step(input, output).map_err(|error| error.to_string())
    }

    fn restart(&mut self) -> bool {
        // The library starts the next frame by itself.
        true
    }
}
