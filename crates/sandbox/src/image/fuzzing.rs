//! What must hold of any image's layers and accounts. `fuzz/` calls these.

use std::io;

use super::account::Facts;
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

/// An account has the name or the numbers that were asked for, and fits one line of /etc/passwd.
pub fn accounts(wanted: &str, passwd: &str, group: &str) {
    let facts = Facts { passwd: passwd.into(), group: group.into(), has_bash: false };
    for wanted in [wanted, "0", "1000"] {
        let Ok(account) = facts.account(wanted) else { continue };
        let (user, group) = wanted.split_once(':').unwrap_or((wanted, ""));
        match user.parse::<u32>() {
            Ok(uid) => assert_eq!(account.uid, uid),
            Err(_) => assert_eq!(account.name, user),
        }
        assert!(group.parse::<u32>().ok().is_none_or(|gid| gid == account.gid));
        assert!(account.home.is_absolute());
        assert!(!format!("{}{}", account.name, account.home.display()).contains([':', '\n']));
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
