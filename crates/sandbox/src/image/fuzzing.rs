//! What must hold of any image's layers. `fuzz/` calls this.

use std::io;

use super::archive;
use super::layer::{Spool, apply};
use super::tree::{Tree, components};

const ROOM: u64 = 1 << 20;

/// Flattening gives plain paths, and gives the same again when it is fed its own output.
pub fn layers(layers: &[Vec<u8>]) {
    let Ok(flat) = flattened(layers) else { return };
    let again = flattened(std::slice::from_ref(&flat));
    if flat.len() < ROOM as usize / 2 {
        assert!(again.expect("a flattened image is a sound layer") == flat);
    }
}

fn flattened(layers: &[Vec<u8>]) -> io::Result<Vec<u8>> {
    let (mut tree, mut spool) = (Tree::new(), Spool::new(tempfile::tempfile()?, ROOM));
    for layer in layers {
        apply(&mut tree, &mut spool, &layer[..])?;
    }
    tree.walk(|path, _| {
        let names = Vec::from_iter(components(path).filter(|name| *name != b".."));
        assert!(names.join(&b'/') == path && !path.contains(&0), "{}", path.escape_ascii());
        Ok(())
    })?;
    let (file, mut flat) = (spool.flushed()?, Vec::new());
    archive::write(&tree, |_| file, &mut flat).map(|()| flat)
}
