//! A VM from its restore to its end.

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::Builder;
use std::time::Duration;

use ipnet::Ipv4Net;
use serde_json::json;
use stockade_policy::Ports;

use super::control::Control;
use super::jail::{Jail, Order};
use super::kit::Kit;
use super::link::Stream;
use super::machine::{self, Origin};
use super::protocol::{self, Metrics, Preparation, Request};
use super::reviewing::{Checkpoints, Keeping};
use super::shares::{self, CopiedOut, Share, Trees};
use super::sightings::Sightings;
use super::snapshot::{DISK_FILE, IMAGE_FILE, Snapshot};
use super::splice::splice;
use super::{clock, disk, relay, staged};
use crate::agent::{Command, Process, ProcessRequest, Streams};
use crate::error::{Result, SandboxError, Step};
use crate::image::Furnishing;
use crate::limits::{EnforcedLimit, Mechanism};
use crate::locks::locked;
use crate::random::random;
use crate::trace::Tracing;
use crate::transfer::{Baseline, Report, apply_changes};
use crate::wall::{RaisedWall, WallPlan};
use crate::worker::Worker;

/// After the commands have been killed, for their last output to arrive.
const LAST_OUTPUT: Duration = Duration::from_secs(2);
/// In seconds. The guest lists a tree once it has unpacked it.
const UNPACK_PATIENCE: u32 = 300;

/// A VM whose state is being loaded. Other start-up work can overlap with that.
pub struct Starting {
    jail: Jail,
    files: Files,
    trees: Trees,
}

/// What makes a clone one sandbox's own.
pub struct Plan {
    pub furnishing: Furnishing,
    pub shares: Vec<Share>,
    pub processes: Option<u32>,
    pub host_ports: Vec<u16>,
    /// Whether [`Vm::adopt`] is to be given the command that a saved VM was running.
    pub adopts: bool,
    pub tracing: Option<Tracing>,
}

/// Dropping it kills QEMU, and copies nothing out.
pub struct Vm {
    pub(super) control: Arc<Control>,
    pub(super) files: Files,
    pub(super) trees: Trees,
    processes: Option<u32>,
    unread: Vec<PathBuf>,
    adoptable: Mutex<Option<([Stream; 3], Streams)>>,
    keeping: Option<Keeping>,
    checkpoints: Mutex<Option<Checkpoints>>,
    killed: OnceLock<()>,
    sightings: Option<Sightings>,
    _clock: Worker,
}

pub(super) struct Files {
    pub kit: Kit,
    pub snapshot: Snapshot,
    pub image: File,
    /// It has no name, so it goes with its last holder, however that ends.
    pub disk: File,
}

#[derive(Debug)]
pub struct Ended {
    /// An error says why the agent did not answer.
    pub metrics: std::result::Result<Metrics, String>,
    pub copies: Vec<CopiedOut>,
}

impl Starting {
    /// The disk is made in `scratch`. Call it from a thread that outlives the VM.
    pub fn new(
        kit: Kit,
        snapshot: Snapshot,
        scratch: &Path,
        cpu_time: Option<f64>,
        network: (WallPlan, &[(Ipv4Net, Ports)]),
    ) -> Result<(Self, RaisedWall)> {
        let folder = &snapshot.folder;
        let image = File::open(folder.join(IMAGE_FILE)).step("open the VM's image")?;
        let copy = || {
            let disk = tempfile::tempfile_in(scratch)?;
            disk::copy_sparse(&File::open(folder.join(DISK_FILE))?, &disk).map(|()| disk)
        };
        let disk = copy().step(format_args!("make the VM's disk in {}", scratch.display()))?;
        let (jail, wall) = Jail::start(Order {
            kit: &kit,
            accelerator: snapshot.accelerator(),
            shape: snapshot.shape(),
            origin: Origin::Restore,
            folder,
            image: &image,
            disk: &disk,
            cpu_time,
            network: Some(network),
        })?;
        let load = || {
            let mut monitor = jail.monitor();
            monitor.plan_migration(true).and_then(|()| monitor.load_file(machine::STATE))
        };
        load().map_err(|cause| jail.error("start the VM", &cause))?;
        let trees = Trees::load(folder)?;
        Ok((Self { jail, files: Files { kit, snapshot, image, disk }, trees }, wall))
    }

    /// No command, new or saved, runs until the guest has its own entropy, name and time.
    pub fn finish(self, mut plan: Plan) -> Result<Vm> {
        let Self { jail, files, mut trees } = self;
        // A mount must come after those above it.
        plan.shares.sort_by_key(|share| share.target.components().count());
        let placements = trees.plan(&plan.shares)?;
        let is_new: Vec<bool> = placements.iter().map(|tree| tree.is_new).collect();
        let trust = staged::take_patches(&mut plan.furnishing.trust, &files.snapshot.folder);

        let begin = || {
            let mut monitor = jail.monitor();
            monitor.await_migration()?;
            monitor.run("cont", json!({}))?;
            jail.link.restart()?;
            let sightings =
                plan.tracing.map(|tracing| Sightings::follow(&jail.link, tracing)).transpose()?;
            let (stream, adopter) = match plan.adopts {
                true => jail.link.open().map(|[stream, a, b, c]| (stream, Some([a, b, c])))?,
                false => jail.link.open().map(|[stream]| (stream, None))?,
            };
            stream.set_patience(Some(UNPACK_PATIENCE));
            let preparation = Preparation {
                entropy: random()?,
                now: clock::now(),
                machine_id: hex::encode(random::<16>()?),
                furnishing: plan.furnishing,
                processes: plan.processes,
                host_ports: plan.host_ports,
                trees: placements,
            };
            protocol::send(&stream, &Request::Prepare(Box::new(preparation)))?;
            trust.iter().try_for_each(|bytes| protocol::send_bytes(&stream, bytes))?;
            io::Result::Ok((stream, adopter, sightings))
        };
        let failed = |cause| jail.error("start the VM", &cause);
        let (stream, adopter, sightings) = begin().map_err(failed)?;
        let mut unread = Vec::new();
        for (share, _) in plan.shares.iter().zip(is_new).filter(|(_, is_new)| *is_new) {
            let sent = trees.send(share, &stream);
            unread.extend(sent.map_err(|error| jail.link.failure().map_or(error, failed))?);
        }
        let running: Option<Streams> = protocol::receive_reply(&stream).map_err(failed)?;
        let keeping = trees.keeping(&jail.link, files.snapshot.shape().disk);
        let checkpoints = keeping.clone().map(Keeping::repeat).transpose().map_err(failed)?;

        Ok(Vm {
            keeping,
            checkpoints: Mutex::new(checkpoints),
            _clock: clock::keep_right(Arc::clone(&jail.link)).map_err(failed)?,
            control: Arc::new(Control::new(jail)),
            processes: plan.processes,
            adoptable: Mutex::new(adopter.zip(running)),
            killed: OnceLock::new(),
            sightings,
            files,
            trees,
            unread,
        })
    }
}

impl Vm {
    pub fn start(&self, command: Command) -> io::Result<Process> {
        let (ends, streams) = (self.control.jail.link.open::<3>()?, command.streams.clone());
        protocol::send(&ends[0], &Request::Start(command))?;
        self.bridge(ends, &streams)
    }

    /// The main command of a saved VM, if that still runs. It keeps its kinds of streams.
    pub fn adopt(&self, offered: &Streams) -> io::Result<Option<Process>> {
        let Some((ends, saved)) = locked(&self.adoptable).take() else { return Ok(None) };
        if saved.terminal.is_some() && offered.terminal.is_none() {
            return Err(io::Error::other(
                "it was saved on a terminal. Restore it from one, or give another command.",
            ));
        }
        let streams = Streams { terminal: saved.terminal.and(offered.terminal.clone()), ..saved };
        let process = self.bridge(ends, &streams)?;
        if let Some(size) = streams.terminal {
            process
                .channel
                .send(&ProcessRequest::Resize { rows: size.rows, columns: size.columns })?;
        }
        Ok(Some(process))
    }

    fn bridge(&self, ends: [Stream; 3], streams: &Streams) -> io::Result<Process> {
        let jail = &self.control.jail;
        let (process, far) = jail.sandbox.agent().open_streams(streams)?;
        relay::start(&jail.link, ends, streams, far).map(|()| process)
    }

    /// A socket that leads to a server inside. It blocks.
    pub fn connect(&self, address: SocketAddr) -> io::Result<OwnedFd> {
        let (stream, ()) = self.control.ask(&Request::Connect(address))?;
        stream.set_patience(None);
        let (near, far) = UnixStream::pair()?;
        Builder::new().spawn(move || splice(&stream, &far))?;
        Ok(near.into())
    }

    /// Stops the virtual CPUs. Calls nest: each needs its own [`Self::thaw`].
    pub fn freeze(&self) -> io::Result<()> {
        self.control.freeze()
    }

    pub fn thaw(&self) -> io::Result<()> {
        self.control.thaw()
    }

    pub fn is_alive(&self) -> bool {
        self.control.jail.sandbox.is_alive() && self.control.jail.link.failure().is_none()
    }

    /// QEMU's.
    pub fn usage(&self) -> crate::namespace::Usage {
        self.control.jail.sandbox.usage()
    }

    /// What the disk's file takes on the host.
    pub fn disk_bytes(&self) -> u64 {
        rustix::fs::fstat(&self.files.disk).map_or(0, |found| found.st_blocks as u64 * 512)
    }

    /// Ends every command, and does not wait. The VM stays up for [`Self::end`].
    pub fn kill(&self) {
        if self.killed.set(()).is_err() {
            return;
        }
        let (cut, control) = (self.control.jail.link.cutter(), Arc::clone(&self.control));
        let kill = move || {
            control.finish_or_kill();
            drop(control);
            std::thread::sleep(LAST_OUTPUT);
            cut();
        };
        if Builder::new().spawn(kill).is_err() {
            self.control.jail.sandbox.kill();
        }
    }

    /// Ends every command, copies the changes out, and ends QEMU. What cannot go in its proper
    /// place is put under `set_aside`.
    pub fn end(&self, set_aside: &Path) -> Ended {
        let jail = &self.control.jail;
        let metrics = self.control.finish();
        if metrics.is_err() {
            jail.sandbox.end();
        }
        drop(locked(&self.checkpoints).take());
        let copy = |(slot, baseline): (u32, &Baseline)| {
            let source = baseline.source().to_owned();
            let keeping = self.keeping.as_ref().filter(|keeping| keeping.slot == slot);
            let outcome = match (&metrics, keeping) {
                (Ok(_), Some(keeping)) => keeping.keep().map(|()| Report::default()),
                (Ok(_), None) => {
                    let place = set_aside.join(source.file_name().unwrap_or_default());
                    let max_bytes = self.files.snapshot.shape().disk;
                    shares::request_changes(&jail.link, slot, baseline)
                        .and_then(|changes| apply_changes(baseline, changes, &place, max_bytes))
                }
                (Err(_), _) => Err(SandboxError::new(
                    format!("the changes to {} went with the VM", source.display()),
                    match keeping {
                        Some(_) => {
                            "It is as you left it. `stockade diff` shows any that were saved earlier."
                        }
                        None => "It is as you left it.",
                    },
                )),
            };
            CopiedOut { source, outcome }
        };
        let copies = self.trees.returning().map(copy).collect();
        let _ = std::fs::remove_dir(set_aside);
        jail.sandbox.end();
        self.sightings.iter().for_each(Sightings::finish);
        Ended { metrics, copies }
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.files.snapshot
    }

    pub fn kit(&self) -> &Kit {
        &self.files.kit
    }

    /// What could not be read on the host, and so is missing inside.
    pub fn unread(&self) -> &[PathBuf] {
        &self.unread
    }

    /// QEMU's uid.
    pub fn host_uid(&self) -> u32 {
        self.control.jail.sandbox.host_uid()
    }

    pub fn limits(&self) -> Vec<EnforcedLimit> {
        let shape = self.files.snapshot.shape();
        let by_vm = |limit, value| EnforcedLimit { limit, value, by: Mechanism::Vm };
        let time = self.control.jail.sandbox.limits().into_iter().find(|one| one.limit == "cpus");
        let inside =
            |count: u32| EnforcedLimit { by: Mechanism::Guest, ..by_vm("processes", count.into()) };
        let fixed = [
            by_vm("memory", shape.memory as f64),
            time.unwrap_or(by_vm("cpus", shape.cpus.into())),
            by_vm("disk", shape.disk as f64),
        ];
        fixed.into_iter().chain(self.processes.map(inside)).collect()
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        self.control.jail.sandbox.end();
    }
}
