//! Puts the frames of a WebSocket together into whole messages. No I/O.

use bytes::{Buf, BytesMut};

use super::websocket::{CONTINUATION, CONTROL, FrameError, Header, MASK_BYTES};
use crate::limits;

pub const TEXT: u8 = 1;
pub const BINARY: u8 = 2;
pub const CLOSE: u8 = 8;

/// A data message or a control frame.
#[derive(Debug, PartialEq, Eq)]
pub struct Message {
    pub opcode: u8,
    pub payload: Vec<u8>,
    /// Set on what a client sends.
    pub mask: Option<[u8; MASK_BYTES]>,
}

#[derive(Default)]
pub struct Assembler {
    input: BytesMut,
    unfinished: Option<Message>,
}

impl Message {
    pub fn is_control(&self) -> bool {
        self.opcode & CONTROL != 0
    }

    /// As one frame.
    pub fn into_frame(mut self) -> BytesMut {
        let mut frame = BytesMut::with_capacity(self.payload.len() + Header::MAX_BYTES);
        let length = self.payload.len() as u64;
        Header { last: true, opcode: self.opcode, length, mask: self.mask }.write(&mut frame);
        toggle_mask(&mut self.payload, self.mask);
        frame.extend_from_slice(&self.payload);
        frame
    }
}

impl Assembler {
    pub fn push(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    /// In bytes.
    pub fn held(&self) -> usize {
        self.input.len() + self.unfinished.as_ref().map_or(0, |message| message.payload.len())
    }

    /// `None` when more input is needed.
    pub fn next(&mut self) -> Result<Option<Message>, FrameError> {
        while let Some((Header { last, opcode, length, mask }, size)) = Header::parse(&self.input)?
        {
            let so_far = self.unfinished.as_ref().map_or(0, |message| message.payload.len());
            if length > (limits::WHOLE_BODY_BYTES - so_far) as u64 {
                return Err(FrameError("its message is too long"));
            }
            let Some(payload) = self.input.get_mut(size..size + length as usize) else { break };
            toggle_mask(payload, mask);
            let mut message = match (opcode, self.unfinished.is_some()) {
                (_, _) if opcode & CONTROL != 0 && last => None,
                (CONTINUATION, true) => self.unfinished.take(),
                (1..CONTROL, false) => None,
                _ => return Err(FrameError("its fragments are out of order")),
            }
            .unwrap_or(Message { opcode, payload: Vec::new(), mask });
            message.payload.extend_from_slice(payload);
            self.input.advance(size + length as usize);
            if last {
                return Ok(Some(message));
            }
            self.unfinished = Some(message);
        }
        Ok(None)
    }
}

fn toggle_mask(payload: &mut [u8], mask: Option<[u8; MASK_BYTES]>) {
    let Some(mask) = mask else { return };
    payload.iter_mut().enumerate().for_each(|(at, byte)| *byte ^= mask[at % MASK_BYTES]);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(opcode: u8, payload: &str) -> Message {
        Message { opcode, payload: payload.into(), mask: Some([1, 2, 3, 4]) }
    }

    #[test]
    fn masked_fragments_are_joined_around_a_control_frame_wherever_reads_are_cut() {
        let mut first = message(TEXT, "hel").into_frame();
        first[0] &= 0x7f;
        let ping = message(9, "?").into_frame();
        let sent = [first, ping, message(CONTINUATION, "lo").into_frame()].concat();
        for read in 1..=sent.len() {
            let (mut assembler, mut got) = (Assembler::default(), Vec::new());
            for part in sent.chunks(read) {
                assembler.push(part);
                got.extend(std::iter::from_fn(|| assembler.next().unwrap()));
            }
            assert_eq!(got, [message(9, "?"), message(TEXT, "hello")]);
        }
    }

    #[test]
    fn an_overlong_message_or_a_stray_fragment_is_an_error() {
        for bytes in [&[0x81, 127, 0, 0, 0, 1, 0, 0, 0, 0][..], &[0x80, 0], &[0x09, 0]] {
            let mut assembler = Assembler::default();
            assembler.push(bytes);
            assembler.next().unwrap_err();
        }
    }
}
