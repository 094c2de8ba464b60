//! Joins one command's pipes, terminal and channel to its streams of the link.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::Builder;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionread, retry_on_intr};

use super::ANY_LENGTH;
use crate::agent::{self, Process, ProcessEvent, Streams};
use crate::attach::pipes::write_all;
use crate::channel::Channel;
use crate::locks::locked;
use crate::vm::link::{Stream, is_orphaned};
use crate::vm::protocol::{
    self, CAREFUL_CHUNKS, Control, INPUT_CHUNK_BYTES, Note, OUTLETS, Output, TERMINAL,
};

/// With its framing, it still fits one frame of the link.
const CHUNK_BYTES: usize = 31 << 10;
const PIPE_BYTES: usize = 64 << 10;
/// More than a terminal can hold, so that a command's last output is whole.
const FINAL_TERMINAL_BYTES: usize = 1 << 20;
/// Nothing announces a change of a terminal's modes.
const RECHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// In a clone nobody is at the other end, unless the host adopts the command. It then carries on:
/// its output is thrown away, and its input stays open and silent.
pub(super) struct Relay {
    pub streams: Streams,
    ends: Mutex<Arc<Ends>>,
    channel: Channel,
    /// The outlets that nobody reads any more.
    shut: [AtomicBool; OUTLETS],
    input: Mutex<Input>,
    keys: Option<File>,
}

/// The streams that lead to whoever attends to a command.
pub(super) struct Ends {
    pub main: Stream,
    pub stdin: Stream,
    pub keyboard: Stream,
}

struct Input {
    pipe: Option<OwnedFd>,
    written: u64,
}

/// Returns once the command has ended. `announce` is shown its relay first.
pub(super) fn relay(
    started: io::Result<Process>,
    streams: Streams,
    ends: Ends,
    announce: impl FnOnce(&Arc<Relay>),
) -> io::Result<()> {
    let Process { channel, stdin, stdout, stderr, terminal } = match started {
        Ok(process) => process,
        Err(cause) => {
            let os_error = cause.raw_os_error().unwrap_or(libc::EINVAL);
            let event = Note::Event(ProcessEvent::NotStarted { os_error });
            return Output::send_note(&ends.main, &event);
        }
    };
    // The host needs the modes only of a command that shares its terminal with a pipeline.
    let alone = [streams.stdin, streams.stdout] == [agent::Stream::Terminal; 2];
    let follows_modes = terminal.is_some() && !alone;
    let relay = Arc::new(Relay {
        keys: terminal.as_ref().map(OwnedFd::try_clone).transpose()?.map(File::from),
        ends: Mutex::new(Arc::new(ends)),
        shut: Default::default(),
        input: Mutex::new(Input { pipe: stdin, written: 0 }),
        streams,
        channel,
    });
    announce(&relay);
    let outlets = [stdout, stderr, terminal];
    let outcome = relay.listen().and_then(|()| relay.report(outlets, follows_modes));
    let ends = relay.ends();
    ends.main.end();
    [&ends.main, &ends.stdin, &ends.keyboard].into_iter().for_each(Stream::cut);
    outcome
}

impl Relay {
    /// Gives a command that came with the snapshot to this clone's host.
    pub fn adopt(self: &Arc<Self>, ends: Ends) -> io::Result<()> {
        *locked(&self.ends) = Arc::new(ends);
        locked(&self.input).written = 0;
        self.listen()
    }

    fn ends(&self) -> Arc<Ends> {
        Arc::clone(&locked(&self.ends))
    }

    fn listen(self: &Arc<Self>) -> io::Result<()> {
        let spawn = |work: fn(&Self, &Ends)| {
            let (relay, ends) = (Arc::clone(self), self.ends());
            Builder::new().spawn(move || work(&relay, &ends)).map(drop)
        };
        spawn(|relay, ends| relay.obey(&ends.main))?;
        if self.streams.stdin == agent::Stream::Pipe {
            spawn(|relay, ends| relay.feed(&ends.stdin))?;
        }
        if self.keys.is_some() {
            spawn(|relay, ends| {
                let _ =
                    relay.keys.as_ref().map(|mut keys| io::copy(&mut &ends.keyboard, &mut keys));
            })?;
        }
        Ok(())
    }

    fn obey(&self, main: &Stream) {
        loop {
            match protocol::receive(main, ANY_LENGTH) {
                // If the command has just ended, `report` says so.
                Ok(Control::Process(request)) => drop(self.channel.send(&request)),
                Ok(Control::Shut(outlet)) => self.shut[outlet].store(true, Ordering::Relaxed),
                Err(error) if is_orphaned(&error) => return,
                // The agent hangs up on a command whose starter has gone.
                Err(_) => break,
            }
        }
        let _ = rustix::net::shutdown(&self.channel, rustix::net::Shutdown::Both);
    }

    fn feed(&self, from: &Stream) {
        if !self.pass_input(from).is_err_and(|error| is_orphaned(&error)) {
            let mut input = locked(&self.input);
            input.written = input.taken();
            input.pipe = None;
            drop(input);
            from.end();
        }
    }

    /// At first each chunk is acknowledged once it has been read, so that the host can leave
    /// what the command never reads to the next reader.
    fn pass_input(&self, mut from: &Stream) -> io::Result<()> {
        let mut chunk = protocol::receive_bytes(from, ANY_LENGTH)?;
        let pipe = locked(&self.input).pipe.as_ref().ok_or(Errno::BADF)?.try_clone()?;
        // With room for one buffer, the pipe is writable exactly when it is empty. This fails only
        // if it came with a snapshot and holds more.
        let _ = rustix::pipe::fcntl_setpipe_size(&pipe, INPUT_CHUNK_BYTES);
        let await_room = || {
            let mut wait = [PollFd::new(&pipe, PollFlags::OUT)];
            retry_on_intr(|| poll(&mut wait, None)).map(|_| wait[0].revents() == PollFlags::OUT)
        };
        for sent in 1..=CAREFUL_CHUNKS {
            await_room()?;
            let mut input = locked(&self.input);
            write_all(pipe.as_fd(), &chunk)?;
            input.written += chunk.len() as u64;
            drop(input);
            if !await_room()? && ioctl_fionread(&pipe)? > 0 {
                return Ok(());
            }
            protocol::send_bytes(from, &[])?;
            if sent < CAREFUL_CHUNKS {
                chunk = protocol::receive_bytes(from, ANY_LENGTH)?;
            }
        }
        rustix::pipe::fcntl_setpipe_size(&pipe, PIPE_BYTES)?;
        chunk.resize(CHUNK_BYTES, 0);
        loop {
            match from.read(&mut chunk)? {
                0 => return Ok(()),
                length => write_all(pipe.as_fd(), &chunk[..length])?,
            }
        }
    }

    /// Returns once the command has ended, and so has all that it left writing.
    fn report(
        &self,
        mut outlets: [Option<OwnedFd>; OUTLETS],
        follows_modes: bool,
    ) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        let (mut running, mut modes) = (true, None);
        while running || outlets.iter().any(Option::is_some) {
            let open = outlets.iter().flatten().map(AsFd::as_fd);
            let channel = running.then(|| self.channel.as_fd());
            let mut waits: Vec<_> =
                open.chain(channel).map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            let recheck = (follows_modes && running).then_some(&RECHECK);
            retry_on_intr(|| poll(&mut waits, recheck))?;
            let ready: Vec<bool> = waits.iter().map(|wait| !wait.revents().is_empty()).collect();
            let mut ready = ready.into_iter();

            if let Some(terminal) = outlets[TERMINAL].as_ref().filter(|_| follows_modes) {
                let now = rustix::termios::tcgetattr(terminal)?.local_modes.bits();
                if modes.replace(now) != Some(now) {
                    self.note(Note::Modes(now))?;
                }
            }
            for (index, outlet) in outlets.iter_mut().enumerate() {
                if outlet.is_some() && ready.next() == Some(true) {
                    self.pass_output(index, outlet, &mut buffer)?;
                }
            }
            if ready.next() == Some(true) {
                let event = self.channel.receive()?;
                running = matches!(event, ProcessEvent::Stopped);
                self.flush(&mut outlets, &mut buffer)?;
                let taken = locked(&self.input).taken();
                if !running && taken > 0 {
                    self.note(Note::InputTaken(taken))?;
                }
                self.note(Note::Event(event))?;
            }
        }
        Ok(())
    }

    /// Passes on what was written before an event, and little that a background process adds.
    fn flush(&self, outlets: &mut [Option<OwnedFd>], buffer: &mut [u8]) -> io::Result<()> {
        let is_ready = |fd: &OwnedFd| {
            poll(&mut [PollFd::new(fd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
        };
        for (index, outlet) in outlets.iter_mut().enumerate() {
            let mut left = match outlet {
                Some(_) if index == TERMINAL => FINAL_TERMINAL_BYTES,
                Some(pipe) => ioctl_fionread(pipe)? as usize,
                None => 0,
            };
            while left > 0 && outlet.as_ref().is_some_and(is_ready) {
                left = left.saturating_sub(self.pass_output(index, outlet, buffer)?);
            }
        }
        Ok(())
    }

    fn pass_output(
        &self,
        index: usize,
        outlet: &mut Option<OwnedFd>,
        buffer: &mut [u8],
    ) -> io::Result<usize> {
        let source = outlet.as_ref().filter(|_| !self.shut[index].load(Ordering::Relaxed));
        // A terminal ends with an error.
        let length = source.map_or(0, |fd| rustix::io::read(fd, &mut *buffer).unwrap_or(0));
        if length == 0 {
            *outlet = None;
        }
        unless_orphaned(Output::send_data(&self.ends().main, index, &buffer[..length]))
            .map(|()| length)
    }

    fn note(&self, note: Note) -> io::Result<()> {
        unless_orphaned(Output::send_note(&self.ends().main, &note))
    }
}

impl Input {
    fn taken(&self) -> u64 {
        let pipe = self.pipe.as_ref().filter(|_| self.written > 0);
        self.written.saturating_sub(pipe.and_then(|pipe| ioctl_fionread(pipe).ok()).unwrap_or(0))
    }
}

fn unless_orphaned(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if is_orphaned(&error) { Ok(()) } else { Err(error) })
}
