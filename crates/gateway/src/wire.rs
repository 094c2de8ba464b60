//! Byte streams: a TCP socket that can be aborted, and a stream with bytes put back in front.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::control::{Lease, Resumption};
use crate::limits;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Any of TCP, TLS or an upgraded connection. One type keeps hyper from being compiled for each.
pub type Stream = Box<dyn Duplex>;

/// A TCP connection that holds its lease, and ends with a reset if that was cut.
/// After an orderly close a peer could take half a message for a whole one.
pub struct Socket {
    inner: TcpStream,
    lease: Lease,
    /// While the gateway is paused nothing is read, so open connections carry nothing either.
    waiting: Option<Resumption>,
    prompt_acks_left: u8,
    /// Read, and not asked for yet. rustls asks for 4 KiB at a time, and a system call for each
    /// would cost more than decrypting it.
    ahead: BytesMut,
    /// The last read took all that it had room for.
    has_more: bool,
}

impl Socket {
    pub fn new(inner: TcpStream, lease: Lease) -> Self {
        // Failure means the peer has already gone, which the first read reports.
        let _ = inner.set_nodelay(true);
        let (ahead, prompt_acks_left) = (BytesMut::new(), limits::PROMPT_ACKS);
        Self { inner, lease, waiting: None, prompt_acks_left, ahead, has_more: false }
    }

    fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.has_more && buf.remaining() < limits::READ_AHEAD_BYTES / 2 {
            ready!(self.inner.poll_read_ready(cx))?;
            let mut ahead = BytesMut::with_capacity(limits::READ_AHEAD_BYTES);
            ready!(pin!(self.inner.read_buf(&mut ahead)).poll(cx))?;
            self.has_more = ahead.len() >= buf.remaining();
            self.ahead = ahead;
        } else {
            ready!(Pin::new(&mut self.inner).poll_read(cx, buf))?;
            self.has_more = buf.remaining() == 0;
        }
        if self.prompt_acks_left > 0 {
            self.prompt_acks_left -= 1;
            // We send nothing after a TLS 1.3 handshake, and a client with Nagle's algorithm on
            // would hold its first request until the delayed ACK, 40 ms later.
            let _ = SockRef::from(&self.inner).set_tcp_quickack(true);
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.lease.cut().is_cancelled() {
            let _ = SockRef::from(&self.inner).set_linger(Some(Duration::ZERO));
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.waiting.is_none() {
            self.waiting = self.lease.resumption();
        }
        if let Some(resumption) = &mut self.waiting {
            ready!(resumption.as_mut().poll(cx));
            self.waiting = None;
        }
        if self.ahead.is_empty() {
            ready!(self.poll_receive(cx, buf))?;
        }
        let length = self.ahead.len().min(buf.remaining());
        buf.put_slice(&self.ahead[..length]);
        self.ahead.advance(length);
        if self.ahead.is_empty() {
            self.ahead = BytesMut::new();
        }
        Poll::Ready(Ok(()))
    }
}

/// Gives back bytes that were read to recognise the protocol, then the rest of the stream.
pub struct Replay {
    first: Bytes,
    inner: Stream,
}

impl Replay {
    pub fn stream(first: Bytes, inner: Stream) -> Stream {
        if first.is_empty() { inner } else { Box::new(Self { first, inner }) }
    }
}

impl AsyncRead for Replay {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.first.is_empty() {
            return Pin::new(&mut self.inner).poll_read(cx, buf);
        }
        let length = self.first.len().min(buf.remaining());
        buf.put_slice(&self.first.split_to(length));
        Poll::Ready(Ok(()))
    }
}

macro_rules! write_to_inner {
    ($wrapper:ty) => {
        impl AsyncWrite for $wrapper {
            fn poll_write(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buf: &[u8],
            ) -> Poll<io::Result<usize>> {
                Pin::new(&mut self.inner).poll_write(cx, buf)
            }

            fn poll_write_vectored(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                bufs: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                Pin::new(&mut self.inner).poll_write_vectored(cx, bufs)
            }

            fn is_write_vectored(&self) -> bool {
                self.inner.is_write_vectored()
            }

            fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                Pin::new(&mut self.inner).poll_flush(cx)
            }

            fn poll_shutdown(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
            ) -> Poll<io::Result<()>> {
                Pin::new(&mut self.inner).poll_shutdown(cx)
            }
        }
    };
}

write_to_inner!(Socket);
write_to_inner!(Replay);
