//! Stands where the agent of a namespace sandbox would, at the far ends of a command's pipes,
//! terminal and channel, and joins them to the link.

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::thread::Builder;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, read, retry_on_intr};
use rustix::pipe::{PipeFlags, SpliceFlags};
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex};

use super::link::{Link, Stream};
use super::protocol::{
    self, CAREFUL_CHUNKS, Control, INPUT_CHUNK_BYTES, Note, OUTLETS, Output, TERMINAL,
};
use crate::agent::{self, FarEnds, ProcessEvent, Streams};
use crate::attach::pipes::write_all;
use crate::channel::Channel;
use crate::locks::locked;
use crate::worker::{Stop, Worker};

const CHUNK_BYTES: usize = 32 << 10;
/// In place of Ctrl-D, which the kernel would swallow even here. UTF-8 never has this byte.
const NO_KEY: u8 = 0xff;

struct Relay {
    main: Stream,
    stdin: Stream,
    keyboard: Stream,
    channel: Channel,
    input: Mutex<Input>,
}

/// What was offered to the guest stays in the pipe until the command has read it.
struct Input {
    pipe: Option<OwnedFd>,
    offered: u64,
    consumed: u64,
}

/// The three lead to a command that the guest runs with streams of these `kinds`.
pub(super) fn start(
    link: &Arc<Link>,
    [main, stdin, keyboard]: [Stream; 3],
    kinds: &Streams,
    far: FarEnds,
) -> io::Result<()> {
    let Streams { stdin: source, stdout: sink, stderr: errors, .. } = *kinds;
    let FarEnds { channel, streams: [input, output, error], terminal } = far;
    let pipe = |kind, fd| (kind == Some(agent::Stream::Pipe)).then_some(fd);
    if let Some(terminal) = &terminal {
        make_transparent(terminal, None)?;
    }

    let input = Mutex::new(Input { pipe: pipe(Some(source), input), offered: 0, consumed: 0 });
    let relay = Arc::new(Relay { main, stdin, keyboard, channel, input });
    let mut workers = Vec::new();
    let feeder = locked(&relay.input).pipe.as_ref().map(OwnedFd::try_clone).transpose()?;
    if let Some(pipe) = feeder {
        let relay = Arc::clone(&relay);
        workers.push(Worker::start(move |stop| relay.feed(&pipe, stop))?);
    }
    if let Some(keys) = terminal.as_ref().map(OwnedFd::try_clone).transpose()? {
        let relay = Arc::clone(&relay);
        workers.push(Worker::start(move |stop| pump(&keys, &relay.keyboard, stop))?);
    }
    let (requests, link) = (Arc::clone(&relay), Arc::clone(link));
    workers.push(Worker::start(move |stop| requests.pass_requests(stop))?);
    let outlets = [pipe(Some(sink), output), pipe(errors, error), terminal];
    let follow = move || {
        if let Err(cause) = relay.follow(outlets)
            && cause.kind() == io::ErrorKind::InvalidData
        {
            link.fail(&cause);
        }
        [&relay.main, &relay.stdin, &relay.keyboard].into_iter().for_each(Stream::cut);
        // Whoever still waits for the command finds it lost.
        let _ = rustix::net::shutdown(&relay.channel, rustix::net::Shutdown::Both);
        drop(workers);
    };
    Builder::new().spawn(follow).map(drop)
}

impl Relay {
    fn follow(&self, mut outlets: [Option<OwnedFd>; OUTLETS]) -> io::Result<()> {
        loop {
            match Output::receive(&self.main)? {
                Output::Data(index, data) if data.is_empty() => outlets[index] = None,
                Output::Data(index, data) => {
                    if outlets[index].take_if(|fd| write_all(fd.as_fd(), &data).is_err()).is_some()
                    {
                        // The guest may have closed the stream, with its last events still to come.
                        let _ = protocol::send(&self.main, &Control::Shut(index));
                    }
                }
                Output::Note(Note::Modes(modes)) => {
                    let modes = Some(LocalModes::from_bits_retain(modes));
                    let _ = outlets[TERMINAL].as_ref().map(|fd| make_transparent(fd, modes));
                }
                Output::Note(Note::InputTaken(total)) => locked(&self.input).consume_to(total)?,
                Output::Note(Note::Event(event)) => {
                    if !matches!(event, ProcessEvent::Stopped) {
                        locked(&self.input).pipe = None;
                    }
                    self.channel.send(&event)?;
                }
            }
        }
    }

    fn pass_requests(&self, stop: &Stop) -> io::Result<()> {
        while stop.wait_for(self.channel.as_fd(), PollFlags::IN)?.is_some() {
            let request = self.channel.receive().inspect_err(|_| self.main.cut())?;
            protocol::send(&self.main, &Control::Process(request))?;
        }
        Ok(())
    }

    fn feed(&self, pipe: &OwnedFd, stop: &Stop) -> io::Result<()> {
        let (copy, copier) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        let mut chunk = [0; INPUT_CHUNK_BYTES];
        for _ in 0..CAREFUL_CHUNKS {
            if stop.wait_for(pipe.as_fd(), PollFlags::IN)?.is_none() {
                return Ok(());
            }
            let mut input = locked(&self.input);
            let length = rustix::pipe::tee(pipe, &copier, chunk.len(), SpliceFlags::NONBLOCK)?;
            input.offered += length as u64;
            drop(input);
            if length == 0 {
                self.stdin.end();
                return Ok(());
            }
            let length = read(&copy, &mut chunk)?;
            protocol::send_bytes(&self.stdin, &chunk[..length])?;
            protocol::receive_bytes(&self.stdin, 0)?;
            locked(&self.input).consume_to(u64::MAX)?;
        }
        locked(&self.input).pipe = None;
        pump(pipe, &self.stdin, stop)
    }
}

impl Input {
    /// `total` is the guest's word, so no more is taken than is known to be there.
    fn consume_to(&mut self, total: u64) -> io::Result<()> {
        let length = total.min(self.offered).saturating_sub(self.consumed) as usize;
        if let Some(pipe) = self.pipe.as_ref().filter(|_| length > 0) {
            self.consumed += read(pipe, &mut vec![0; length][..])? as u64;
        }
        Ok(())
    }
}

/// Gathers what comes in quick succession, since each frame costs the guest an interrupt.
fn pump(source: &OwnedFd, mut stream: &Stream, stop: &Stop) -> io::Result<()> {
    let is_ready =
        || poll(&mut [PollFd::new(source, PollFlags::IN)], Some(&Default::default())) == Ok(1);
    let mut buffer = vec![0; CHUNK_BYTES];
    while stop.wait_for(source.as_fd(), PollFlags::IN)?.is_some() {
        let mut length = 0;
        let ended = loop {
            match retry_on_intr(|| read(source, &mut buffer[length..])) {
                Ok(0) | Err(Errno::IO) => break true,
                more => length += more?,
            }
            if length == buffer.len() || !is_ready() {
                break false;
            }
        };
        stream.write_all(&buffer[..length])?;
        if ended {
            stream.end();
            break;
        }
    }
    Ok(())
}

/// The guest's terminal does the editing, the echo and the signals. This one passes every byte as
/// it is, and only shows whether the guest's is in line mode.
fn make_transparent(terminal: &OwnedFd, guests: Option<LocalModes>) -> io::Result<()> {
    let mut modes = termios::tcgetattr(terminal)?;
    let shown = guests.unwrap_or(modes.local_modes) & (LocalModes::ICANON | LocalModes::ECHO);
    modes.make_raw();
    modes.input_modes = termios::InputModes::empty();
    modes.local_modes = LocalModes::EXTPROC | shown;
    modes.special_codes[SpecialCodeIndex::VEOF] = NO_KEY;
    Ok(termios::tcsetattr(terminal, OptionalActions::Now, &modes)?)
}
