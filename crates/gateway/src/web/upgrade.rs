//! Carries a WebSocket after its handshake.

use std::io;

use bytes::Bytes;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use stockade_store::Kind;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::OwnedSemaphorePermit;

use super::messages::{Assembler, BINARY, CLOSE, Message, TEXT};
use super::websocket::{FrameError, FrameScrubber};
use crate::control::spawn_until;
use crate::limits;
use crate::rejection::{Rejection, rule};
use crate::relay::relay;
use crate::stages::{Exchange, InboundMessages, OutboundMessages};

pub fn start(exchange: Exchange, guest: OnUpgrade, origin: OnUpgrade) {
    let cut = exchange.connection.cut.clone();
    spawn_until(&cut.clone(), async move {
        let (Ok(guest), Ok(origin)) = tokio::join!(guest, origin) else { return };
        let (guest, origin) = (TokioIo::new(guest), TokioIo::new(origin));
        if !exchange.reads_messages() {
            return relay(Box::new(guest), Box::new(origin), &cut).await;
        }
        let (mut from_guest, mut to_guest) = tokio::io::split(guest);
        let (mut from_origin, mut to_origin) = tokio::io::split(origin);
        let outbound = outbound(&exchange, &mut from_guest, &mut to_origin);
        if tokio::try_join!(outbound, inbound(&exchange, &mut from_origin, &mut to_guest)).is_err()
        {
            cut.cancel();
        }
    });
}

async fn outbound(
    exchange: &Exchange,
    guest: &mut (impl AsyncRead + Unpin),
    origin: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    let Some(mut stages) = OutboundMessages::new(exchange) else {
        tokio::io::copy(guest, origin).await?;
        return origin.shutdown().await;
    };
    let unreadable =
        |error: FrameError| Rejection::refused(rule::BODY_UNREADABLE, error.to_string());
    let mut assembler = Assembler::default();
    let mut buffer = vec![0; limits::RELAY_BUFFER_BYTES];
    loop {
        // A message that is half here counts against the bodies that are held whole.
        let _held = charge(exchange, &assembler)?;
        let length = guest.read(&mut buffer).await?;
        if length == 0 {
            return origin.shutdown().await;
        }
        assembler.push(&buffer[..length]);
        while let Some(message) = assembler.next().map_err(|e| stop(exchange, unreadable(e)))? {
            let is_control = message.is_control();
            let passed = stages.pass(message.payload.into(), is_control).await;
            let payload = passed.map_err(|rejection| stop(exchange, rejection))?.into();
            origin.write_all(&Message { payload, ..message }.into_frame()).await?;
        }
        origin.flush().await?;
    }
}

async fn inbound(
    exchange: &Exchange,
    origin: &mut (impl AsyncRead + Unpin),
    guest: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    let unreadable = |error| stop(exchange, unreadable_reply(error));
    let mut frames = exchange.scrubs().then(FrameScrubber::default);
    let mut editing = InboundMessages::new(exchange).map(|stages| (stages, Assembler::default()));
    let mut buffer = vec![0; limits::RELAY_BUFFER_BYTES];
    loop {
        let _held =
            editing.as_ref().map(|(_, assembler)| charge(exchange, assembler)).transpose()?;
        let length = origin.read(&mut buffer).await?;
        if length == 0 {
            return guest.shutdown().await;
        }
        let mut output = Bytes::copy_from_slice(&buffer[..length]);
        if let Some(frames) = &mut frames {
            let was_clean = frames.hits() == 0;
            output =
                frames.push(&output, &exchange.core().secrets.scrubber()).map_err(unreadable)?;
            if was_clean && frames.hits() > 0 {
                exchange.note(crate::stages::scrubbed("websocket"));
            }
        }
        if let Some((stages, assembler)) = &mut editing {
            assembler.push(&output);
            output = edited(stages, assembler).await.map_err(|cause| stop(exchange, cause))?.into();
        }
        guest.write_all(&output).await?;
        guest.flush().await?;
    }
}

/// Text messages may be held. A ping overtakes them, and anything else releases them first.
async fn edited(
    stages: &mut InboundMessages,
    assembler: &mut Assembler,
) -> Result<Vec<u8>, Rejection> {
    let mut output = Vec::new();
    while let Some(message) = assembler.next().map_err(unreadable_reply)? {
        let (texts, other) = match message.opcode {
            TEXT => (stages.pass(Some(message.payload)).await?, None),
            opcode if message.is_control() && opcode != CLOSE => (Vec::new(), Some(message)),
            BINARY => {
                let texts = stages.pass(None).await?;
                let payload = stages.guarded(vec![message.payload], true).await?.concat();
                (texts, Some(Message { payload, ..message }))
            }
            _ => (stages.pass(None).await?, Some(message)),
        };
        let texts = texts.into_iter().map(|payload| Message { opcode: TEXT, payload, mask: None });
        texts.chain(other).for_each(|message| output.extend_from_slice(&message.into_frame()));
    }
    Ok(output)
}

fn unreadable_reply(error: FrameError) -> Rejection {
    Rejection::origin_fault(rule::REPLY_UNREADABLE, error.to_string())
}

fn charge(exchange: &Exchange, assembler: &Assembler) -> io::Result<OwnedSemaphorePermit> {
    let permit = exchange.core().buffers.clone().try_acquire_many_owned(assembler.held() as u32);
    let busy = || Rejection::unavailable(rule::OVERLOADED, "too many messages are being held");
    permit.map_err(|_| stop(exchange, busy()))
}

/// Records why the WebSocket ends.
fn stop(exchange: &Exchange, rejection: Rejection) -> io::Error {
    exchange.note(rejection.event(Kind::Http));
    io::Error::other(rejection.reason)
}
