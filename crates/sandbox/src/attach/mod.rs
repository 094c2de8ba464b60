//! Joins a sandboxed command to this process's streams, terminal and signals, so that it behaves
//! as if it had been started directly.

mod busy;
pub(crate) mod pipes;
pub(crate) mod signals;
mod terminal;

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::isatty;

use crate::agent::{Ending, Process, ProcessRequest, Stream, Streams};
use crate::worker::Worker;
pub use busy::Delay;
pub use pipes::write_all;
use signals::Signals;
pub use signals::{Alarm, die_of};
use terminal::TerminalRelay;

/// A terminal sends these to every process of the job.
const JOB_SIGNALS: [i32; 3] = [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP];
const PROCESS_SIGNALS: [i32; 3] = [libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2];
const OWN_SIGNALS: [i32; 3] = [libc::SIGWINCH, libc::SIGTSTP, libc::SIGCONT];
const ENDING_SIGNALS: [i32; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
/// How long a reader gets for the last output of a sandbox that was cut short.
const LAST_OUTPUT_PATIENCE: Duration = Duration::from_secs(2);

pub struct Console {
    signals: Signals,
    streams: Streams,
    pumps: Vec<Worker>,
    had_ctrl_c: bool,
}

/// What the sandbox's owner is told while a command is attached.
pub enum Notice {
    /// Nothing in the sandbox need run unwatched until `Resumed`.
    Suspending,
    Resumed,
    /// A signal asks the command to end, which it cannot hear if the sandbox is paused.
    AskedToEnd,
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
        Ok(Self { signals, streams, pumps: Vec::new(), had_ctrl_c: false })
    }

    /// What to start the command with.
    pub fn streams(&self) -> Streams {
        self.streams.clone()
    }

    /// Delivers the output that is left. The reader may have stalled, so signals act as usual now.
    pub fn flush(&mut self, was_cut_short: bool) {
        while self.signals.next().is_some() {}
        signals::release(&ENDING_SIGNALS);
        let pumps = std::mem::take(&mut self.pumps);
        if was_cut_short {
            let (done, finished) = std::sync::mpsc::channel::<()>();
            std::thread::spawn(move || drop((pumps, done)));
            let _ = finished.recv_timeout(LAST_OUTPUT_PATIENCE);
        }
    }

    /// Dies of Ctrl-C if the command did, which is what makes a calling script stop too.
    pub fn pass_on_ctrl_c(&self, status: u8) {
        if self.had_ctrl_c && i32::from(status) == 128 + libc::SIGINT {
            let _ = rustix::process::kill_process(
                rustix::process::getpid(),
                rustix::process::Signal::INT,
            );
        }
    }

    /// Relays until the command ends. Call [`Self::flush`] afterwards.
    pub fn attach(&mut self, process: Process, notify: &dyn Fn(Notice)) -> io::Result<Ending> {
        let Process { channel, stdin, stdout, stderr, terminal } = process;
        self.pumps = pipes::start(stdin, stdout, stderr)?;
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
            while let Some((number, from_terminal)) = self.signals.next_with_sender() {
                self.had_ctrl_c |= from_terminal && number == libc::SIGINT;
                if ENDING_SIGNALS.contains(&number) {
                    notify(Notice::AskedToEnd);
                }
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
                notify(Notice::Suspending);
                signals::suspend_group();
                notify(Notice::Resumed);
                terminal.as_mut().and_then(TerminalRelay::choose_mode);
                resize();
                signal(libc::SIGCONT, true);
            }
        }
    }
}
