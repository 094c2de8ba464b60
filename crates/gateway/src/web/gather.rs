//! Joins the frames that an HTTP/2 connection has ready into one write.
//!
//! h2 flushes after every DATA frame, and clients ask for frames of 16 KiB. Each would be a system
//! call and two TLS records, the second for the nine bytes that its header pushed out.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::limits;
use crate::sync::lock;
use crate::wire::Stream;

/// Runs a connection on `stream`. What it writes goes out whenever it has nothing more to do.
pub async fn gathering<F: Future>(stream: Stream, run: impl FnOnce(Stream) -> F) -> F::Output {
    let outbox = Arc::new(Mutex::new(Outbox { stream, unsent: BytesMut::new() }));
    let mut running = pin!(run(Box::new(Gathering(outbox.clone()))));
    poll_fn(|cx| {
        let outcome = running.as_mut().poll(cx);
        // The connection learns of a broken stream from its next read.
        let _ = lock(&outbox).poll_flush(cx);
        outcome
    })
    .await
}

struct Outbox {
    stream: Stream,
    unsent: BytesMut,
}

impl Outbox {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.unsent.advance(written),
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        // An idle connection keeps no buffer.
        self.unsent = BytesMut::new();
        Pin::new(&mut self.stream).poll_flush(cx)
    }
}

struct Gathering(Arc<Mutex<Outbox>>);

impl AsyncRead for Gathering {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut lock(&self.0).stream).poll_read(cx, buf)
    }
}

impl AsyncWrite for Gathering {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut outbox = lock(&self.0);
        if outbox.unsent.len() >= limits::GATHERED_BYTES {
            ready!(outbox.poll_send(cx))?;
        }
        let before = outbox.unsent.len();
        for buf in bufs {
            let room = limits::GATHERED_BYTES - outbox.unsent.len();
            outbox.unsent.extend_from_slice(&buf[..buf.len().min(room)]);
        }
        Poll::Ready(Ok(outbox.unsent.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut outbox = lock(&self.0);
        ready!(outbox.poll_flush(cx))?;
        Pin::new(&mut outbox.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn frames_are_held_only_until_the_connection_waits() {
        let (near, mut far) = duplex(1024);
        let received = gathering(Box::new(near), async |mut stream| {
            for frame in [b"one", b"two"] {
                stream.write_all(frame).await.unwrap();
                stream.flush().await.unwrap();
            }
            let mut received = [0; 6];
            assert!(far.read(&mut received).now_or_never().is_none());
            far.read_exact(&mut received).await.unwrap();
            received
        });
        assert_eq!(&received.await, b"onetwo");
    }

    #[tokio::test]
    async fn a_slow_reader_holds_up_the_writer_and_then_gets_everything() {
        let (near, mut far) = duplex(1000);
        let sent = Vec::from_iter((0..3 * limits::GATHERED_BYTES).map(|at| (at % 251) as u8));
        let is_written = std::cell::Cell::new(false);
        let mut writing = pin!(gathering(Box::new(near), async |mut stream| {
            stream.write_all(&sent).await?;
            is_written.set(true);
            stream.shutdown().await
        }));
        assert!(writing.as_mut().now_or_never().is_none() && !is_written.get());

        let mut received = Vec::new();
        tokio::try_join!(writing, far.read_to_end(&mut received)).unwrap();
        assert!(received == sent);
    }
}
