//! Fuzz targets for the parsers that a guest or an origin can feed. See `README.md`.

mod canary;
mod input;
pub mod mutate;
mod seeds;
mod targets;

use input::Input;
pub use targets::TARGETS;

/// Related parsers that share one run, one corpus and one dictionary.
pub struct Target {
    pub name: &'static str,
    /// Each feeds one parser, and panics if what must hold of it does not.
    checks: &'static [(&'static str, Check)],
    /// Under `crates/`. The string literals in these files and folders make the dictionary.
    sources: &'static [&'static str],
}

type Check = fn(Input);

impl Target {
    /// The first byte picks the check, and the next two are its [`Input`]'s settings.
    pub fn run(&self, bytes: &[u8]) {
        if let [selector, cut, choice, data @ ..] = bytes {
            let (_, check) = self.checks[usize::from(*selector) % self.checks.len()];
            check(Input::new(*cut, *choice, data));
        }
    }
}
