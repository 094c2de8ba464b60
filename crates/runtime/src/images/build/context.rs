//! The folder that `COPY` reads from, less what `.dockerignore` names. Nothing outside it is read.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};
use stockade_policy::decode_text;

use crate::images::bundle::tidy;
use crate::images::messages::invalid;

const IGNORE_FILE: &str = ".dockerignore";
const BY_COMPONENT: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

pub(super) struct Context {
    root: PathBuf,
    /// The last that matches decides.
    rules: Vec<Rule>,
    /// Stockade's own state and keys, which no image may take in.
    private: Vec<PathBuf>,
}

struct Rule {
    pattern: Pattern,
    ignores: bool,
}

impl Context {
    /// `NAME.dockerignore` beside the Dockerfile wins over the folder's own.
    pub fn open(folder: &Path, dockerfile: &Path, private: Vec<PathBuf>) -> io::Result<Self> {
        let root = folder.canonicalize()?;
        if !root.is_dir() {
            return Err(ErrorKind::NotADirectory.into());
        }
        let mut own = dockerfile.as_os_str().to_owned();
        own.push(IGNORE_FILE);
        let file =
            [own.into(), root.join(IGNORE_FILE)].into_iter().find(|it: &PathBuf| it.is_file());
        let text = decode_text(&file.map(fs::read).transpose()?.unwrap_or_default());
        let private = private.into_iter().filter_map(|path| path.canonicalize().ok()).collect();
        Ok(Self { root, rules: rules(&text)?, private })
    }

    /// What `pattern` matches, each as the name that it matched by and its real path.
    pub fn find(&self, pattern: &str) -> io::Result<Vec<(PathBuf, PathBuf)>> {
        let outside = || invalid(format!("{pattern} is outside the context folder"));
        let relative = Path::new(pattern.trim_start_matches('/'));
        let depth_after = |depth: usize, component| match component {
            Component::ParentDir => depth.checked_sub(1),
            Component::Normal(_) => Some(depth + 1),
            _ => Some(depth),
        };
        relative.components().try_fold(0, depth_after).ok_or_else(outside)?;

        let mut matches = vec![self.root.clone()];
        for name in &tidy(relative) {
            matches = matches.iter().flat_map(|folder| named_in(folder, Path::new(name))).collect();
        }
        let mut found = Vec::new();
        let is_any_match = !matches.is_empty();
        for path in matches.into_iter().filter(|path| self.is_worth_a_visit(path)) {
            let real =
                path.canonicalize().map_err(|cause| invalid(format!("{pattern}: {cause}")))?;
            if !real.starts_with(&self.root) {
                return Err(outside());
            }
            if self.is_worth_a_visit(&real) {
                found.push((path.file_name().unwrap_or_default().into(), real));
            }
        }
        // As in Docker, a wildcard may match nothing: that is how optional files are copied.
        match (found.is_empty() && !has_wildcard(pattern), is_any_match) {
            (true, true) => Err(invalid(format!("{pattern} is excluded by {IGNORE_FILE}"))),
            (true, false) => Err(invalid(format!("{pattern} is not in {}", self.root.display()))),
            (false, _) => Ok(found),
        }
    }

    /// Visits what is below `folder`, in order, following no link.
    pub fn walk(
        &self,
        folder: &Path,
        visit: &mut dyn FnMut(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let about = |path: &Path, cause| invalid(format!("{}: {cause}", path.display()));
        for path in listing(folder).map_err(|cause| about(folder, cause))? {
            if !self.is_worth_a_visit(&path) {
                continue;
            }
            if !self.ignores(&path) {
                visit(&path).map_err(|cause| about(&path, cause))?;
            }
            if !path.is_symlink() && path.is_dir() {
                self.walk(&path, visit)?;
            }
        }
        Ok(())
    }

    /// An exception may bring back something below an ignored folder.
    fn is_worth_a_visit(&self, path: &Path) -> bool {
        !self.private.iter().any(|private| path.starts_with(private))
            && (!self.ignores(path) || (path.is_dir() && self.rules.iter().any(|it| !it.ignores)))
    }

    fn ignores(&self, path: &Path) -> bool {
        let relative = path.strip_prefix(&self.root).unwrap_or(path);
        let applies = |rule: &&Rule| {
            let mut paths = relative.ancestors().filter(|path| !path.as_os_str().is_empty());
            paths.any(|path| rule.pattern.matches_with(&path.to_string_lossy(), BY_COMPONENT))
        };
        self.rules.iter().rfind(applies).is_some_and(|rule| rule.ignores)
    }
}

fn rules(text: &str) -> io::Result<Vec<Rule>> {
    let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
    let rule = |line: &str| {
        let exception = line.strip_prefix('!');
        let path = tidy(Path::new(exception.unwrap_or(line).trim()));
        let pattern = pattern(&path.to_string_lossy())
            .ok_or_else(|| invalid(format!("{IGNORE_FILE} has the faulty pattern {line:?}")))?;
        Ok(Rule { pattern, ignores: exception.is_none() })
    };
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(rule).collect()
}

/// From Go's dialect, which Docker uses, to the `glob` crate's.
fn pattern(text: &str) -> Option<Pattern> {
    let mut translated = String::new();
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\\' => translated += &Pattern::escape(&characters.next()?.to_string()),
            '[' if characters.next_if_eq(&'^').is_some() => translated += "[!",
            '*' if characters.next_if_eq(&'*').is_some() => {
                let starts_name = translated.is_empty() || translated.ends_with('/');
                let ends_name = characters.peek().is_none_or(|next| *next == '/');
                translated += match (starts_name, ends_name) {
                    (true, true) => "**",
                    (true, false) => "**/*",
                    (false, true) => "*",
                    (false, false) => return None,
                };
            }
            _ => translated.push(character),
        }
    }
    Pattern::new(&translated).ok()
}

fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

fn named_in(folder: &Path, name: &Path) -> Vec<PathBuf> {
    let exact = folder.join(name);
    if exact.symlink_metadata().is_ok() {
        return vec![exact];
    }
    let Some(pattern) = pattern(&name.to_string_lossy()) else { return Vec::new() };
    let mut paths = listing(folder).unwrap_or_default();
    paths.retain(|path| pattern.matches(&path.file_name().unwrap_or_default().to_string_lossy()));
    paths
}

fn listing(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ignore_patterns_mean_what_they_do_to_docker() {
        let text = "\u{feff}# note\r\n*.md\r\n!README.md\r\n/build/\r\n**/*.pyc\r\n**.log\r\n\
                    ./docs/*/draft?\r\nlib[^a]\r\n\\#x\r\n";
        let context = Context { root: "/c".into(), rules: rules(text).unwrap(), private: vec![] };
        let ignores = |path: &str| context.ignores(&Path::new("/c").join(path));
        for path in
            ["a.md", "build/x/y", "a.pyc", "x/y/a.pyc", "x/a.log", "docs/a/draft1", "libb", "#x"]
        {
            assert!(ignores(path), "{path}");
        }
        for path in ["", "README.md", "x/a.md", "x/build", "docs/a/b/draft1", "liba", "# note"] {
            assert!(!ignores(path), "{path}");
        }
    }
}
