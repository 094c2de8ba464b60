//! Remembers what was found in a text. An agent sends its whole conversation again on every turn.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};

use highway::{HighwayHash, HighwayHasher, Key};

/// In each of two generations. That covers a conversation of a million tokens.
const MAX_ENTRIES: usize = 32 * 1024;

/// 128 bits of a hash with a secret key, so nobody can aim for a collision.
pub type CacheKey = [u64; 2];

/// It keeps no text. What is in use stays, and the rest goes within twice `ENTRIES` new ones.
pub struct Cache<T, const ENTRIES: usize = MAX_ENTRIES> {
    secret: [u64; 4],
    generations: Mutex<[HashMap<CacheKey, T>; 2]>,
}

impl<T, const ENTRIES: usize> Default for Cache<T, ENTRIES> {
    fn default() -> Self {
        let random = RandomState::new();
        Self {
            secret: [0, 1, 2, 3].map(|word: u8| random.hash_one(word)),
            generations: Mutex::default(),
        }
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
        let mut hasher = HighwayHasher::new(Key(self.secret));
        question.hash(&mut hasher);
        hasher.finalize128()
    }

    pub fn get(&self, key: CacheKey) -> Option<T> {
        let aged = {
            let [young, old] = &*self.lock();
            if let Some(known) = young.get(&key) {
                return Some(known.clone());
            }
            old.get(&key)?.clone()
        };
        Some(self.keep(key, aged))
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

/// How many bytes that no cache knows a search may still read.
#[derive(Clone, Copy)]
pub struct Allowance(usize);

/// There was more to read than the allowance.
#[derive(Debug, PartialEq, Eq)]
pub struct Spent;

impl Allowance {
    pub const UNLIMITED: Self = Self(usize::MAX);

    pub fn of(bytes: usize) -> Self {
        Self(bytes)
    }

    pub(crate) fn spend(&mut self, bytes: usize) -> Result<(), Spent> {
        self.0 = self.0.checked_sub(bytes).ok_or(Spent)?;
        Ok(())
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
