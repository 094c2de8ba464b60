//! The accept loop that every listener shares.

use tokio::net::{TcpListener, TcpStream};

use crate::limits;

/// Hands each connection to `start` with a slot to hold for its life. While one waits for its
/// slot, the rest wait in the kernel.
pub async fn accept_loop<Taken: Future>(
    listener: TcpListener,
    take_slot: impl Fn() -> Taken,
    mut start: impl FnMut(TcpStream, Taken::Output),
) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let slot = take_slot().await;
                start(stream, slot);
            }
            Err(_) => tokio::time::sleep(limits::ACCEPT_BACKOFF).await,
        }
    }
}
