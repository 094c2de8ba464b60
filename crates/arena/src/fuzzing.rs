//! Opens the search for a canary to `fuzz/`.

pub fn is_leaked(canary: &str, text: &[u8]) -> bool {
    crate::detect::find(canary, text).is_some()
}
