//! The frames of the link: a kind, a stream, a number, and for data that many bytes.

use std::io::{self, Read};

/// What the guest's driver passes on in one piece.
pub(super) const MAX_DATA_BYTES: usize = (32 << 10) - HEADER_BYTES;
const HEADER_BYTES: usize = 9;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Frame<'a> {
    /// From the host only: the streams of one request, numbered from `first`.
    Open {
        first: u32,
        count: u32,
    },
    Data(u32, &'a [u8]),
    /// The receiver has taken this many bytes, so as many more may be sent.
    Credit(u32, u32),
    /// The sender has no more to say, and still listens.
    End(u32),
    /// The sender has let go of the stream.
    Close(u32),
    /// From the host: send nothing more, so that no snapshot holds half a frame.
    Park,
    Parked,
    /// From the host that parked the guest: carry on.
    Resume,
    /// From the host of a clone: no stream from before has another end.
    Restart,
}

impl<'a> Frame<'a> {
    pub fn encode(self) -> Vec<u8> {
        let (kind, stream, number, data) = match self {
            Self::Open { first, count } => (b'O', first, count, &[][..]),
            Self::Data(stream, data) => (b'D', stream, data.len() as u32, data),
            Self::Credit(stream, bytes) => (b'W', stream, bytes, &[][..]),
            Self::End(stream) => (b'E', stream, 0, &[][..]),
            Self::Close(stream) => (b'C', stream, 0, &[][..]),
            Self::Park => (b'P', 0, 0, &[][..]),
            Self::Parked => (b'p', 0, 0, &[][..]),
            Self::Resume => (b'R', 0, 0, &[][..]),
            Self::Restart => (b'S', 0, 0, &[][..]),
        };
        [&[kind][..], &stream.to_le_bytes(), &number.to_le_bytes(), data].concat()
    }

    pub fn read(port: &mut impl Read, buffer: &'a mut [u8; MAX_DATA_BYTES]) -> io::Result<Self> {
        let mut header = [0; HEADER_BYTES];
        port.read_exact(&mut header)?;
        let [kind, a, b, c, d, number @ ..] = header;
        Ok(match (kind, u32::from_le_bytes([a, b, c, d]), u32::from_le_bytes(number)) {
            (b'O', first, count) => Self::Open { first, count },
            (b'D', stream, length) => {
                let data = buffer.get_mut(..length as usize);
                let data = data.ok_or_else(|| violation("a frame is too long"))?;
                port.read_exact(data)?;
                Self::Data(stream, data)
            }
            (b'W', stream, bytes) => Self::Credit(stream, bytes),
            (b'E', stream, 0) => Self::End(stream),
            (b'C', stream, 0) => Self::Close(stream),
            (b'P', 0, 0) => Self::Park,
            (b'p', 0, 0) => Self::Parked,
            (b'R', 0, 0) => Self::Resume,
            (b'S', 0, 0) => Self::Restart,
            _ => return Err(violation("a frame is of no known kind")),
        })
    }
}

pub(crate) fn violation(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}
