//! A reply whose body is read as it arrives, and taken up again where it breaks off.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use url::Url;

use super::{FetchError, Fetcher};

const MAX_RESUMPTIONS: u8 = 5;

/// The caller bounds how much of it is read.
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// After redirects.
    pub url: Url,
    /// Of the whole body, if the site said.
    pub length: Option<u64>,
    fetcher: Fetcher,
    request_headers: HeaderMap,
    body: Incoming,
    pending: Bytes,
    received: u64,
    resumptions: u8,
}

impl Reply {
    pub(super) fn new(
        fetcher: Fetcher,
        url: Url,
        request_headers: HeaderMap,
        response: http::Response<Incoming>,
    ) -> Self {
        let (head, body) = response.into_parts();
        Self {
            status: head.status,
            headers: head.headers,
            url,
            length: body.size_hint().exact(),
            fetcher,
            request_headers,
            body,
            pending: Bytes::new(),
            received: 0,
            resumptions: 0,
        }
    }

    /// Any status but 200 is an error.
    pub fn ok(self) -> Result<Self, FetchError> {
        match self.status {
            StatusCode::OK => Ok(self),
            status => Err(FetchError::new(&self.url, format_args!("it answered {status}"))),
        }
    }

    /// Like [`io::copy`], telling `progress` how many bytes have come so far.
    /// A body of over `limit` bytes is an error.
    pub fn save(
        &mut self,
        out: &mut dyn io::Write,
        limit: u64,
        progress: &mut dyn FnMut(u64),
    ) -> io::Result<u64> {
        while self.fill()? {
            if self.received > limit {
                return Err(self.fault(format_args!("it sent more than {limit} bytes")));
            }
            out.write_all(&std::mem::take(&mut self.pending))?;
            progress(self.received);
        }
        Ok(self.received)
    }

    /// False at the end of the body.
    fn fill(&mut self) -> io::Result<bool> {
        while self.pending.is_empty() {
            let reason = match self.fetcher.within_silence(self.body.frame()) {
                Some(None) => return Ok(false),
                Some(Some(Ok(frame))) => {
                    self.pending = frame.into_data().unwrap_or_default();
                    self.received += self.pending.len() as u64;
                    continue;
                }
                Some(Some(Err(_))) => "the download broke off".to_owned(),
                None => format!("nothing came for {} seconds", self.fetcher.1.as_secs()),
            };
            self.body = self.resume().ok_or_else(|| self.fault(reason))?;
        }
        Ok(true)
    }

    fn resume(&mut self) -> Option<Incoming> {
        (self.status == StatusCode::OK && self.resumptions < MAX_RESUMPTIONS).then_some(())?;
        self.resumptions += 1;
        let (start, length) = (self.received, self.length?);
        let mut headers = self.request_headers.clone();
        headers.insert(header::RANGE, HeaderValue::try_from(format!("bytes={start}-")).ok()?);
        if let Some(version) = self.headers.get(header::ETAG) {
            headers.insert(header::IF_RANGE, version.clone());
        }
        let rest = self.fetcher.exchange(Method::GET, &self.url, &headers, Bytes::new()).ok()?;
        let expected = format!("bytes {start}-{}/{length}", length.checked_sub(1)?);
        let is_the_rest = rest.status() == StatusCode::PARTIAL_CONTENT
            && *rest.headers().get(header::CONTENT_RANGE)? == expected;
        is_the_rest.then(|| rest.into_body())
    }

    fn fault(&self, reason: impl ToString) -> io::Error {
        io::Error::new(io::ErrorKind::ConnectionAborted, FetchError::new(&self.url, reason))
    }
}

impl Read for Reply {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill()?;
        let length = self.pending.len().min(buffer.len());
        self.pending.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}
