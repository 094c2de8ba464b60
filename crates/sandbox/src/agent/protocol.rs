//! Messages between the supervisor and the guest agent.

use std::ffi::OsString;

use rustix::termios::{ControlModes, InputModes, LocalModes, OutputModes};
use rustix::termios::{SpecialCodeIndex as Code, Termios};
use serde::{Deserialize, Serialize};

use crate::trace::Traced;

/// The number of a command's first inherited descriptor: above any that the agent itself has open.
pub(crate) const FIRST_INHERITED: i32 = 64;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Comes with the process's own channel, its three streams, the descriptors that it is to
    /// inherit and, if asked for, a terminal.
    Start { command: Command, inherited: usize },
    /// Comes with a channel, on which the agent sends a new TCP socket of the guest's network.
    TcpSocket { ipv6: bool },
    /// In a VM. Comes with a channel, on which the agent sends the listener for later commands.
    Trace(Traced),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Command {
    pub arguments: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub folder: OsString,
    /// The uid and gid to run as. `None` keeps the agent's own.
    pub user: Option<(u32, u32)>,
    pub streams: Streams,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Streams {
    pub stdin: Stream,
    pub stdout: Stream,
    /// `None` joins standard error to standard output, which keeps their order.
    pub stderr: Option<Stream>,
    pub terminal: Option<TerminalSettings>,
}

impl Streams {
    pub const PIPES: Self = Self {
        stdin: Stream::Pipe,
        stdout: Stream::Pipe,
        stderr: Some(Stream::Pipe),
        terminal: None,
    };
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Pipe,
    Terminal,
}

/// The size and modes that a new terminal starts with.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TerminalSettings {
    pub(crate) rows: u16,
    pub(crate) columns: u16,
    modes: [u32; 4],
    keys: [u8; KEYS.len()],
}

const KEYS: [Code; 14] = [
    Code::VINTR,
    Code::VQUIT,
    Code::VERASE,
    Code::VKILL,
    Code::VEOF,
    Code::VTIME,
    Code::VMIN,
    Code::VSTART,
    Code::VSTOP,
    Code::VSUSP,
    Code::VEOL,
    Code::VREPRINT,
    Code::VWERASE,
    Code::VLNEXT,
];

impl TerminalSettings {
    /// As the kernel makes a terminal, but for UTF-8.
    pub fn plain(rows: u16, columns: u16) -> Self {
        let echo = libc::ECHO | libc::ECHOE | libc::ECHOK | libc::ECHOCTL | libc::ECHOKE;
        let modes = [
            libc::ICRNL | libc::IXON | libc::IUTF8,
            libc::OPOST | libc::ONLCR,
            libc::B38400 | libc::CS8 | libc::CREAD,
            libc::ISIG | libc::ICANON | libc::IEXTEN | echo,
        ];
        Self {
            rows,
            columns,
            modes,
            keys: *b"\x03\x1c\x7f\x15\x04\0\x01\x11\x13\x1a\0\x12\x17\x16",
        }
    }

    pub(crate) fn new(from: &Termios, rows: u16, columns: u16) -> Self {
        let modes = [
            from.input_modes.bits(),
            from.output_modes.bits(),
            from.control_modes.bits(),
            from.local_modes.bits(),
        ];
        Self { rows, columns, modes, keys: KEYS.map(|key| from.special_codes[key]) }
    }

    pub(crate) fn apply_to(&self, termios: &mut Termios) {
        let [input, output, control, local] = self.modes;
        termios.input_modes = InputModes::from_bits_retain(input);
        termios.output_modes = OutputModes::from_bits_retain(output);
        termios.control_modes = ControlModes::from_bits_retain(control);
        termios.local_modes = LocalModes::from_bits_retain(local);
        for (key, value) in KEYS.into_iter().zip(self.keys) {
            termios.special_codes[key] = value;
        }
    }
}

/// To the agent, about one process.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ProcessRequest {
    Signal { number: i32, whole_group: bool },
    Resize { rows: u16, columns: u16 },
}

/// From the agent, about one process.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ProcessEvent {
    NotStarted {
        os_error: i32,
    },
    Stopped,
    /// As a shell reports it: the exit code, or 128 plus the signal.
    Exited {
        status: u8,
    },
}
