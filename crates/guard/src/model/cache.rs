//! Remembers a model's answers. An agent sends its whole conversation again on every turn.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// In each of two generations. That covers a conversation of a million tokens.
const MAX_ENTRIES: usize = 32 * 1024;

/// It keeps no text, only 128 bits of a hash with secret keys, so nobody can aim for a collision.
#[derive(Default)]
pub struct Cache<T> {
    keys: [RandomState; 2],
    generations: Mutex<[HashMap<[u64; 2], T>; 2]>,
}

impl<T: Clone> Cache<T> {
    pub fn get_or_try<E>(
        &self,
        text: &str,
        compute: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let hash = self.keys.each_ref().map(|key| key.hash_one(text));
        let known = self.lock().iter().find_map(|entries| entries.get(&hash).cloned());
        let answer = known.map_or_else(compute, Ok)?;
        let [young, old] = &mut *self.lock();
        if young.len() >= MAX_ENTRIES {
            *old = std::mem::take(young);
        }
        young.insert(hash, answer.clone());
        Ok(answer)
    }

    fn lock(&self) -> MutexGuard<'_, [HashMap<[u64; 2], T>; 2]> {
        self.generations.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_in_use_stays_and_the_rest_goes() {
        let cache = Cache::default();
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
