//! What must hold of all that a namespace's agent sends. `fuzz/` calls this.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use crate::agent::{Ending, ProcessEvent};
use crate::channel::{Channel, send_all};

/// Each whole frame is one message wherever writes are cut, and what is left is a lost process.
pub fn channel(chunks: &[&[u8]]) {
    let bytes = chunks.concat();
    fed(chunks, |socket| {
        let (channel, mut rest) = (Channel::from(socket), &bytes[..]);
        while let Some((prefix, tail)) = rest.split_first_chunk::<4>()
            && let Some((frame, after)) =
                tail.split_at_checked(u32::from_le_bytes(*prefix) as usize)
        {
            let sent = serde_json::from_slice::<ProcessEvent>(frame).ok();
            let received = channel.receive::<ProcessEvent>().ok();
            assert_eq!(format!("{received:?}"), format!("{sent:?}"));
            rest = after;
        }
        assert!(matches!(Ending::next_on(&channel), Some(Ending::Lost)));
    });
}

/// `read` gets a socket on which `chunks` arrive and then end. Dropping it stops the writer.
pub(crate) fn fed<T>(chunks: &[&[u8]], read: impl FnOnce(UnixStream) -> T) -> T {
    let (near, far) = UnixStream::pair().expect("there are descriptors to spare");
    std::thread::scope(|scope| {
        // A socket holds only so much, so another thread writes.
        scope.spawn(|| {
            let _ = chunks.iter().try_for_each(|chunk| send_all(&far, chunk, &[]));
            let _ = far.shutdown(Shutdown::Write);
        });
        read(near)
    })
}
