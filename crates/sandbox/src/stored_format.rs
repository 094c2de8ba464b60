//! Tells a stored file of a newer release from a damaged one.

use serde::Deserialize;

/// The `version` of a JSON object, whatever else it holds.
pub fn format_version(json: &[u8]) -> Option<u32> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    serde_json::from_slice(json).ok().map(|Versioned { version }| version)
}
