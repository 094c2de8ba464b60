//! Passes bytes between guest and origin unread, each direction closing on its own.

use stockade_store::{Event, Kind, Verdict};

use crate::control::Cut;
use crate::limits;
use crate::wire::Stream;

/// A failure on one side becomes a reset on the other.
pub async fn relay(mut guest: Stream, mut origin: Stream, cut: &Cut) {
    let size = limits::RELAY_BUFFER_BYTES;
    if tokio::io::copy_bidirectional_with_sizes(&mut guest, &mut origin, size, size).await.is_err()
    {
        cut.cancel();
    }
}

pub fn uninspected(rule: &str, protocol: &str) -> Event {
    Event::new(Kind::Connect, Verdict::Allow, rule)
        .detail("protocol", protocol)
        .detail("inspected", false)
}
