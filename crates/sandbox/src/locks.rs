//! Taking turns: between threads, and between processes.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic in one sandbox's thread must not spread to the others of its process.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits for the folder's exclusive lock, which lasts as long as the file that is returned.
pub fn lock_folder(folder: &Path) -> io::Result<File> {
    let turn = File::open(folder)?;
    turn.lock().map(|()| turn)
}
