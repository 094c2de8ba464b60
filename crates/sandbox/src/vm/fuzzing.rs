//! What must hold of all that a VM's agent says. `fuzz/` calls these.

use std::io;

use super::link::Link;
use super::protocol::{self, MAX_MESSAGE_BYTES, Metrics, Output};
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
