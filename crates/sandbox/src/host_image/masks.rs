//! Hides Stockade's own state under every mount that would show it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::workspace::leaves_through_link;
use crate::error::{Result, SandboxError, Step};
use crate::namespace::{Content, Entry};

pub(super) fn refuse_private_sources(asked: &[Entry], private_paths: &[PathBuf]) -> Result<()> {
    for private in private_paths.iter().flat_map(|path| path.canonicalize()) {
        if let Some((source, _)) =
            asked.iter().filter_map(host_source).find(|(source, _)| source.starts_with(&private))
        {
            return Err(SandboxError::new(
                format!(
                    "{} is part of Stockade's own state, which no sandbox may see",
                    source.display()
                ),
                "Share another folder, or move the state with STOCKADE_HOME.",
            ));
        }
    }
    Ok(())
}

pub(super) fn over(entries: &[Entry], private_paths: &[PathBuf]) -> Result<Vec<Entry>> {
    let mut masks = Vec::new();
    for written in private_paths {
        let private = resolve_existing_part(written);
        for entry in entries {
            let Some((source, writable)) = host_source(entry) else { continue };
            if writable && leaves_through_link(written, &private, source) {
                return Err(SandboxError::new(
                    format!(
                        "the agent could redirect {}, a link to Stockade's own state",
                        written.display()
                    ),
                    format!("Set STOCKADE_HOME to a path with no link in {}.", source.display()),
                ));
            }
            let Ok(relative) = private.strip_prefix(source) else { continue };
            if writable {
                // Otherwise the guest could create it, or rename a parent and put its own in place.
                if !private.exists() {
                    std::fs::create_dir_all(&private)
                        .step(format_args!("create {}", private.display()))?;
                }
                let parents =
                    relative.ancestors().skip(1).filter(|parent| *parent != Path::new(""));
                masks.extend(
                    parents.map(|parent| Entry::new(entry.target.join(parent), Content::Pinned)),
                );
            }
            masks.push(Entry::new(entry.target.join(relative), Content::Hidden));
        }
    }
    masks.sort_by(|left, right| left.target.cmp(&right.target));
    masks.dedup();
    Ok(masks)
}

/// Hides what an ordinary user could not read, for a guest that the host sees as root.
pub(super) fn over_unreadable(folder: &Path) -> Vec<Entry> {
    const OTHERS_READ: u32 = 0o004;
    let children = std::fs::read_dir(folder).into_iter().flatten().flatten();
    children
        .flat_map(|child| match child.metadata() {
            Ok(found) if found.permissions().mode() & OTHERS_READ == 0 => {
                vec![Entry::new(child.path(), Content::Hidden)]
            }
            Ok(found) if found.is_dir() => over_unreadable(&child.path()),
            _ => Vec::new(),
        })
        .collect()
}

fn host_source(entry: &Entry) -> Option<(&Path, bool)> {
    match &entry.content {
        Content::System(source) => Some((source, false)),
        Content::Shared { source, writable } => Some((source, *writable)),
        _ => None,
    }
}

fn resolve_existing_part(path: &Path) -> PathBuf {
    let resolve = |part: &Path| {
        let mut resolved = part.canonicalize().ok()?;
        resolved.extend(path.strip_prefix(part).ok()?);
        Some(resolved)
    };
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_is_hidden_under_each_mount_and_pinned_where_writable() {
        let root = tempfile::tempdir().unwrap();
        let source = root.path().canonicalize().unwrap();
        let share = |target, writable| {
            Entry::new(target, Content::Shared { source: source.clone(), writable })
        };
        let masks =
            over(&[share("/rw", true), share("/ro", false)], &[source.join("a/state")]).unwrap();
        let expected = [
            Entry::new("/ro/a/state", Content::Hidden),
            Entry::new("/rw/a", Content::Pinned),
            Entry::new("/rw/a/state", Content::Hidden),
        ];
        assert_eq!(masks, expected);
        assert!(source.join("a/state").is_dir());
    }
}
