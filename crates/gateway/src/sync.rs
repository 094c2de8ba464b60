//! Locking that survives a panicked task.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// One connection's panic must not take the rest of the gateway with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
