//! The supervisor's side of the guest agent.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Mutex;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::pty::OpenptFlags;
use rustix::termios::{self, OptionalActions, Winsize};

use super::protocol::{
    Command, ProcessEvent, ProcessRequest, Request, Stream, Streams, TerminalSettings,
};
use crate::channel::{Channel, next_fd};
use crate::locks::locked;
use crate::notify::Listener;
use crate::trace::Traced;

/// A healthy agent answers at once; a frozen or hostile one must not hold its caller.
const AGENT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Agent {
    channel: Mutex<Channel>,
    /// The sandbox's own `/dev/pts`, so that terminals are made without trusting the guest.
    terminals: OwnedFd,
    /// The guest's uid as the supervisor sees it.
    owner: rustix::fs::Uid,
}

/// The near ends of a command's channel and streams.
#[derive(Debug)]
pub struct Process {
    pub(crate) channel: Channel,
    pub stdin: Option<OwnedFd>,
    pub stdout: Option<OwnedFd>,
    pub stderr: Option<OwnedFd>,
    pub terminal: Option<OwnedFd>,
}

/// The ends that the command and its agent hold.
pub(crate) struct FarEnds {
    pub channel: Channel,
    pub streams: [OwnedFd; 3],
    pub terminal: Option<OwnedFd>,
}

#[derive(Debug)]
pub enum Ending {
    /// The exit code, or 128 plus the signal.
    Exited(u8),
    NotStarted(io::Error),
    /// The sandbox ended before the command did.
    Lost,
}

impl Agent {
    pub(crate) fn new(channel: Channel, terminals: OwnedFd, owner: u32) -> io::Result<Self> {
        channel.set_timeout(Some(AGENT_TIMEOUT))?;
        let owner = rustix::fs::Uid::from_raw(owner);
        Ok(Self { channel: Mutex::new(channel), terminals, owner })
    }

    /// The guest gets only new pipes and a new terminal, never a descriptor of the caller's.
    pub fn start(&self, command: Command) -> io::Result<Process> {
        self.start_with(command, &[])
    }

    /// The command finds `inherited` at the numbers from `FIRST_INHERITED` on.
    pub(crate) fn start_with(
        &self,
        command: Command,
        inherited: &[BorrowedFd<'_>],
    ) -> io::Result<Process> {
        let (process, far) = self.open_streams(&command.streams)?;
        let mut fds = vec![far.channel.as_fd()];
        fds.extend(far.streams.iter().map(AsFd::as_fd));
        fds.extend(inherited);
        fds.extend(far.terminal.as_ref().map(AsFd::as_fd));
        self.request(&Request::Start { command, inherited: inherited.len() }, &fds)?;
        Ok(process)
    }

    /// Makes both ends of a command's channel and streams, and starts nothing.
    pub(crate) fn open_streams(&self, streams: &Streams) -> io::Result<(Process, FarEnds)> {
        let (channel, far_channel) = Channel::pair()?;
        channel.set_timeout(Some(AGENT_TIMEOUT))?;
        let terminal = streams.terminal.as_ref().map(|settings| self.open_terminal(settings));
        let (terminal, far_terminal) = terminal.transpose()?.unzip();
        let open = |stream: Stream, guest_reads: bool| match (stream, &far_terminal) {
            (Stream::Terminal, Some(terminal)) => Ok((None, terminal.try_clone()?)),
            (Stream::Terminal, None) => Err(io::Error::from(io::ErrorKind::InvalidInput)),
            (Stream::Pipe, _) => self.open_pipe(guest_reads).map(|(near, far)| (Some(near), far)),
        };
        let (stdin, far_stdin) = open(streams.stdin, true)?;
        let (stdout, far_stdout) = open(streams.stdout, false)?;
        let (stderr, far_stderr) = match streams.stderr {
            Some(stream) => open(stream, false)?,
            None => (None, far_stdout.try_clone()?),
        };
        let streams = [far_stdin, far_stdout, far_stderr];
        let far = FarEnds { channel: far_channel, streams, terminal: far_terminal };
        Ok((Process { channel, stdin, stdout, stderr, terminal }, far))
    }

    /// Who is to own the pipes and terminals of later commands.
    pub(crate) fn set_owner(&mut self, owner: u32) {
        self.owner = rustix::fs::Uid::from_raw(owner);
    }

    /// The descriptor comes from the guest: check it before use.
    pub(crate) fn tcp_socket(&self, ipv6: bool) -> io::Result<OwnedFd> {
        self.ask_for_descriptor(&Request::TcpSocket { ipv6 }, Some(AGENT_TIMEOUT))
    }

    /// For inside a VM, where the host limits the wait.
    pub(crate) fn trace(&self, traced: Traced) -> io::Result<Listener> {
        let listener = self.ask_for_descriptor(&Request::Trace(traced), None).map(Listener::new);
        listener.map_err(|_| {
            io::Error::other(
                "the guest's kernel has no seccomp to trace programs and files with. Use another \
                 kernel, or set `processes` and `files` to false under [audit].",
            )
        })
    }

    fn ask_for_descriptor(
        &self,
        request: &Request,
        timeout: Option<Duration>,
    ) -> io::Result<OwnedFd> {
        let (reply, far) = Channel::pair()?;
        reply.set_timeout(timeout)?;
        self.request(request, &[far.as_fd()])?;
        drop(far);
        next_fd(&mut reply.receive_with::<()>()?.1.into_iter())
    }

    fn request(&self, request: &Request, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        locked(&self.channel).send_with(request, fds)
    }

    fn open_pipe(&self, guest_reads: bool) -> io::Result<(OwnedFd, OwnedFd)> {
        let (reader, writer) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
        // Opening /dev/stdout reopens the pipe, which only its owner may do.
        rustix::fs::fchown(&reader, Some(self.owner), None)?;
        Ok(if guest_reads { (writer, reader) } else { (reader, writer) })
    }

    fn open_terminal(&self, settings: &TerminalSettings) -> io::Result<(OwnedFd, OwnedFd)> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        let near = rustix::fs::openat(&self.terminals, "ptmx", flags, Mode::empty())?;
        rustix::pty::unlockpt(&near)?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let far = rustix::pty::ioctl_tiocgptpeer(&near, flags)?;
        rustix::fs::fchown(&far, Some(self.owner), None)?;
        let mut modes = termios::tcgetattr(&far)?;
        settings.apply_to(&mut modes);
        termios::tcsetattr(&far, OptionalActions::Now, &modes)?;
        termios::tcsetwinsize(&far, window(settings.rows, settings.columns))?;
        Ok((near, far))
    }
}

pub(super) fn window(rows: u16, columns: u16) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}

impl Ending {
    /// Reads one event. `None` means that the process has only stopped.
    pub(crate) fn next_on(channel: &Channel) -> Option<Self> {
        match channel.receive() {
            Ok(ProcessEvent::Stopped) => None,
            Ok(ProcessEvent::Exited { status }) => Some(Self::Exited(status)),
            Ok(ProcessEvent::NotStarted { os_error }) => {
                Some(Self::NotStarted(io::Error::from_raw_os_error(os_error)))
            }
            Err(_) => Some(Self::Lost),
        }
    }
}

/// It is readable when [`Process::try_wait`] has something to read.
impl AsRawFd for Process {
    fn as_raw_fd(&self) -> RawFd {
        self.channel.as_fd().as_raw_fd()
    }
}

impl Process {
    /// `None` while the command has not ended.
    pub fn try_wait(&self) -> Option<Ending> {
        let has_news = || {
            poll(&mut [PollFd::new(&self.channel, PollFlags::IN)], Some(&Default::default()))
                == Ok(1)
        };
        std::iter::from_fn(|| has_news().then(|| Ending::next_on(&self.channel))).flatten().next()
    }

    pub fn signal_group(&self, signal: rustix::process::Signal) -> io::Result<()> {
        self.channel.send(&ProcessRequest::Signal { number: signal.as_raw(), whole_group: true })
    }

    pub fn resize_terminal(&self, rows: u16, columns: u16) -> io::Result<()> {
        self.channel.send(&ProcessRequest::Resize { rows, columns })
    }

    /// Blocks until the command ends.
    pub fn wait(&self) -> Ending {
        loop {
            let mut wait = [PollFd::new(&self.channel, PollFlags::IN)];
            if poll(&mut wait, None).is_ok()
                && let Some(ending) = Ending::next_on(&self.channel)
            {
                return ending;
            }
        }
    }

    /// For handing the process to another program, which calls [`Self::from_descriptors`].
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let streams = [&self.stdin, &self.stdout, &self.stderr, &self.terminal];
        [self.channel.as_fd()]
            .into_iter()
            .chain(streams.into_iter().flatten().map(AsFd::as_fd))
            .collect()
    }

    pub fn from_descriptors(streams: &Streams, fds: Vec<OwnedFd>) -> io::Result<Self> {
        let mut fds = fds.into_iter();
        let channel = next_fd(&mut fds)?.into();
        let mut take = |present: bool| present.then(|| next_fd(&mut fds)).transpose();
        Ok(Self {
            channel,
            stdin: take(streams.stdin == Stream::Pipe)?,
            stdout: take(streams.stdout == Stream::Pipe)?,
            stderr: take(streams.stderr == Some(Stream::Pipe))?,
            terminal: take(streams.terminal.is_some())?,
        })
    }
}
