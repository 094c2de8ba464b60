//! Counts a decoder's memory against the sandbox's budget for bodies.
//!
//! A few compressed bytes can fill a window of 16 MiB, and a sandbox may have thousands of requests.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::limits;
use crate::rejection::{Rejection, rule};

pub(super) struct WindowCharge {
    budget: Arc<Semaphore>,
    paid: Option<OwnedSemaphorePermit>,
}

impl WindowCharge {
    pub fn new(budget: &Arc<Semaphore>) -> Self {
        Self { budget: budget.clone(), paid: None }
    }

    pub fn raise_to(&mut self, bytes: usize) -> Result<(), Rejection> {
        let owed = bytes.saturating_sub(self.paid.as_ref().map_or(0, |paid| paid.num_permits()));
        if owed == 0 {
            return Ok(());
        }
        let mut paid = self.budget.clone().try_acquire_many_owned(owed as u32).map_err(|_| {
            let most = limits::BUFFERED_BYTES >> 20;
            let reason = format!("the sandbox's bodies take all {most} MiB that are set aside");
            Rejection::unavailable(rule::OVERLOADED, reason)
                .remedy("have fewer compressed bodies under way at once")
        })?;
        self.paid.take().into_iter().for_each(|earlier| paid.merge(earlier));
        self.paid = Some(paid);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_paid_for_once_and_given_back() {
        let budget = Arc::new(Semaphore::new(10));
        let [mut first, mut second] = [(); 2].map(|()| WindowCharge::new(&budget));
        assert!([4, 8, 8].into_iter().all(|bytes| first.raise_to(bytes).is_ok()));
        assert!(second.raise_to(3).is_err());
        drop(first);
        assert!(second.raise_to(10).is_ok());
    }
}
