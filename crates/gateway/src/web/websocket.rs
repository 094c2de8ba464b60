//! Scrubs the frames that an origin sends on a WebSocket, as they stream. No I/O.
//!
//! WebSocket libraries hand over whole frames or messages; this passes on each byte as soon as it is safe.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use stockade_guard::{ScrubStream, Scrubber};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a WebSocket frame cannot be inspected: {0}")]
pub struct FrameError(pub(super) &'static str);

/// A message that arrives as one frame leaves as one frame. Fragments may be cut at other places.
#[derive(Default)]
pub struct FrameScrubber {
    input: BytesMut,
    /// The data frame whose payload is arriving; its length counts down.
    frame: Option<Header>,
    message: Option<Message>,
    hits: usize,
}

impl FrameScrubber {
    /// Takes bytes from the origin and returns bytes for the guest. New messages are checked with `scrubber`.
    pub fn push(&mut self, bytes: &[u8], scrubber: &Arc<Scrubber>) -> Result<Bytes, FrameError> {
        self.input.extend_from_slice(bytes);
        let mut output = BytesMut::with_capacity(self.input.len());
        while match self.frame.take() {
            Some(frame) => self.payload(frame, &mut output)?,
            None => self.header(scrubber, &mut output)?,
        } {}
        Ok(output.freeze())
    }

    /// Matches in the messages completed so far.
    pub fn hits(&self) -> usize {
        self.hits
    }

    /// Starts a frame; false when more input is needed.
    fn header(
        &mut self,
        scrubber: &Arc<Scrubber>,
        output: &mut BytesMut,
    ) -> Result<bool, FrameError> {
        let Some((header, size)) = Header::parse(&self.input)? else { return Ok(false) };
        if header.mask.is_some() {
            return Err(FrameError("it is masked"));
        }
        if header.opcode & CONTROL != 0 {
            let Some(payload) = self.input.get(size..size + header.length as usize) else {
                return Ok(false);
            };
            let scrubbed = scrubber.scrub(payload);
            self.hits += usize::from(scrubbed.is_some());
            header.write(output);
            output.extend_from_slice(scrubbed.as_deref().unwrap_or(payload));
            self.input.advance(size + header.length as usize);
            return Ok(true);
        }
        if (header.opcode == CONTINUATION) != self.message.is_some() {
            return Err(FrameError("its fragments are out of order"));
        }
        self.input.advance(size);
        let message = self.message.get_or_insert_with(|| Message {
            stream: ScrubStream::new(scrubber.clone()),
            opcode: header.opcode,
            held: 0,
        });
        if header.last {
            // Scrubbing keeps lengths, so the size of the rest of the message is known now.
            message.start_frame(true, message.held + header.length, output);
        }
        self.frame = Some(header);
        Ok(true)
    }

    /// Passes on what has arrived of a data frame; false when more input is needed.
    fn payload(&mut self, mut frame: Header, output: &mut BytesMut) -> Result<bool, FrameError> {
        let message = self.message.as_mut().ok_or(FrameError("it is outside any message"))?;
        let available = frame.length.min(self.input.len() as u64);
        frame.length -= available;
        let released = message.stream.push(self.input.split_to(available as usize).freeze());
        message.held = (message.held + available).saturating_sub(released.len() as u64);
        if !frame.last && !released.is_empty() {
            message.start_frame(false, released.len() as u64, output);
        }
        output.extend_from_slice(&released);
        if frame.length > 0 {
            self.frame = Some(frame);
            return Ok(false);
        }
        if frame.last {
            output.extend_from_slice(&message.stream.finish());
            self.hits += message.stream.hits();
            self.message = None;
        }
        Ok(true)
    }
}

struct Message {
    stream: ScrubStream,
    /// For the next frame written: the message's own type, then `CONTINUATION`.
    opcode: u8,
    held: u64,
}

impl Message {
    fn start_frame(&mut self, last: bool, length: u64, output: &mut BytesMut) {
        Header {
            last,
            opcode: std::mem::replace(&mut self.opcode, CONTINUATION),
            length,
            mask: None,
        }
        .write(output);
    }
}

pub(super) struct Header {
    pub last: bool,
    pub opcode: u8,
    pub length: u64,
    pub mask: Option<[u8; MASK_BYTES]>,
}

impl Header {
    pub const MAX_BYTES: usize = 10 + MASK_BYTES;

    /// The header at the start of `bytes` and its size, if all of it is there (RFC 6455, 5.2).
    pub fn parse(bytes: &[u8]) -> Result<Option<(Self, usize)>, FrameError> {
        let &[first, second, ..] = bytes else { return Ok(None) };
        if first & RESERVED != 0 {
            return Err(FrameError("it uses an extension that was not agreed"));
        }
        let (is_masked, second) = (second & MASKED != 0, second & !MASKED);
        let size = match second {
            LENGTH_16 => 4,
            LENGTH_64 => 10,
            _ => 2,
        };
        let Some(mut extended) = bytes.get(2..size) else { return Ok(None) };
        let length = if extended.is_empty() { second.into() } else { extended.get_uint(size - 2) };
        let mask = bytes[size..].first_chunk().copied().filter(|_| is_masked);
        if is_masked && mask.is_none() {
            return Ok(None);
        }
        let header = Self { last: first & LAST != 0, opcode: first & OPCODE, length, mask };
        let longest =
            if header.opcode & CONTROL != 0 { u64::from(LENGTH_16 - 1) } else { i64::MAX as u64 };
        if length > longest {
            return Err(FrameError("it is too long"));
        }
        Ok(Some((header, size + mask.map_or(0, |_| MASK_BYTES))))
    }

    pub fn write(&self, output: &mut BytesMut) {
        output.put_u8(if self.last { LAST | self.opcode } else { self.opcode });
        let masked = self.mask.map_or(0, |_| MASKED);
        if self.length < LENGTH_16.into() {
            output.put_u8(masked | self.length as u8);
        } else if let Ok(length) = u16::try_from(self.length) {
            output.put_u8(masked | LENGTH_16);
            output.put_u16(length);
        } else {
            output.put_u8(masked | LENGTH_64);
            output.put_u64(self.length);
        }
        output.extend(self.mask.into_iter().flatten());
    }
}

const LAST: u8 = 0x80;
const RESERVED: u8 = 0x70;
const OPCODE: u8 = 0x0f;
pub(super) const CONTROL: u8 = 0x08;
pub(super) const MASK_BYTES: usize = 4;
pub(super) const CONTINUATION: u8 = 0;
const MASKED: u8 = 0x80;
const LENGTH_16: u8 = 126;
const LENGTH_64: u8 = 127;

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &[u8] = b"canary-0123456789abcdef";
    const TEXT: u8 = 1;
    const PING: u8 = 9;

    fn frame(last: bool, opcode: u8, payload: &[u8]) -> Vec<u8> {
        let mut bytes = BytesMut::new();
        Header { last, opcode, length: payload.len() as u64, mask: None }.write(&mut bytes);
        [&bytes[..], payload].concat()
    }

    fn scrubber() -> Arc<Scrubber> {
        Arc::new(Scrubber::new(&[KEY]))
    }

    /// Whole messages and control frames, in the order in which they end.
    fn messages(mut bytes: &[u8]) -> Vec<(u8, Vec<u8>)> {
        let (mut done, mut open) = (Vec::new(), None);
        while !bytes.is_empty() {
            let (header, size) = Header::parse(bytes).unwrap().unwrap();
            let (payload, rest) = bytes[size..].split_at(header.length as usize);
            bytes = rest;
            if header.opcode & CONTROL != 0 {
                done.push((header.opcode, payload.to_vec()));
                continue;
            }
            assert_eq!(header.opcode == CONTINUATION, open.is_some());
            open.get_or_insert((header.opcode, Vec::new())).1.extend_from_slice(payload);
            done.extend(open.take_if(|_| header.last));
        }
        assert_eq!(open, None);
        done
    }

    #[test]
    fn a_key_is_masked_across_fragments_reads_and_pings() {
        let scrubber = scrubber();
        let text = [b"key=", KEY, b" canary-"].concat();
        let expected =
            [(PING, scrubber.scrub(KEY).unwrap()), (TEXT, scrubber.scrub(&text).unwrap())];
        for cut in 0..=text.len() {
            let sent = [
                frame(false, TEXT, &text[..cut]),
                frame(true, PING, KEY),
                frame(true, 0, &text[cut..]),
            ]
            .concat();
            for read in [1, 5, sent.len()] {
                let mut frames = FrameScrubber::default();
                let got: Vec<u8> = sent
                    .chunks(read)
                    .flat_map(|part| frames.push(part, &scrubber).unwrap())
                    .collect();
                assert_eq!(messages(&got), expected, "cut {cut}, reads of {read}");
                assert_eq!(frames.hits(), 2);
            }
        }
    }

    #[test]
    fn clean_frames_pass_unchanged() {
        let sent =
            [0, 125, 126, 70_000].map(|length| frame(true, TEXT, &vec![b'c'; length])).concat();
        let (mut frames, scrubber) = (FrameScrubber::default(), scrubber());
        let got: Vec<u8> =
            sent.chunks(999).flat_map(|part| frames.push(part, &scrubber).unwrap()).collect();
        assert_eq!(got, sent);
    }

    #[test]
    fn frames_that_could_hide_a_key_are_errors() {
        let cases: [&[u8]; 4] =
            [&[0xc1, 0], &[0x81, 0x80, 0, 0, 0, 0], &[0x80, 0], &[0x89, 126, 1, 0]];
        for bytes in cases {
            FrameScrubber::default().push(bytes, &scrubber()).unwrap_err();
        }
    }
}
