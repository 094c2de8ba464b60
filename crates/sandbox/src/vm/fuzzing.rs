//! What must hold of all that a VM's agent and its monitor say. `fuzz/` calls these.

use std::io;

use serde_json::Value;

use super::link::Link;
use super::protocol::{self, MAX_MESSAGE_BYTES, Metrics, Output};
use super::qmp::{MAX_LINE_BYTES, Monitor};
use crate::fuzzing::fed;
use crate::trace::Sighting;

/// The frames of a guest with three open streams. No read waits, or gives more than was sent.
pub fn link(frames: &[u8]) {
    let link = Link::new(io::sink());
    let [output, reply, sightings] = link.open().expect("a new link has room");
    link.follow_guest(frames);
    assert!(link.failure().is_some());

    let mut received = 0;
    while let Ok(message) = Output::receive(&output) {
        if let Output::Data(outlet, bytes) = message {
            assert!(outlet < protocol::OUTLETS);
            received += bytes.len();
        }
    }
    assert!(received <= frames.len());
    if let Err(complaint) = protocol::receive_reply::<Metrics>(&reply) {
        assert!(!complaint.to_string().contains(char::is_control));
    }
    while protocol::receive::<Sighting>(&sightings, MAX_MESSAGE_BYTES).is_ok() {}
}

/// A migration has succeeded only if QEMU says so, and the outcome is the same wherever writes are cut.
pub fn monitor(chunks: &[&[u8]]) {
    let outcome = |chunks: &[&[u8]]| {
        let outcome = fed(chunks, |socket| Monitor::new(socket)?.await_migration());
        outcome.map_err(|error| error.to_string())
    };
    let bytes = chunks.concat();
    let whole = outcome(&[&bytes]);
    assert_eq!(outcome(chunks), whole);
    if let Err(complaint) = whole {
        return assert!(!complaint.contains(char::is_control));
    }
    let lines = bytes.split_inclusive(|byte| *byte == b'\n');
    let lines = lines.flat_map(|line| line.chunks(MAX_LINE_BYTES as usize));
    let mut messages = lines.filter_map(|line| serde_json::from_slice::<Value>(line).ok());
    assert!(messages.any(|it| it["event"] == "MIGRATION" && it["data"]["status"] == "completed"));
}
