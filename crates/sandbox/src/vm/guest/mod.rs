//! The inside of a VM: this binary as PID 1.
//!
//! One thread runs the agent that namespace sandboxes have, and the others join it to the link.

mod boot;
mod command;
mod identity;
mod ports;
mod tracing;
mod trees;
mod warm_up;
mod workload;

use std::fs::File;
use std::io::{self, Read};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use serde::Serialize;

use super::link::{Link, Stream};
use super::protocol::{self, Preparation, Reply, Request};
use super::staged;
use crate::agent::{Agent, Streams};
use crate::locks::locked;
use command::{Ends, Relay};
use ports::HostPorts;
use tracing::Tracers;
use trees::Trees;
use workload::Workload;

/// On the kernel's command line, from where it comes into the environment of PID 1.
pub(super) const MARK: &str = "STOCKADE_VM";
/// The agent trusts the host.
const ANY_LENGTH: usize = usize::MAX;
const CONNECT_PAUSE: Duration = Duration::from_millis(10);

struct Guest {
    agent: Mutex<Agent>,
    workload: Workload,
    trees: Trees,
    host_ports: HostPorts,
    tracers: Tracers,
    /// The first that was started.
    main_command: OnceLock<Weak<Relay>>,
}

/// Never returns in a process that is a VM's PID 1.
pub fn run_if_guest() {
    if !rustix::process::getpid().is_init() || std::env::var_os(MARK).is_none() {
        return;
    }
    survive_hangups();
    if let Err(cause) = run() {
        eprintln!("the guest agent failed: {cause}");
        let _ = rustix::termios::tcdrain(rustix::stdio::stderr());
    }
    // An exit would bury that line under a kernel panic. QEMU ends rather than restart.
    let _ = rustix::system::reboot(rustix::system::RebootCommand::Restart);
    std::process::exit(1);
}

/// PID 1 leads a terminal's session, so it gets SIGHUP when that closes. The kernel spares it only
/// if its main thread has the signal unblocked just then, which it has not while it starts a thread.
fn survive_hangups() {
    // Unlike SIG_IGN, a handler is not passed on to commands.
    extern "C" fn pass_over(_: libc::c_int) {}
    // SAFETY: the handler does nothing, and has the signature that the C library expects.
    unsafe { libc::signal(libc::SIGHUP, pass_over as extern "C" fn(_) as libc::sighandler_t) };
}

fn run() -> io::Result<()> {
    let port = boot::bring_up()?;
    let (workload, agent) = Workload::start()?;
    let (trees, host_ports, tracers, main_command) = Default::default();
    let guest = Arc::new(Guest {
        agent: Mutex::new(agent),
        workload,
        trees,
        host_ports,
        tracers,
        main_command,
    });
    Link::new(port.try_clone()?).follow_host(io::BufReader::new(Port(port)), |streams| {
        let guest = Arc::clone(&guest);
        // A request that fails closes its streams, which tells the host.
        let _ = std::thread::Builder::new().spawn(move || guest.serve(streams));
    })
}

impl Guest {
    fn serve(self: &Arc<Self>, streams: Vec<Stream>) -> io::Result<()> {
        let mut streams = streams.into_iter();
        let Some(first) = streams.next() else { return Ok(()) };
        let stream = &first;
        match protocol::receive(stream, ANY_LENGTH)? {
            Request::Stage(files) => reply(
                stream,
                staged::receive(&files, stream).and_then(|()| warm_up::before_snapshot()),
            ),
            Request::Trace(scope) => self.tracers.begin(scope, &self.agent, first),
            Request::Prepare(preparation) => {
                if preparation.is_first() {
                    let guest = Arc::clone(self);
                    std::thread::Builder::new()
                        .spawn(move || warm_up::rehearse_start(&guest.agent))?;
                }
                reply(stream, self.prepare(*preparation, stream, ends(streams)))
            }
            Request::Start(command) => {
                let ends =
                    ends([first].into_iter().chain(streams)).ok_or(io::ErrorKind::InvalidInput)?;
                let streams = command.streams.clone();
                let mut agent = locked(&self.agent);
                agent.set_owner(command.user.map_or(0, |(uid, _)| uid));
                let started = agent.start(command);
                drop(agent);
                command::relay(started, streams, ends, |relay| {
                    self.main_command.get_or_init(|| Arc::downgrade(relay));
                })
            }
            Request::Connect(address) => ports::connect(address, stream),
            Request::SetClock(now) => reply(stream, identity::correct_clock(now)),
            Request::Freeze => reply(stream, self.workload.freeze(true)),
            Request::Thaw(now) => {
                reply(stream, identity::correct_clock(now).and(self.workload.freeze(false)))
            }
            Request::Finish => reply(stream, self.workload.finish()),
            Request::SendChanges { slot } => self.trees.send_changes(slot, stream),
        }
    }

    fn prepare(
        &self,
        preparation: Preparation,
        stream: &Stream,
        adopter: Option<Ends>,
    ) -> io::Result<Option<Streams>> {
        identity::renew(&preparation).map_err(during("take on a new identity"))?;
        let Preparation { furnishing, trees, .. } = &preparation;
        staged::receive(&furnishing.trust, stream).map_err(during("write the trusted roots"))?;
        furnishing.apply().map_err(during("write the account and the settings"))?;
        self.trees.place(trees, (furnishing.account.uid, furnishing.account.gid), stream)?;
        self.host_ports.open(&preparation.host_ports).map_err(during("open a host port"))?;
        self.workload.limit(preparation.processes).map_err(during("limit the processes"))?;
        let adopted = self.main_command.get().and_then(Weak::upgrade).zip(adopter);
        let adopted =
            adopted.map(|(relay, ends)| relay.adopt(ends).map(|()| relay.streams.clone()));
        self.workload.freeze(false).and(adopted.transpose())
    }
}

fn ends(mut streams: impl Iterator<Item = Stream>) -> Option<Ends> {
    Some(Ends { main: streams.next()?, stdin: streams.next()?, keyboard: streams.next()? })
}

fn reply<T: Serialize>(stream: &Stream, outcome: io::Result<T>) -> io::Result<()> {
    let reply: Reply<T> = outcome.map_err(|cause| cause.to_string());
    protocol::send(stream, &reply)
}

/// `action` completes "could not ...".
fn during<E: Into<io::Error>>(action: impl std::fmt::Display) -> impl Fn(E) -> io::Error {
    move |cause| io::Error::other(format!("could not {action}: {}", cause.into()))
}

/// The port reads as ended until the kernel has heard that the host is there.
struct Port(File);

impl Read for Port {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer)? {
                0 => std::thread::sleep(CONNECT_PAUSE),
                length => return Ok(length),
            }
        }
    }
}
