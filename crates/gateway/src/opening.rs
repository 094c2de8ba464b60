//! Reads the start of a stream without losing it. Waiting may be abandoned and resumed at any point.

use tokio::io::AsyncReadExt;

use crate::limits;
use crate::sniff::{Protocol, Sniffer};
use crate::wire::{Replay, Stream};

pub struct Opening {
    stream: Stream,
    sniffer: Sniffer,
    protocol: Option<Protocol>,
}

impl Opening {
    pub fn new(stream: Stream) -> Self {
        Self { stream, sniffer: Sniffer::default(), protocol: None }
    }

    /// Resolves when the peer has sent something, or closed.
    pub async fn first_bytes(&mut self) {
        if self.is_silent() && self.protocol.is_none() {
            self.read().await;
        }
    }

    /// A stream that ends before it is recognised is [`Protocol::Other`].
    pub async fn protocol(&mut self) -> Protocol {
        loop {
            match &self.protocol {
                Some(protocol) => return protocol.clone(),
                None => self.read().await,
            }
        }
    }

    pub fn is_silent(&self) -> bool {
        self.sniffer.is_empty()
    }

    pub fn starts_with(&self, bytes: &[u8]) -> bool {
        self.sniffer.starts_with(bytes)
    }

    pub fn is_within_tls(&self) -> bool {
        self.sniffer.is_within_tls()
    }

    /// The stream from its first byte.
    pub fn into_stream(self) -> Stream {
        Replay::stream(self.sniffer.into_bytes(), self.stream)
    }

    async fn read(&mut self) {
        let mut bytes = Vec::with_capacity(limits::REQUEST_LINE_SNIFF_BYTES);
        self.protocol = match self.stream.read_buf(&mut bytes).await {
            Ok(0) | Err(_) => Some(Protocol::Other),
            Ok(_) => self.sniffer.push(&bytes),
        };
    }
}
