//! Joins a sandboxed command to this process's streams, terminal and signals, so that it behaves
//! as if it had been started directly.

pub(crate) mod pipes;
pub(crate) mod signals;
mod terminal;

use std::io;
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::isatty;

use crate::agent::{Ending, Process, ProcessRequest, Stream, Streams};
use signals::Signals;
use terminal::TerminalRelay;

/// A terminal sends these to every process of the job.
const JOB_SIGNALS: [i32; 3] = [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP];
const PROCESS_SIGNALS: [i32; 3] = [libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2];
const OWN_SIGNALS: [i32; 3] = [libc::SIGWINCH, libc::SIGTSTP, libc::SIGCONT];

pub struct Console {
    signals: Signals,
    streams: Streams,
}

impl Console {
    /// Takes over the process's signals. Call it before any thread is started.
    pub fn capture() -> io::Result<Self> {
        let signals = Signals::capture(&[JOB_SIGNALS, PROCESS_SIGNALS, OWN_SIGNALS].concat())?;
        let kind = |fd| if isatty(fd) { Stream::Terminal } else { Stream::Pipe };
        let identity = |fd| rustix::fs::fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
        let joined = identity(stdout())? == identity(stderr())?;
        let streams = Streams {
            stdin: kind(stdin()),
            stdout: kind(stdout()),
            stderr: (!joined).then(|| kind(stderr())),
            terminal: terminal::settings()?,
        };
        Ok(Self { signals, streams })
    }

    /// What to start the command with.
    pub fn streams(&self) -> Streams {
        self.streams.clone()
    }

    /// Relays until the command ends. `hold` is told when this process suspends and resumes, so
    /// that nothing in the sandbox need run unwatched meanwhile.
    pub fn attach(&self, process: Process, hold: &dyn Fn(bool)) -> io::Result<Ending> {
        let Process { channel, stdin, stdout, stderr, terminal } = process;
        let _pumps = pipes::start(stdin, stdout, stderr)?;
        let mut terminal = terminal.map(TerminalRelay::new).transpose()?;
        // A send fails only when the sandbox is gone, which the next receive reports.
        let tell = |request| drop(channel.send(&request));
        let signal = |number, whole_group| tell(ProcessRequest::Signal { number, whole_group });
        let resize = || {
            if let Some((rows, columns)) = terminal::size() {
                tell(ProcessRequest::Resize { rows, columns });
            }
        };
        loop {
            let recheck = terminal.as_mut().and_then(TerminalRelay::choose_mode);
            let mut waits = [channel.as_fd(), self.signals.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
                .to_vec();
            waits.extend(terminal.iter().flat_map(TerminalRelay::waits));
            rustix::io::retry_on_intr(|| poll(&mut waits, recheck.as_ref()))?;
            let agent_spoke = !waits[0].revents().is_empty();

            let mut suspend = false;
            while let Some(number) = self.signals.next() {
                match number {
                    libc::SIGWINCH | libc::SIGCONT => resize(),
                    // With a terminal, the command stops itself first, and tidies the screen.
                    libc::SIGTSTP if terminal.is_some() => signal(libc::SIGTSTP, true),
                    libc::SIGTSTP => suspend = true,
                    number => signal(number, JOB_SIGNALS.contains(&number)),
                }
            }
            if let Some(terminal) = &mut terminal {
                terminal.relay();
            }
            if agent_spoke {
                match Ending::next_on(&channel) {
                    Some(ending) => return Ok(ending),
                    None => suspend |= terminal.is_some(),
                }
            }
            if suspend {
                terminal.iter_mut().for_each(TerminalRelay::release);
                hold(true);
                signals::suspend_group();
                hold(false);
                terminal.as_mut().and_then(TerminalRelay::choose_mode);
                resize();
                signal(libc::SIGCONT, true);
            }
        }
    }
}
