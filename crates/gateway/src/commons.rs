//! What the sandboxes of one engagement share.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use stockade_policy::{Destination, Scope};

use crate::guardian::memory::Memory;
use crate::scope::rates::Rates;
use crate::sync::lock;

/// Clones share one state. A sandbox that runs alone has its own.
#[derive(Clone, Default)]
pub struct Commons(Arc<Shared>);

#[derive(Default)]
struct Shared {
    rates: Mutex<Rates>,
    memory: Mutex<Memory>,
}

impl Commons {
    /// Counts a request of the supervisor's own against the shared rate. An error is how long to wait.
    pub fn take_turn(&self, scope: &Scope, destination: &Destination) -> Result<(), Duration> {
        let mut quotas = scope.quotas(destination);
        quotas.retain(|quota| quota.is_shared);
        self.rates().take(&quotas, "", Instant::now()).map(drop).map_err(|full| full.wait)
    }

    pub(crate) fn memory(&self) -> MutexGuard<'_, Memory> {
        lock(&self.0.memory)
    }

    pub(crate) fn rates(&self) -> MutexGuard<'_, Rates> {
        lock(&self.0.rates)
    }
}
