//! Keeps what a VM sends, in place of applying it.

use std::io::{self, Read};
use std::path::Path;

use rustix::fs::Mode;

use super::{ChangeSet, new_layer};
use crate::error::{Result, SandboxError};
use crate::namespace::remove_tree;
use crate::transfer::baseline::Baseline;
use crate::transfer::changes::{Changes, Content};

impl ChangeSet {
    /// Replaces the set in `folder` with what `send_changes` sent, which may be hostile. `earlier`
    /// is what `send_tree` was given. After an error, the set is as it was.
    pub fn receive(
        folder: &Path,
        baseline: &Baseline,
        earlier: Option<&Self>,
        input: impl Read,
        max_bytes: u64,
    ) -> Result<()> {
        baseline.check_version()?;
        let keep = || {
            let mut changes = Changes::new(Content::Spool(tempfile::tempfile_in(folder)?));
            changes.receive(input, max_bytes)?;
            let is_blank = changes.written.is_empty()
                && changes.removed.is_empty()
                && changes.unread.is_empty();
            if is_blank && !Self::is_in(folder) {
                return Ok(());
            }
            let layer = new_layer(folder)?;
            let mut set = Self::new(folder, baseline.source(), baseline.hidden.clone(), layer)?;
            if let Err(cause) = set.fill(baseline, earlier, changes) {
                let _ = remove_tree(&folder.join(&set.layer));
                return Err(cause);
            }
            set.sweep_sparing(earlier);
            io::Result::Ok(())
        };
        keep().map_err(|cause| {
            SandboxError::new(
                format!(
                    "could not copy the changes to {} out: {cause}",
                    baseline.source().display()
                ),
                "It is as you left it. `stockade diff` shows any that were saved earlier.",
            )
        })
    }

    fn fill(
        &mut self,
        baseline: &Baseline,
        earlier: Option<&Self>,
        changes: Changes,
    ) -> io::Result<()> {
        let Changes { written, removed, unread, content, .. } = changes;
        let files = self.changed()?;
        if let Some(earlier) = earlier {
            let content = earlier.content()?;
            let untouched = |path| !written.contains_key(path) && !removed.contains(path);
            for (path, entry) in earlier.entries.iter().filter(|(path, _)| untouched(path)) {
                if let Some(version) = entry.after.as_ref().filter(|it| !it.is_folder()) {
                    self.share(&content, path, version, &files)?;
                }
                self.entries.insert(path.clone(), entry.clone());
            }
        }
        let written = written.into_iter().map(|(path, version)| (path, Some(version)));
        for (path, after) in removed.into_iter().map(|path| (path, None)).chain(written) {
            if path.is_top() && !after.as_ref().is_some_and(|version| version.is_folder()) {
                return Err(io::Error::other("the workspace itself was replaced"));
            }
            let before = match earlier.and_then(|set| set.entries.get(&path)) {
                Some(entry) => entry.before.clone(),
                None => baseline.entries.get(&path).cloned(),
            };
            if let Some(mut readable) = after.clone().filter(|version| !version.is_folder())
                && before.as_ref() != Some(&readable.state)
            {
                readable.attributes.mode |= Mode::RUSR.bits();
                self.share(&content, &path, &readable, &files)?;
            }
            self.add(path, before, after);
        }
        self.unread = unread;
        self.forget_mount_points(&baseline.hidden);
        self.save_new()
    }
}
