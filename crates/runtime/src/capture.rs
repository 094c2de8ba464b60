//! Writes a sandbox's packets to a pcapng file in the state folder, which no guest can see.
//!
//! They are the guest's own, from before the gateway attaches a credential.

use std::borrow::Cow;
use std::fs::{DirBuilder, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;
use stockade_gateway::Secrets;
use stockade_sandbox::image::Hashing;
use stockade_sandbox::locks::locked;
use stockade_sandbox::wall::{Captured, Follower, PacketLog};
use stockade_store::{Chain, Event, Home, Kind, Verdict};

use crate::RuntimeError;

/// The most that a block adds to its packet: its header, padding and one option.
const BLOCK_OVERHEAD: u64 = 52;
const IPV6_HEADER_BYTES: usize = 40;

pub(crate) struct Capture {
    follower: Follower,
    recorder: Arc<Mutex<Recorder>>,
}

struct Recorder {
    path: PathBuf,
    writer: PcapNgWriter<Hashing<BufWriter<File>>>,
    limit: u64,
    audit: Chain,
    secrets: Secrets,
    packets: u64,
    dropped: u64,
    /// Those that no packet in the file mentions yet.
    newly_dropped: u64,
    stopped_because: Option<String>,
}

impl Capture {
    pub fn start(
        log: PacketLog,
        limit: u64,
        home: &Home,
        audit: &Chain,
        secrets: &Secrets,
    ) -> Result<Self, RuntimeError> {
        let path = home.capture_file(audit.name(), audit.id());
        let begin = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""))?;
            let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            let output = Hashing::new(BufWriter::new(file));
            let mut writer = PcapNgWriter::new(output).map_err(io::Error::other)?;
            let interface = InterfaceDescriptionBlock::new(DataLink::RAW, u16::MAX.into());
            writer.write_pcapng_block(interface).map_err(io::Error::other)?;
            writer.get_mut().flush().map(|()| writer)
        };
        let writer = begin().map_err(|cause: io::Error| {
            RuntimeError::refused(
                format!("could not write the packet capture {}: {cause}", path.display()),
                "Make that folder writable, or leave out --capture.",
            )
        })?;
        let recorder = Recorder {
            audit: audit.clone(),
            secrets: secrets.clone(),
            packets: 0,
            dropped: 0,
            newly_dropped: 0,
            stopped_because: None,
            path,
            writer,
            limit,
        };
        audit.note(recorder.event(Verdict::Allow, "capture.start").detail("limit", limit));
        let recorder = Arc::new(Mutex::new(recorder));
        let shared = Arc::clone(&recorder);
        let follower = log.follow(move |captured| locked(&shared).take(captured));
        Ok(Self { follower: follower.map_err(RuntimeError::io("capture packets"))?, recorder })
    }

    /// Puts the file's hash on record, and returns a line for the summary.
    pub fn finish(self) -> String {
        drop(self.follower);
        let recorder = locked(&self.recorder);
        let Recorder { path, packets, dropped, stopped_because, .. } = &*recorder;
        let output = recorder.writer.get_ref();
        recorder.audit.note(
            (recorder.event(Verdict::Allow, "capture.end"))
                .detail("packets", *packets)
                .detail("dropped", *dropped)
                .detail("bytes", output.bytes_seen())
                .detail("sha256", output.digest().hex()),
        );
        let mut line = format!("captured {packets} packets in {}", path.display());
        line.extend((*dropped > 0).then(|| format!("; {dropped} came too fast to keep")));
        line.extend(stopped_because.iter().map(|reason| format!("; stopped early: {reason}")));
        line
    }
}

impl Recorder {
    /// Returns false once the capture has stopped. The sandbox carries on.
    fn take(&mut self, captured: Captured<'_>) -> bool {
        let outcome = match captured {
            Captured::Packet(packet) => self.write(packet),
            Captured::Idle => self.writer.get_mut().flush(),
            Captured::Dropped(count) => {
                self.dropped += u64::from(count);
                self.newly_dropped += u64::from(count);
                Ok(())
            }
        };
        let Err(cause) = outcome else { return true };
        let reason = self.writer.get_mut().flush().err().unwrap_or(cause).to_string();
        self.audit.note(self.event(Verdict::Flag, "capture.stopped").detail("reason", &*reason));
        self.stopped_because = Some(reason);
        false
    }

    fn write(&mut self, packet: &[u8]) -> io::Result<()> {
        if self.writer.get_ref().bytes_seen() + packet.len() as u64 + BLOCK_OVERHEAD > self.limit {
            return Err(io::Error::other("it reached audit.capture_limit"));
        }
        let dropped = std::mem::take(&mut self.newly_dropped);
        // For a guest that has come by a vault value in some other way.
        let scrubbed = self.secrets.scrubber().scrub(packet);
        let block = EnhancedPacketBlock {
            interface_id: 0,
            timestamp: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            original_len: whole_length(packet) as u32,
            data: scrubbed.map_or(Cow::Borrowed(packet), Cow::Owned),
            options: Vec::from_iter(
                (dropped > 0).then_some(EnhancedPacketOption::DropCount(dropped)),
            ),
        };
        self.writer.write_pcapng_block(block).map_err(io::Error::other)?;
        self.packets += 1;
        Ok(())
    }

    fn event(&self, verdict: Verdict, rule: &str) -> Event {
        Event::new(Kind::Sandbox, verdict, rule).path(self.path.display())
    }
}

/// The kernel cuts the very largest packets by a few bytes.
fn whole_length(packet: &[u8]) -> usize {
    let stated = match *packet {
        [first, _, high, low, ..] if first >> 4 == 4 => u16::from_be_bytes([high, low]).into(),
        [_, _, _, _, high, low, ..] => {
            usize::from(u16::from_be_bytes([high, low])) + IPV6_HEADER_BYTES
        }
        _ => 0,
    };
    packet.len().max(stated)
}
