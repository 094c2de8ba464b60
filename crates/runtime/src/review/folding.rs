//! Which changes are shown as one line: build output, and what git keeps for itself.

use std::path::{Path, PathBuf};

use stockade_sandbox::transfer::ChangeSet;

const ALWAYS: [&str; 15] = [
    ".git",
    "node_modules",
    "__pycache__",
    ".venv",
    ".tox",
    ".nox",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    ".gradle",
    ".next",
    ".nuxt",
    ".svelte-kit",
    ".turbo",
    ".terraform",
];
/// Some projects keep sources under these names.
const IF_IGNORED: [&str; 8] =
    ["build", "_build", "dist", "out", "coverage", "venv", "vendor", ".cache"];
const MAX_IGNORE_BYTES: u64 = 1 << 20;

pub(super) struct Folding {
    /// Those of [`IF_IGNORED`] that are in the user's own `.gitignore`, not the agent's.
    ignored: Vec<&'static str>,
}

impl Folding {
    pub fn new(set: &ChangeSet) -> Self {
        let text = set.read_host(Path::new(".gitignore"), MAX_IGNORE_BYTES).unwrap_or_default();
        Self::with_ignore_file(&String::from_utf8_lossy(&text))
    }

    fn with_ignore_file(text: &str) -> Self {
        let is_listed =
            |name: &&str| text.lines().any(|line| line.trim().trim_matches('/') == *name);
        Self { ignored: IF_IGNORED.into_iter().filter(is_listed).collect() }
    }

    pub fn group(&self, path: &Path) -> Option<PathBuf> {
        let (mut folder, mut is_source) = (PathBuf::new(), false);
        for name in path.parent()? {
            folder.push(name);
            let name = name.to_str().unwrap_or_default();
            let is_output = name == "target" || self.ignored.contains(&name);
            if ALWAYS.contains(&name) || is_output && !is_source {
                return Some(folder);
            }
            is_source |= name == "src";
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_is_folded_and_sources_of_the_same_name_are_not() {
        let folding = Folding::with_ignore_file("*.o\n/dist/\n");
        for (path, group) in [
            ("target/debug/app", Some("target")),
            ("web/node_modules/a/node_modules/b.js", Some("web/node_modules")),
            ("src/__pycache__/a.pyc", Some("src/__pycache__")),
            ("dist/app.js", Some("dist")),
            ("build/script.py", None),
            ("src/target/mod.rs", None),
            ("target", None),
        ] {
            assert_eq!(folding.group(Path::new(path)).as_deref(), group.map(Path::new), "{path}");
        }
    }
}
