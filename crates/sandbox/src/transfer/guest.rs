//! The guest's side: unpacks a tree, and later sends what has changed in it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{PermissionsExt, fchown, lchown, symlink};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, futimens, utimensat};

use super::path::TreePath;
use super::tree::{Facts, Listing, Tree};
use super::wire::{Reader, Record, Writer, malformed};
use crate::holes::is_mostly_holes;

/// The tree as it was once unpacked.
#[derive(Debug, Clone)]
pub struct Manifest(BTreeMap<TreePath, Facts>);

/// Unpacks what `send_tree` sent at `target`, making the folders above it.
pub fn receive_tree(input: impl Read, target: &Path, owner: (u32, u32)) -> io::Result<Manifest> {
    let (uid, gid) = (Some(owner.0), Some(owner.1));
    target.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut reader = Reader::begin(input)?;
    let mut folders = Vec::new();
    while let Some((path, record)) = reader.record()? {
        let place = if path.is_top() { target.to_owned() } else { target.join(path.as_path()) };
        match record {
            Record::Folder(attributes) => {
                if !(path.is_top() && place.is_dir()) {
                    make_folder(&place)?;
                }
                folders.push((place, attributes));
            }
            Record::File(attributes) => {
                let mut file = over(&place, || File::create_new(&place))?;
                reader.content(|chunk| file.write_all(chunk))?;
                fchown(&file, uid, gid)?;
                file.set_permissions(Permissions::from_mode(attributes.mode))?;
                futimens(&file, &attributes.times())?;
            }
            Record::Link(to, attributes) => {
                over(&place, || symlink(to.as_path(), &place))?;
                lchown(&place, uid, gid)?;
                utimensat(CWD, &place, &attributes.times(), AtFlags::SYMLINK_NOFOLLOW)?;
            }
            Record::Removed | Record::Unread => return Err(malformed("a tree holds a change")),
        }
    }
    // Last, because filling a folder changes its time and needs the right to write.
    for (place, attributes) in folders.iter().rev() {
        let folder = File::open(place)?;
        fchown(&folder, uid, gid)?;
        folder.set_permissions(Permissions::from_mode(attributes.mode))?;
        futimens(&folder, &attributes.times())?;
    }
    Ok(Manifest(list(target)?.1.entries))
}

/// Sends what differs from `manifest`. Whatever is mounted below `target` is not part of it.
pub fn send_changes(target: &Path, manifest: &Manifest, out: impl Write) -> io::Result<()> {
    let (tree, now) = list(target)?;
    let mut writer = Writer::begin(out)?;

    let mut changed = BTreeSet::new();
    for (path, facts) in &now.entries {
        if !manifest.0.get(path).is_some_and(|before| is_unchanged(before, facts)) {
            // The host takes nothing whose folder it has not been told of.
            let mut next = Some(path.clone());
            while let Some(path) = next.take_if(|path| !changed.contains(path)) {
                next = path.parent();
                changed.insert(path);
            }
        }
    }
    for (path, facts) in now.entries.iter().filter(|(path, _)| changed.contains(path)) {
        match facts.kind {
            FileType::Directory => writer.record(path, &Record::Folder(facts.attributes))?,
            FileType::Symlink => {
                writer.record(path, &Record::Link(tree.link(path)?, facts.attributes))?;
            }
            _ => match tree.file(path) {
                Ok((file, _)) if is_mostly_holes(&file) => writer.record(path, &Record::Unread)?,
                Ok((file, facts)) => {
                    writer.record(path, &Record::File(facts.attributes))?;
                    writer.content(file, |_| {})?;
                }
                Err(_) => writer.record(path, &Record::Unread)?,
            },
        }
    }

    // What cannot be seen has not been removed.
    let unseen: BTreeSet<_> = now.excluded.iter().chain(&now.unread).collect();
    for path in manifest.0.keys().filter(|path| !now.entries.contains_key(path)) {
        if !unseen.contains(path) && !path.parents().any(|parent| unseen.contains(&parent)) {
            writer.record(path, &Record::Removed)?;
        }
    }
    now.unread.iter().try_for_each(|path| writer.record(path, &Record::Unread))?;
    writer.end()
}

fn list(target: &Path) -> io::Result<(Tree, Listing)> {
    let target = target.canonicalize()?;
    let tree = Tree::open(&target, target.is_dir())?;
    let listing = tree.list(|_, facts| facts.is_mount)?;
    Ok((tree, listing))
}

fn is_unchanged(before: &Facts, now: &Facts) -> bool {
    match (before.kind, now.kind) {
        (FileType::Directory, FileType::Directory) => before.attributes.mode == now.attributes.mode,
        _ => before == now,
    }
}

fn make_folder(place: &Path) -> io::Result<()> {
    over(place, || match fs::create_dir(place) {
        Err(_) if place.is_dir() && !place.is_symlink() => Ok(()),
        made => made,
    })
}

/// Runs `make`, if need be after removing what the image has in that place.
fn over<T>(place: &Path, make: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match make() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            fs::remove_file(place).or_else(|_| fs::remove_dir_all(place))?;
            make()
        }
        made => made,
    }
}
