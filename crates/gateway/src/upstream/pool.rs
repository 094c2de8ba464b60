//! Connections to origins that are kept for the next request.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use hyper::client::conn::{http1, http2};
use stockade_policy::Destination;
use tokio::time::{Instant, sleep_until, timeout};

use crate::limits;
use crate::sync::lock;
use crate::web::body::Body;

/// Connections are interchangeable when all of this is equal.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub destination: Destination,
    pub is_tls: bool,
    pub wish: Wish,
}

/// The HTTP version to ask an origin for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Wish {
    OnlyHttp1,
    Http1,
    Http2,
}

pub enum Link {
    Http1(Exclusive),
    Http2(Multiplexed),
}

pub struct Exclusive {
    pub sender: http1::SendRequest<Body>,
    /// Replies received. From the second on, the origin is known to keep connections open.
    pub replies: usize,
}

#[derive(Clone)]
pub struct Multiplexed {
    pub sender: http2::SendRequest<Body>,
    /// Its reference count is the number of streams, plus one for the pool.
    pub streams: Arc<()>,
}

#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<Idle>>);

/// Lives as long as a reply's body, and then frees the connection or stream that carried it.
pub struct InUse {
    link: Option<Link>,
    key: Key,
    pool: Pool,
}

/// Dropped before a reply has begun, it takes an HTTP/2 connection out of the pool. That may have
/// fallen silent, and each retry would keep it in use. Its other streams carry on.
pub struct Awaiting<'a> {
    pool: &'a Pool,
    streams: Option<Weak<()>>,
}

impl Awaiting<'_> {
    pub fn answered(mut self) {
        self.streams = None;
    }
}

impl Drop for Awaiting<'_> {
    fn drop(&mut self) {
        let Some(streams) = &self.streams else { return };
        lock(&self.pool.0).retain(|entry| match &entry.link {
            Link::Http1(_) => true,
            Link::Http2(link) => !Arc::downgrade(&link.streams).ptr_eq(streams),
        });
    }
}

impl Pool {
    pub fn awaiting(&self, link: &Link) -> Awaiting<'_> {
        let streams = match link {
            Link::Http1(_) => None,
            Link::Http2(link) => Some(Arc::downgrade(&link.streams)),
        };
        Awaiting { pool: self, streams }
    }

    /// A live connection, if there is one. `repeatable` says that the request may be sent again should it be stale.
    pub async fn take(&self, key: &Key, repeatable: bool) -> Option<Link> {
        loop {
            let Entry { link, since } = lock(&self.0).take(key, repeatable)?;
            let Link::Http1(mut link) = link else { return Some(link) };
            if !repeatable && link.replies == 1 && since.elapsed() < limits::POOL_SETTLE {
                sleep_until(since + limits::POOL_SETTLE).await;
            }
            if link.sender.is_ready()
                || matches!(timeout(limits::POOL_READY, link.sender.ready()).await, Ok(Ok(())))
            {
                return Some(Link::Http1(link));
            }
        }
    }

    pub fn put(&self, key: Key, link: Link) {
        let mut idle = lock(&self.0);
        if idle.count >= limits::POOLED_CONNECTIONS {
            idle.drop_oldest();
        }
        idle.count += 1;
        idle.entries.entry(key).or_default().push(Entry { link, since: Instant::now() });
    }

    pub fn in_use(&self, key: Key, link: Link) -> InUse {
        InUse { link: Some(link), key, pool: self.clone() }
    }

    /// Lets go of connections that have been idle for too long. Streams in progress are not affected.
    pub fn expire(&self) {
        lock(&self.0).retain(Entry::is_live);
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        if let Some(Link::Http1(link)) = self.link.take()
            && !link.sender.is_closed()
        {
            self.pool.put(self.key.clone(), Link::Http1(link));
        }
    }
}

#[derive(Default)]
struct Idle {
    /// Oldest first.
    entries: HashMap<Key, Vec<Entry>>,
    count: usize,
}

impl Idle {
    fn take(&mut self, key: &Key, repeatable: bool) -> Option<Entry> {
        let entries = self.entries.get_mut(key)?;
        for index in (0..entries.len()).rev() {
            let entry = &mut entries[index];
            match &entry.link {
                _ if !entry.is_live() => {
                    entries.remove(index);
                    self.count -= 1;
                }
                Link::Http1(_)
                    if repeatable || entry.since.elapsed() < limits::POOL_IDLE_UNREPEATABLE =>
                {
                    self.count -= 1;
                    return Some(entries.remove(index));
                }
                Link::Http2(link) if Arc::strong_count(&link.streams) <= limits::ORIGIN_STREAMS => {
                    entry.since = Instant::now();
                    return Some(Entry { link: Link::Http2(link.clone()), since: entry.since });
                }
                _ => {}
            }
        }
        None
    }

    fn drop_oldest(&mut self) {
        let oldest = self.entries.values().flatten().map(|entry| entry.since).min();
        self.retain(|entry| Some(entry.since) != oldest && entry.is_live());
    }

    fn retain(&mut self, keep: impl Fn(&Entry) -> bool) {
        self.entries.retain(|_, entries| {
            entries.retain(&keep);
            !entries.is_empty()
        });
        self.count = self.entries.values().map(Vec::len).sum();
    }
}

struct Entry {
    link: Link,
    since: Instant,
}

impl Entry {
    fn is_live(&self) -> bool {
        let closed = match &self.link {
            Link::Http1(link) => link.sender.is_closed(),
            Link::Http2(link) => link.sender.is_closed(),
        };
        !closed && self.since.elapsed() < limits::POOL_IDLE
    }
}
