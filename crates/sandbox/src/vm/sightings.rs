//! Takes in what a VM's agent says that its commands do.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};
use std::thread::{Builder, JoinHandle};

use super::link::{Link, PATIENCE, Stream};
use super::protocol::{self, Request};
use crate::locks::locked;
use crate::trace::{MAX_ARGUMENT_BYTES, Sighting, Tracing};

/// JSON takes up to six bytes for one, and paths come on top of the arguments.
const MAX_SIGHTING_BYTES: usize = 8 * MAX_ARGUMENT_BYTES;

pub(super) struct Sightings {
    stream: Arc<Stream>,
    reader: Mutex<Option<JoinHandle<()>>>,
}

impl Sightings {
    /// Returns once the agent is tracing.
    pub fn follow(link: &Arc<Link>, Tracing { scope, report }: Tracing) -> io::Result<Self> {
        let [stream] = link.open()?;
        stream.set_patience(Some(PATIENCE));
        protocol::send(&stream, &Request::Trace(scope))?;
        protocol::receive_reply::<()>(&stream)?;
        stream.set_patience(None);
        let stream = Arc::new(stream);
        let source = Arc::clone(&stream);
        let reader = Builder::new().spawn(move || {
            loop {
                match protocol::receive(&source, MAX_SIGHTING_BYTES) {
                    Ok(sighting) => report(sighting),
                    // The VM has ended.
                    Err(error) if error.kind() == ErrorKind::ConnectionReset => return,
                    Err(_) => return report(Sighting::Interrupted),
                }
            }
        })?;
        Ok(Self { stream, reader: Mutex::new(Some(reader)) })
    }

    /// Returns once all that has arrived is reported.
    pub fn finish(&self) {
        self.stream.cut();
        let _ = locked(&self.reader).take().map(JoinHandle::join);
    }
}
