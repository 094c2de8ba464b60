//! Scans a request's body as it streams. No byte is forwarded before it was scanned.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame};
use stockade_guard::redact::{UploadError, UploadScan};

use super::Exchange;
use super::content::unreadable;
use super::redact::{Reporter, inspect_fields};
use super::window::WindowCharge;
use crate::rejection::{Rejection, rule};
use crate::web::body::Body;
use crate::web::pump::{Pump, Pumped};

pub(super) fn scanned(exchange: &Exchange, body: Body, scan: UploadScan) -> Body {
    let (reporter, stopped) = (exchange.reporter(), exchange.stopped.clone());
    let unread = body.size_hint().exact();
    let window = WindowCharge::new(&exchange.core().buffers);
    Upload {
        body,
        unread,
        window,
        scan: Some(scan),
        trailers: None,
        has_ended: false,
        reporter,
        stopped,
    }
    .into_body()
}

struct Upload {
    body: Body,
    /// hyper asks for nothing after the last byte that `Content-Length` promised.
    unread: Option<u64>,
    /// Away while a chunk is being scanned.
    scan: Option<UploadScan>,
    window: WindowCharge,
    trailers: Option<HeaderMap>,
    has_ended: bool,
    reporter: Reporter,
    stopped: Arc<OnceLock<Rejection>>,
}

impl Pump for Upload {
    async fn next(&mut self) -> Pumped {
        while !self.has_ended {
            let data = match self.body.frame().await.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => data,
                end => {
                    self.trailers = end.and_then(Result::err).and_then(|f| f.into_trailers().ok());
                    self.has_ended = true;
                    Bytes::new()
                }
            };
            self.unread = self.unread.map(|unread| unread.saturating_sub(data.len() as u64));
            match self.inspect(data).await {
                Ok(cleared) if cleared.is_empty() => {}
                Ok(cleared) => return Ok(Some(Frame::data(cleared))),
                Err(rejection) => {
                    return Err(self.stopped.get_or_init(|| rejection).reason.clone().into());
                }
            }
        }
        Ok(self.trailers.take().map(Frame::trailers))
    }
}

/// Patterns are sought in batches, and what left of the last one is still to be logged.
impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(scan) = &mut self.scan {
            scan.abandon(self.stopped.get().is_none());
            self.reporter.note(&scan.inspection.report());
        }
    }
}

impl Upload {
    async fn inspect(&mut self, data: Bytes) -> Result<Bytes, Rejection> {
        let scanning = &self.reporter.connection.core.scanning;
        let lost = || Rejection::unavailable(rule::INTERNAL, "the scan of the body was lost");
        let known = scanning.known().await?;
        let mut scan = self.scan.take().ok_or_else(lost)?;
        scan.inspection.update(known);
        if let Some(trailers) = &self.trailers {
            inspect_fields(trailers, false, &mut scan.inspection);
        }
        let is_last = self.has_ended || self.unread == Some(0);
        let effort = if scan.is_compressed() || is_last { usize::MAX } else { data.len() };
        let (cleared, mut scan) =
            scanning.run(effort, move || (scan.push(data, is_last), scan)).await?;
        let report = scan.inspection.report();
        let charged = self.window.raise_to(scan.decoder_bytes());
        self.scan = Some(scan);
        self.reporter.tell(report).await.and(charged)?;
        cleared.map_err(|error| match error {
            UploadError::Decode(_) => unreadable(&error),
            UploadError::Expands => {
                Rejection { rule: rule::BODY_TOO_LARGE.into(), ..unreadable(&error) }
            }
        })
    }
}
