//! Tells the settings that everyday git commands write from all others, without running git.
//!
//! Only lines in the plainest form, with a key known to be harmless, may differ. Any other syntax
//! counts as dangerous, so there is no need to read it as git would.

use std::path::{Path, PathBuf};

#[rustfmt::skip]
const HARMLESS: [&str; 19] = [
    "core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates",
    "core.ignorecase", "core.symlinks", "core.autocrlf", "user.name", "user.email",
    "branch.*.merge", "branch.*.rebase", "branch.*.vscode-merge-base", "remote.*.fetch",
    "remote.*.tagopt", "init.defaultbranch", "pull.rebase", "push.default", "push.autosetupremote",
    "submodule.*.active",
];

pub(super) fn differs_harmlessly(old: &[u8], new: &[u8]) -> bool {
    let (Ok(old), Ok(new)) = (str::from_utf8(old), str::from_utf8(new)) else { return false };
    // In a new repository, as after a clone, no remote is being redirected.
    let is_new = old.is_empty();
    !new.contains(['\0', '\r']) && weighty_lines(old, is_new) == weighty_lines(new, is_new)
}

/// The folder of hooks and the included files, relative to the work tree.
pub(super) fn named_paths(config: &str) -> Vec<PathBuf> {
    let path = |(section, line): (&str, &str)| {
        let (key, value) = setting(section, line)?;
        let value = Path::new(value.trim_matches('"'));
        match key.as_str() {
            "core.hookspath" => Some(value.into()),
            "include.path" | "includeif.*.path" => {
                Some(value.strip_prefix("..").map_or(Path::new(".git").join(value), Path::to_owned))
            }
            _ => None,
        }
    };
    lines(config).filter_map(path).collect()
}

fn weighty_lines(config: &str, is_new: bool) -> Vec<(&str, &str)> {
    let is_harmless = |section: &str, line: &str| {
        let Some((key, value)) = setting(section, line) else { return false };
        match key.as_str() {
            "branch.*.remote" => is_name(value) && !value.contains('/'),
            "remote.*.url" => {
                is_new
                    && ["https://", "http://", "git@"].iter().any(|start| value.starts_with(start))
            }
            key => HARMLESS.contains(&key),
        }
    };
    // A line that ends in a backslash swallows the next, so from there on every line counts.
    let mut is_plain = true;
    let is_weighty = |(section, line): &(&str, &str)| {
        is_plain &= !line.ends_with('\\');
        let is_header = line.starts_with('[') && section_key(line).is_some();
        !(is_plain && (line.is_empty() || is_header || is_harmless(section, line)))
    };
    lines(config).filter(is_weighty).collect()
}

/// Each with the header that it is under, or that it is.
fn lines(config: &str) -> impl Iterator<Item = (&str, &str)> {
    config.lines().map(|line| line.trim_matches([' ', '\t'])).scan("", |section, line| {
        if line.starts_with('[') {
            *section = line;
        }
        Some((*section, line))
    })
}

/// The key, as `section.*.name` or `section.name`, and the value.
fn setting<'a>(section: &str, line: &'a str) -> Option<(String, &'a str)> {
    let (name, value) = line.split_once('=')?;
    let name = name.trim_end_matches(' ').to_ascii_lowercase();
    Some((format!("{}.{name}", section_key(section)?), value.trim()))
}

fn section_key(header: &str) -> Option<String> {
    let inside = header.strip_prefix('[')?.strip_suffix(']')?;
    let (name, mark) = match inside.split_once(" \"") {
        Some((name, rest)) => {
            (name, (!rest.strip_suffix('"')?.contains(['"', '\\'])).then_some(".*")?)
        }
        None => (inside, ""),
    };
    name.bytes().all(|byte| byte.is_ascii_alphabetic()).then(|| name.to_ascii_lowercase() + mark)
}

fn is_name(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str =
        "[core]\n\tbare = false\n\teditor = vi\n[remote \"origin\"]\n\turl = https://a.test/r\n";

    fn is_harmless(addition: &str) -> bool {
        differs_harmlessly(OLD.as_bytes(), format!("{OLD}{addition}").as_bytes())
    }

    #[test]
    fn tracking_and_identity_are_harmless() {
        assert!(is_harmless("[branch \"a/b\"]\n\tremote = origin\n\tmerge = refs/heads/a/b\n"));
        assert!(is_harmless("[user]\n\tname = An Agent\n\n"));
        assert!(differs_harmlessly(b"", b"[remote \"origin\"]\n\turl = https://a.test/r\n"));
    }

    #[test]
    fn all_else_is_not() {
        for addition in [
            "[core]\n\tfsmonitor = canary\n",
            "[core] pager = canary\n",
            "[core] pager = canary ]\n",
            "[user]\n\tname = a\r[core]\rpager = canary\n",
            "[alias]\n\tst = !canary\n",
            "[include]\n\tpath = ../other\n",
            "[branch \"main\"]\n\tremote = ext::canary\n",
            "\turl = https://b.test/r\n",
            "[core]\n\teditor = vi\n",
        ] {
            assert!(!is_harmless(addition), "{addition}");
        }
        let swallowed = "[core]\n\tbare = false\\\n[user]\n\tname = a\n\teditor = vi\n";
        assert!(!differs_harmlessly(b"[core]\n\teditor = vi\n", swallowed.as_bytes()));
        assert!(!differs_harmlessly(b"", b"[remote \"origin\"]\n\turl = ext::canary\n"));
    }

    #[test]
    fn hooks_and_includes_in_the_work_tree_are_found() {
        let config = "[core]\n\thooksPath = tools/hooks\n[include]\n\tpath = ../shared.ini\n";
        assert_eq!(named_paths(config), ["tools/hooks", "shared.ini"].map(PathBuf::from));
    }
}
