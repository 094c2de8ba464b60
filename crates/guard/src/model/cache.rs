//! Remembers a model's answers. An agent sends its whole conversation again on every turn.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// In each of two generations. That covers a conversation of a million tokens.
const MAX_ENTRIES: usize = 32 * 1024;

/// 128 bits of a hash with secret keys, so nobody can aim for a collision.
pub type CacheKey = [u64; 2];

/// It keeps no text. What is in use stays, and the rest goes within twice `ENTRIES` new ones.
pub struct Cache<T, const ENTRIES: usize = MAX_ENTRIES> {
    keys: [RandomState; 2],
    generations: Mutex<[HashMap<CacheKey, T>; 2]>,
}

impl<T, const ENTRIES: usize> Default for Cache<T, ENTRIES> {
    fn default() -> Self {
        Self { keys: Default::default(), generations: Mutex::default() }
    }
}

impl<T: Clone, const ENTRIES: usize> Cache<T, ENTRIES> {
    pub fn get_or_try<E>(
        &self,
        text: &str,
        compute: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let key = self.key(&text);
        self.get(key).map_or_else(|| Ok(self.keep(key, compute()?)), Ok)
    }

    pub fn key(&self, question: &impl Hash) -> CacheKey {
        self.keys.each_ref().map(|key| key.hash_one(question))
    }

    pub fn get(&self, key: CacheKey) -> Option<T> {
        let known = self.lock().iter().find_map(|entries| entries.get(&key).cloned())?;
        Some(self.keep(key, known))
    }

    /// Returns the answer that stands: of two that race, the first.
    pub fn keep(&self, key: CacheKey, answer: T) -> T {
        let [young, old] = &mut *self.lock();
        if young.len() >= ENTRIES {
            *old = std::mem::take(young);
        }
        young.entry(key).or_insert(answer).clone()
    }

    fn lock(&self) -> MutexGuard<'_, [HashMap<CacheKey, T>; 2]> {
        self.generations.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_in_use_stays_and_the_rest_goes() {
        let cache = Cache::<usize>::default();
        let ask =
            |text: &str, answer: usize| cache.get_or_try(text, || Ok::<_, ()>(answer)).unwrap();
        ask("idle", 0);
        for round in 0..2 * MAX_ENTRIES {
            ask(&round.to_string(), 0);
            if round % 1000 == 0 {
                assert_eq!(ask("busy", round), 0);
            }
        }
        assert_eq!(ask("idle", 1), 1);
    }
}
