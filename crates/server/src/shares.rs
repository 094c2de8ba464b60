//! Keeps one owner from taking all of something that the owners share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use stockade_sandbox::locks::locked;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;

use crate::ApiError;

/// Of the runtime's 512 threads that may block. An owner's further work waits for one of these.
pub const THREADS_PER_OWNER: usize = 64;

tokio::task_local! {
    /// Those of the owner whose request this task is serving.
    static THREADS: Option<Arc<Semaphore>>;
}

/// The same number of places for each owner. Only the operator makes owners, so they are few.
pub struct Shares<const PLACES: usize>(Mutex<HashMap<String, Arc<Semaphore>>>);

impl<const PLACES: usize> Default for Shares<PLACES> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<const PLACES: usize> Shares<PLACES> {
    pub fn of(&self, owner: &str) -> Arc<Semaphore> {
        locked(&self.0).entry(owner.into()).or_insert_with(|| Semaphore::new(PLACES).into()).clone()
    }

    pub fn try_take(&self, owner: &str) -> Option<OwnedSemaphorePermit> {
        self.of(owner).try_acquire_owned().ok()
    }
}

/// Counts each [`blocking`] call of `request` against `threads`.
pub fn on_threads<F: Future>(
    threads: Arc<Semaphore>,
    request: F,
) -> impl Future<Output = F::Output> {
    THREADS.scope(Some(threads), request)
}

/// A part of a request that carries on if the client leaves, and still counts as its owner's.
pub fn detach<F: Future<Output: Send> + Send + 'static>(work: F) -> JoinHandle<F::Output> {
    tokio::spawn(THREADS.scope(own_threads(), work))
}

/// Runs `work` to its end on a thread that may block, and that outlives any sandbox.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let place = match own_threads() {
        Some(threads) => threads.acquire_owned().await.ok(),
        None => None,
    };
    tokio::task::spawn_blocking(move || (work(), place).0).await?
}

fn own_threads() -> Option<Arc<Semaphore>> {
    THREADS.try_with(Clone::clone).ok().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owner_with_no_place_left_waits_for_one_of_their_own() {
        let shares = Shares::<3>::default();
        let mut held: Vec<_> = std::iter::from_fn(|| shares.try_take("a")).collect();
        assert_eq!((held.len(), shares.try_take("b").is_some()), (3, true));
        held.pop();
        assert!(shares.try_take("a").is_some());
    }
}
