//! The accept loop that every listener shares.

use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::limits;

/// Hands each connection to `start` with a slot to hold for its life. With no slot free, connections wait in the kernel.
pub async fn accept_loop(
    listener: TcpListener,
    slots: usize,
    mut start: impl FnMut(TcpStream, OwnedSemaphorePermit),
) {
    let slots = Arc::new(Semaphore::new(slots));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, _)) => start(stream, slot),
            Err(_) => tokio::time::sleep(limits::ACCEPT_BACKOFF).await,
        }
    }
}
