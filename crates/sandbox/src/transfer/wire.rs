//! The stream, in either direction: a greeting, records, and an end mark.
//!
//! A file's content follows its record in chunks, since it may grow or shrink while it is read.

use std::io::{self, BufReader, BufWriter, Read, Write};

use rustix::fs::{Timespec, Timestamps, UTIME_OMIT};
use serde::{Deserialize, Serialize};

use super::path::{Bytes, MAX_PATH_BYTES, TreePath};

/// Ends in the format's version.
const GREETING: &[u8; 16] = b"stockade-tree-v1";
/// Large enough that system calls are a small part of the cost.
const CHUNK_BYTES: usize = 128 << 10;
const MAX_LINK_BYTES: usize = 4095;
/// The only mode bits that travel.
pub(super) const PERMISSIONS: u32 = 0o777;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Record {
    Folder(Attributes),
    File(Attributes),
    Link(Bytes, Attributes),
    Removed,
    /// The guest could not read this, or something in it.
    Unread,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Attributes {
    pub mode: u32,
    /// Seconds and nanoseconds.
    pub modified: (i64, u32),
}

impl Attributes {
    pub fn times(&self) -> Timestamps {
        Timestamps {
            last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
            last_modification: Timespec {
                tv_sec: self.modified.0,
                tv_nsec: self.modified.1.into(),
            },
        }
    }
}

pub(super) struct Writer<W: Write> {
    out: BufWriter<W>,
    chunk: Vec<u8>,
}

impl<W: Write> Writer<W> {
    pub fn begin(out: W) -> io::Result<Self> {
        let mut out = BufWriter::with_capacity(CHUNK_BYTES, out);
        out.write_all(GREETING)?;
        Ok(Self { out, chunk: vec![0; CHUNK_BYTES] })
    }

    pub fn record(&mut self, path: &TreePath, record: &Record) -> io::Result<()> {
        let (tag, attributes) = match record {
            Record::Folder(attributes) => (b'd', Some(attributes)),
            Record::File(attributes) => (b'f', Some(attributes)),
            Record::Link(_, attributes) => (b'l', Some(attributes)),
            Record::Removed => (b'r', None),
            Record::Unread => (b'u', None),
        };
        self.out.write_all(&[tag])?;
        counted(&mut self.out, path.as_bytes())?;
        if let Record::Link(target, _) = record {
            counted(&mut self.out, &target.0)?;
        }
        if let Some(Attributes { mode, modified: (seconds, nanoseconds) }) = attributes {
            self.out.write_all(&mode.to_le_bytes())?;
            self.out.write_all(&seconds.to_le_bytes())?;
            self.out.write_all(&nanoseconds.to_le_bytes())?;
        }
        Ok(())
    }

    /// Must follow each file's record. `observe` is shown what is sent.
    pub fn content(
        &mut self,
        mut file: impl Read,
        mut observe: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        loop {
            let length = file.read(&mut self.chunk)?;
            observe(&self.chunk[..length]);
            counted(&mut self.out, &self.chunk[..length])?;
            if length == 0 {
                return Ok(());
            }
        }
    }

    pub fn end(mut self) -> io::Result<()> {
        self.out.write_all(b".")?;
        self.out.flush()
    }
}

fn counted(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    out.write_all(&(bytes.len() as u32).to_le_bytes())?;
    out.write_all(bytes)
}

pub(super) struct Reader<R> {
    input: BufReader<R>,
    buffer: Vec<u8>,
}

impl<R: Read> Reader<R> {
    pub fn begin(input: R) -> io::Result<Self> {
        let input = BufReader::with_capacity(CHUNK_BYTES, input);
        let mut reader = Self { input, buffer: vec![0; CHUNK_BYTES] };
        if reader.fixed()? != *GREETING {
            return Err(malformed("the stream is in an unknown format"));
        }
        Ok(reader)
    }

    /// `None` at the end mark. A stream that stops before it is an error.
    pub fn record(&mut self) -> io::Result<Option<(TreePath, Record)>> {
        let [tag] = self.fixed()?;
        if tag == b'.' {
            return Ok(None);
        }
        let path = TreePath::parse(self.counted(MAX_PATH_BYTES)?.to_vec())?;
        let record = match tag {
            b'd' => Record::Folder(self.attributes()?),
            b'f' => Record::File(self.attributes()?),
            b'l' => Record::Link(Bytes(self.counted(MAX_LINK_BYTES)?.to_vec()), self.attributes()?),
            b'r' => Record::Removed,
            b'u' => Record::Unread,
            _ => return Err(malformed("a record is of an unknown kind")),
        };
        Ok(Some((path, record)))
    }

    /// Must follow each file's record.
    pub fn content(&mut self, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        loop {
            match self.counted(CHUNK_BYTES)? {
                [] => return Ok(()),
                chunk => take(chunk)?,
            }
        }
    }

    fn attributes(&mut self) -> io::Result<Attributes> {
        let mode = u32::from_le_bytes(self.fixed()?) & PERMISSIONS;
        match (i64::from_le_bytes(self.fixed()?), u32::from_le_bytes(self.fixed()?)) {
            modified @ (_, ..1_000_000_000) => Ok(Attributes { mode, modified }),
            _ => Err(malformed("a time is out of range")),
        }
    }

    fn counted(&mut self, limit: usize) -> io::Result<&[u8]> {
        let length = u32::from_le_bytes(self.fixed()?) as usize;
        let bytes = self.buffer[..limit].get_mut(..length);
        let bytes = bytes.ok_or_else(|| malformed("a field is too long"))?;
        self.input.read_exact(bytes).map_err(name_the_cut)?;
        Ok(bytes)
    }

    fn fixed<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes).map_err(name_the_cut)?;
        Ok(bytes)
    }
}

fn name_the_cut(error: io::Error) -> io::Error {
    match error.kind() {
        kind @ io::ErrorKind::UnexpectedEof => io::Error::new(kind, "the stream was cut short"),
        _ => error,
    }
}

pub(super) fn malformed(problem: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}
