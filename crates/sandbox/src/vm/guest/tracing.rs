//! Traces the commands from inside, and tells the host.

use std::io;
use std::sync::{Arc, Mutex};

use super::reply;
use crate::agent::Agent;
use crate::locks::locked;
use crate::notify::Listener;
use crate::trace::{Scope, Sighting, Tracer, Tracing};
use crate::vm::link::Stream;
use crate::vm::protocol;

/// Empty until the commands are under the filter, which they then are for good.
#[derive(Default)]
pub(super) struct Tracers(Arc<Mutex<Option<Tracer>>>);

impl Tracers {
    /// In a clone the filter is there already, and the new host takes the place of the old.
    pub fn begin(&self, scope: Scope, agent: &Mutex<Agent>, stream: Stream) -> io::Result<()> {
        let mut current = locked(&self.0);
        if current.is_none() {
            let listening = locked(agent).trace(scope.traced).and_then(|fd| self.serve(fd));
            if listening.is_err() {
                return reply(&stream, listening);
            }
        }
        let replied = reply(&stream, Ok(()));
        // Commands go on if nobody listens.
        let report = Arc::new(move |sighting: Sighting| _ = protocol::send(&stream, &sighting));
        *current = Some(Tracer::new(Tracing { scope, report }));
        replied
    }

    fn serve(&self, listener: Listener) -> io::Result<()> {
        let current = Arc::clone(&self.0);
        let serve = move || {
            while let Some(notice) = listener.next_call() {
                if let Some(tracer) = &mut *locked(&current) {
                    tracer.observe(&listener, &notice);
                }
                listener.let_continue(notice.id);
            }
        };
        std::thread::Builder::new().spawn(serve).map(drop)
    }
}
