//! A sandbox's share of its supervisor's descriptors.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::limits;

/// A connection can take three descriptors, so one sandbox gets under a fifth of them,
const ONE_SANDBOX_IN: usize = 16;
/// and all together, at the usual two for each, get half.
const ALL_SANDBOXES_IN: usize = 4;
/// These a sandbox gets whatever its neighbours hold.
const ASSURED_CONNECTIONS: usize = 16;

static SHARED: OnceLock<Shared> = OnceLock::new();

struct Shared {
    each: usize,
    common: Arc<Semaphore>,
}

/// The places for one sandbox's connections, on all of its listeners.
pub struct Slots {
    own: Arc<Semaphore>,
    most: usize,
    common: Option<Arc<Semaphore>>,
    held_back: AtomicU64,
}

pub type Slot = [Option<OwnedSemaphorePermit>; 2];

/// For a process with many sandboxes. It holds for the gateways that are made afterwards.
pub fn share_descriptors() {
    let descriptors = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX).min(1 << 30) as usize;
    SHARED.get_or_init(|| Shared {
        each: (descriptors / ONE_SANDBOX_IN).clamp(ASSURED_CONNECTIONS, limits::CONNECTIONS),
        common: Semaphore::new(descriptors / ALL_SANDBOXES_IN).into(),
    });
}

/// Requests in flight. Each may have a connection to its origin.
pub fn requests() -> usize {
    SHARED.get().map_or(limits::REQUESTS, |shared| shared.each.min(limits::REQUESTS))
}

impl Slots {
    pub fn new() -> Self {
        Self::within(SHARED.get())
    }

    fn within(shared: Option<&Shared>) -> Self {
        let most = shared.map_or(limits::CONNECTIONS, |shared| shared.each);
        let common = shared.map(|shared| shared.common.clone());
        Self { own: Semaphore::new(most).into(), most, common, held_back: AtomicU64::new(0) }
    }

    pub async fn take(&self) -> Slot {
        let own = self.wait_for(&self.own).await;
        let is_assured = || self.most - self.own.available_permits() <= ASSURED_CONNECTIONS;
        let Some(common) = self.common.as_ref().filter(|_| !is_assured()) else {
            return [own, None];
        };
        // The sandbox's own connections may close before its neighbours' do.
        let assured_again = async {
            while !is_assured() {
                tokio::time::sleep(limits::ACCEPT_BACKOFF).await;
            }
        };
        tokio::select! {
            biased;
            common = self.wait_for(common) => [own, common],
            () = assured_again => [own, None],
        }
    }

    /// How many connections have had to wait.
    pub fn held_back(&self) -> u64 {
        self.held_back.load(Ordering::Relaxed)
    }

    /// The limit, and what can be done about it.
    pub fn limit(&self) -> (usize, &'static str) {
        let remedy = match self.common {
            None => "open fewer at once",
            Some(_) => {
                "open fewer at once, or raise the server's limit on open files (`ulimit -Hn`, or \
                 LimitNOFILE), of which each sandbox has a share"
            }
        };
        (self.most, remedy)
    }

    async fn wait_for(&self, places: &Arc<Semaphore>) -> Option<OwnedSemaphorePermit> {
        if let Ok(place) = places.clone().try_acquire_owned() {
            return Some(place);
        }
        self.held_back.fetch_add(1, Ordering::Relaxed);
        places.clone().acquire_owned().await.ok()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    async fn take_all(slots: &Slots) -> Vec<Slot> {
        let mut taken = Vec::new();
        while let Ok(slot) = tokio::time::timeout(Duration::from_millis(1), slots.take()).await {
            taken.push(slot);
        }
        taken
    }

    #[tokio::test]
    async fn hogs_use_up_what_is_common_and_a_neighbour_keeps_what_is_assured() {
        let shared = Shared { each: 40, common: Semaphore::new(30).into() };
        let [first, second, third] = [(); 3].map(|()| Slots::within(Some(&shared)));
        let held = [take_all(&first).await, take_all(&second).await, take_all(&third).await];
        assert_eq!(held.each_ref().map(Vec::len), [40, 22, ASSURED_CONNECTIONS]);
        assert_eq!(first.held_back(), 1);
        drop(held);
        assert_eq!(take_all(&third).await.len(), 40);
    }
}
