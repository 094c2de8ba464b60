//! What the supervisor and the VM's agent say over the link.
//!
//! The host opens a stream and sends a [`Request`]. The agent answers with a [`Reply`].

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::link::{Stream, violation};
use crate::GeneratedFile;
use crate::agent::{Command, ProcessEvent, ProcessRequest};
use crate::image::Furnishing;
use crate::trace::Scope;

/// A saved VM runs the agent that it was saved with. Raise this whenever the link, a message or a
/// type inside one changes.
pub(super) const VERSION: u32 = 3;
/// From the guest. Nothing that it has to say is longer.
pub(super) const MAX_MESSAGE_BYTES: usize = 64 << 10;
/// No more than the smallest pipe holds.
pub(super) const INPUT_CHUNK_BYTES: usize = 4096;
/// This many chunks of standard input are sent one at a time, each once the last has been read.
/// A command that has read them all is taken to want the rest.
pub(super) const CAREFUL_CHUNKS: usize = 16;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    /// Followed by a patch for each file. It is the last request before the first snapshot.
    Stage(Vec<GeneratedFile>),
    /// After the reply, the agent sends each [`crate::trace::Sighting`]. It comes before `Prepare`.
    Trace(Scope),
    /// Followed by a patch for each trust file, then by each new tree. It ends in a thaw.
    /// With three more streams, it adopts the main command if that still runs, and replies with
    /// the kinds of its streams.
    Prepare(Box<Preparation>),
    /// Opens two more streams, for standard input and the keyboard. It has no reply: the agent
    /// sends [`Output`] and the host [`Control`].
    Start(Command),
    /// After the reply, the stream is the connection.
    Connect(SocketAddr),
    /// The time since 1970.
    SetClock(Duration),
    /// Stops the commands, and not the agent.
    Freeze,
    Thaw(Duration),
    /// Kills every command, and replies with [`Metrics`].
    Finish,
    /// It has no reply but the changes.
    SendChanges {
        slot: u32,
    },
}

pub(super) type Reply<T> = Result<T, String>;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Preparation {
    pub entropy: [u8; 32],
    pub now: Duration,
    pub machine_id: String,
    pub furnishing: Furnishing,
    pub processes: Option<u32>,
    pub host_ports: Vec<u16>,
    /// Each after those above it.
    pub trees: Vec<Placement>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Placement {
    pub slot: u32,
    #[serde(with = "raw_path")]
    pub target: PathBuf,
    pub writable: bool,
    /// Otherwise it came with the snapshot.
    pub is_new: bool,
}

/// The guest's own account of itself, which nothing is enforced by.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Metrics {
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    pub processes: u64,
    /// How many processes its kernel has killed for want of memory.
    pub memory_kills: u64,
}

/// Standard output, standard error and the terminal, in this order.
pub(super) const OUTLETS: usize = 3;
pub(super) const TERMINAL: usize = 2;

/// From the agent, about one command. They share a stream so that they keep their order.
pub(super) enum Output {
    /// The outlet has closed if this is empty.
    Data(usize, Vec<u8>),
    Note(Note),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Note {
    Event(ProcessEvent),
    /// The terminal's local modes have changed.
    Modes(u32),
    /// How much of standard input the command has read in all.
    InputTaken(u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Control {
    Process(ProcessRequest),
    /// Nobody reads this outlet any more.
    Shut(usize),
}

impl Preparation {
    /// Whether the snapshot is of a VM that had only booted. Any other holds a workspace.
    pub fn is_first(&self) -> bool {
        self.trees.iter().all(|tree| tree.is_new)
    }
}

impl Output {
    const NOTE: u8 = OUTLETS as u8;

    pub fn send_data(stream: &Stream, outlet: usize, data: &[u8]) -> io::Result<()> {
        send_bytes(stream, &[data, &[outlet as u8]].concat())
    }

    pub fn send_note(stream: &Stream, note: &Note) -> io::Result<()> {
        send_bytes(stream, &[&serde_json::to_vec(note)?[..], &[Self::NOTE]].concat())
    }

    pub fn receive(stream: &Stream) -> io::Result<Self> {
        let mut bytes = receive_bytes(stream, MAX_MESSAGE_BYTES)?;
        match bytes.pop() {
            Some(outlet @ ..Self::NOTE) => Ok(Self::Data(outlet.into(), bytes)),
            Some(Self::NOTE) => parse(&bytes).map(Self::Note),
            _ => Err(violation("a command's output is of no known kind")),
        }
    }
}

pub(super) fn send(stream: &Stream, message: &impl Serialize) -> io::Result<()> {
    send_bytes(stream, &serde_json::to_vec(message)?)
}

pub(super) fn send_bytes(mut stream: &Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(bytes.len() as u32).to_le_bytes(), bytes].concat())
}

pub(super) fn receive<T: DeserializeOwned>(stream: &Stream, limit: usize) -> io::Result<T> {
    parse(&receive_bytes(stream, limit)?)
}

pub(super) fn receive_bytes(mut stream: &Stream, limit: usize) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    if length > limit {
        return Err(violation("a message is too long"));
    }
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

pub(super) fn receive_reply<T: DeserializeOwned>(stream: &Stream) -> io::Result<T> {
    let reply: Reply<T> = receive(stream, MAX_MESSAGE_BYTES)?;
    reply.map_err(|complaint| io::Error::other(printable(&complaint)))
}

/// The guest's words, made safe for a terminal and short enough for a line.
pub(super) fn printable(text: &str) -> String {
    const MAX_CHARACTERS: usize = 400;
    let plain = |c: char| if c == ' ' || c.is_ascii_graphic() { c } else { '?' };
    text.trim().chars().take(MAX_CHARACTERS).map(plain).collect()
}

/// The parser's own message would quote the guest.
fn parse<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    serde_json::from_slice(bytes).map_err(|_| violation("a message is malformed"))
}

/// Serde's own form fails on a path that is not UTF-8.
pub(super) mod raw_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(from).map(PathBuf::from)
    }
}
