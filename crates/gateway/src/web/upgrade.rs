//! Carries a WebSocket after its handshake.

use std::io;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use stockade_store::Kind;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::websocket::FrameScrubber;
use crate::control::spawn_until;
use crate::limits;
use crate::rejection::{Rejection, rule};
use crate::relay::relay;
use crate::stages::Exchange;

pub fn start(exchange: Exchange, guest: OnUpgrade, origin: OnUpgrade) {
    let cut = exchange.connection.cut.clone();
    spawn_until(&cut.clone(), async move {
        let (Ok(guest), Ok(origin)) = tokio::join!(guest, origin) else { return };
        let (guest, origin) = (TokioIo::new(guest), TokioIo::new(origin));
        if !exchange.reads_reply() {
            return relay(Box::new(guest), Box::new(origin), &cut).await;
        }
        let (mut from_guest, mut to_guest) = tokio::io::split(guest);
        let (mut from_origin, mut to_origin) = tokio::io::split(origin);
        let outbound = async {
            tokio::io::copy(&mut from_guest, &mut to_origin).await?;
            to_origin.shutdown().await
        };
        if tokio::try_join!(outbound, scrub_frames(&exchange, &mut from_origin, &mut to_guest))
            .is_err()
        {
            cut.cancel();
        }
    });
}

async fn scrub_frames(
    exchange: &Exchange,
    origin: &mut (impl AsyncRead + Unpin),
    guest: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    let mut frames = FrameScrubber::default();
    let mut buffer = vec![0; limits::RELAY_BUFFER_BYTES];
    loop {
        let length = origin.read(&mut buffer).await?;
        if length == 0 {
            return guest.shutdown().await;
        }
        let was_clean = frames.hits() == 0;
        let output = frames.push(&buffer[..length], &exchange.core().secrets.scrubber()).map_err(
            |error| {
                exchange.note(
                    Rejection::origin_fault(rule::REPLY_UNREADABLE, error.to_string())
                        .event(Kind::Http),
                );
                io::Error::other(error)
            },
        )?;
        if was_clean && frames.hits() > 0 {
            exchange.note(crate::stages::scrubbed("websocket"));
        }
        guest.write_all(&output).await?;
        guest.flush().await?;
    }
}
