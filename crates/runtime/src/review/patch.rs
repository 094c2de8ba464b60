//! One change as a unified diff, in the form that `git apply` reads. Git itself is never run.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use serde::{Serialize, Serializer};
use similar::{ChangeTag, TextDiff};
use stockade_store::escape;

use super::{Change, Kind, Review, Status};

/// A larger file is treated as binary.
pub(super) const MAX_SHOWN_BYTES: u64 = 16 << 20;
/// Git looks this far for a zero byte.
const SNIFFED_BYTES: usize = 8000;
/// After it, the diff is still right but may be longer than it need be.
const PATIENCE: Duration = Duration::from_secs(2);

/// A change as the command line and the API give it in JSON.
#[derive(Debug, Serialize)]
pub struct Patched {
    #[serde(flatten)]
    pub change: Change,
    #[serde(flatten)]
    pub patch: Option<Patch>,
}

#[derive(Debug, Default, Serialize)]
pub struct Patch {
    /// The agent chose its content: escape it for a terminal.
    #[serde(rename = "patch", serialize_with = "lossy_text")]
    pub text: Vec<u8>,
    pub binary: bool,
    /// Lines.
    pub added: usize,
    pub removed: usize,
}

/// A file, link or folder on one side of a diff.
struct Side {
    kind: Kind,
    mode: u32,
    /// `None` if it is too large, or cannot be read.
    bytes: Option<Vec<u8>>,
}

impl Review {
    pub fn patch(&self, change: &Change) -> Patch {
        let mut patch = Patch::default();
        let Some(set) = &self.set else { return patch };
        let (from, to) = (change.from.as_deref().unwrap_or(&change.path), &*change.path);
        let side = |kind, mode, read: &dyn Fn() -> Option<Vec<u8>>| {
            let is_read = kind != Kind::Folder && change.status != Status::Renamed;
            Side { kind, mode, bytes: if is_read { read() } else { Some(Vec::new()) } }
        };
        let old = change.old_kind.zip(change.old_mode);
        let old = old.map(|(kind, mode)| side(kind, mode, &|| set.read_old(from, MAX_SHOWN_BYTES)));
        let new =
            change.mode.map(|mode| side(change.kind, mode, &|| set.read_new(to, MAX_SHOWN_BYTES)));
        match (old, new) {
            (Some(old), Some(new)) if old.kind != new.kind => {
                patch.add((from, Some(old)), (to, None));
                patch.add((from, None), (to, Some(new)));
            }
            (old, new) => patch.add((from, old), (to, new)),
        }
        patch
    }
}

impl Patch {
    fn add(&mut self, (from, old): (&Path, Option<Side>), (to, new): (&Path, Option<Side>)) {
        let [a, b] = [quoted("a/", from), quoted("b/", to)];
        // Git has no form for a folder, and passes over this line.
        if let Some(folder) = [&old, &new].into_iter().flatten().find(|it| it.kind == Kind::Folder)
        {
            let what = match (&old, &new) {
                (Some(old), Some(new)) => format!("mode {:o} to {:o}", old.mode, new.mode),
                (None, _) => format!("new, mode {:o}", folder.mode),
                _ => "deleted".into(),
            };
            return self.line(format_args!("folder {}: {what}", quoted("", to)));
        }
        self.line(format_args!("diff --git {a} {b}"));
        match (&old, &new) {
            (None, Some(new)) => self.line(format_args!("new file mode {:o}", new.git_mode())),
            (Some(old), None) => self.line(format_args!("deleted file mode {:o}", old.git_mode())),
            (Some(old), Some(new)) if old.mode != new.mode => {
                self.line(format_args!(
                    "old mode {:o}\nnew mode {:o}",
                    old.git_mode(),
                    new.git_mode()
                ));
            }
            _ => {}
        }
        if from != to {
            let [from, to] = [from, to].map(|path| quoted("", path));
            self.line(format_args!("similarity index 100%\nrename from {from}\nrename to {to}"));
        }
        let name =
            |side: &Option<Side>, name| if side.is_some() { name } else { "/dev/null".into() };
        let (a, b) = (name(&old, a), name(&new, b));
        let is_text = |bytes: &[u8]| !bytes[..bytes.len().min(SNIFFED_BYTES)].contains(&0);
        match [old, new].map(|side| side.map_or(Some(Vec::new()), |side| side.bytes)) {
            [Some(old), Some(new)] if old == new => {}
            [Some(old), Some(new)] if is_text(&old) && is_text(&new) => {
                // The tab tells `patch` where a name with spaces ends.
                let end = |name: &str| if name.contains(' ') { "\t" } else { "" };
                self.line(format_args!("--- {a}{}\n+++ {b}{}", end(&a), end(&b)));
                self.hunks(&old, &new);
            }
            _ => {
                self.binary = true;
                self.line(format_args!("Binary files {a} and {b} differ"));
            }
        }
    }

    pub(super) fn hunks(&mut self, old: &[u8], new: &[u8]) {
        // Only a line feed ends a line, so that a carriage return cannot forge one.
        let [old, new] =
            [old, new].map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
        let diff = TextDiff::configure().timeout(PATIENCE).diff_slices(&old, &new);
        for hunk in diff.unified_diff().iter_hunks() {
            self.line(hunk.header());
            for line in hunk.iter_changes() {
                self.added += usize::from(line.tag() == ChangeTag::Insert);
                self.removed += usize::from(line.tag() == ChangeTag::Delete);
                let _ = write!(self.text, "{}", line.tag());
                self.text.extend_from_slice(line.value());
                if !self.text.ends_with(b"\n") {
                    self.line("\n\\ No newline at end of file");
                }
            }
        }
    }

    fn line(&mut self, text: impl std::fmt::Display) {
        // Writing to memory cannot fail.
        let _ = writeln!(self.text, "{text}");
    }
}

impl Side {
    fn git_mode(&self) -> u32 {
        if self.kind == Kind::Link { 0o120000 } else { 0o100000 | self.mode }
    }
}

/// As git quotes a name that is not plain.
pub(super) fn quoted(prefix: &str, path: &Path) -> String {
    if let Some(plain) = path.to_str().filter(|name| !name.contains('"') && escape(name) == *name) {
        return format!("{prefix}{plain}");
    }
    let bytes = path.as_os_str().as_bytes().iter().map(|&byte| match byte {
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{prefix}{}\"", bytes.collect::<String>())
}

fn lossy_text<S: Serializer>(text: &[u8], to: S) -> Result<S::Ok, S::Error> {
    String::from_utf8_lossy(text).serialize(to)
}
