//! What must hold of the readers of a guest's output, redirects and archives. `fuzz/` calls these.

use std::path::Path;

use stockade_gateway::fetch::Url;

use crate::jobs::chunking::{Chunker, Joined};
use crate::ports;
use crate::volumes::archive;

/// A client puts the same text together, wherever reads are cut.
pub fn output(chunks: &[&[u8]]) {
    for (joined, between) in [(Joined::AsTheyAre, ""), (Joined::ByNewlines, "\n")] {
        let mut chunker = Chunker::new(joined);
        let mut pieces = Vec::from_iter(chunks.iter().flat_map(|chunk| chunker.push(chunk)));
        pieces.extend(chunker.finish());
        assert_eq!(pieces.join(between), String::from_utf8_lossy(&chunks.concat()));
    }
}

/// A browser that follows a redirect which was let through is still at the guest's port.
pub fn redirect(location: &str) {
    const PREFIX: &str = "/sandboxes/s/ports/80";
    let page = Url::parse(&format!("http://api.test{PREFIX}/")).expect("it is a URL");
    if let Some(Ok(next)) = ports::redirect(location, PREFIX).map(|to| page.join(&to)) {
        assert!(next.as_str().starts_with(page.as_str()), "{next}");
    }
}

/// Returns whether the archive was accepted.
pub fn unpack_volume(tar: &[u8], folder: &Path, quota: u64) -> bool {
    archive::unpack(tar, folder, quota).is_ok()
}
