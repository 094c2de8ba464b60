//! Which changes would run on the host, or steer the next agent.
//!
//! Names match at any depth and in any case, and whether they are files, folders or links.

use std::fs;
use std::path::{Path, PathBuf};

use stockade_sandbox::transfer::{ChangeSet, Item, Kind};

use super::git_config;

const HOOK: &str = "git would run it";
const GIT_SETTING: &str = "it can make git run a command";
const REPOSITORY: &str = "it makes its folder a git repository, whose settings can run a command";
const EDITOR: &str = "an editor would run it";
const SHELL: &str = "a shell would run it";
const CI: &str = "CI would run it";
const AGENT: &str = "it steers the next agent";
const POLICY: &str = "it is a sandbox's policy";
const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// Each pattern is a name, or several in a row, in lower case.
#[rustfmt::skip]
const ANYWHERE: &[(&str, &[&str])] = &[
    (POLICY, &["stockade.toml"]),
    (SHELL, &[
        ".envrc", ".direnv", ".mise.toml", "mise.toml", "mise.local.toml", ".mise.local.toml",
        ".bashrc", ".bash_profile", ".bash_login", ".profile", ".zshrc", ".zshenv", ".zprofile",
    ]),
    (AGENT, &[
        "claude.md", "claude.local.md", ".claude", ".claude.json", "agents.md", "agents.override.md",
        "agent.md", ".agents", ".codex", "gemini.md", ".gemini", ".cursor", ".cursorrules",
        ".windsurf", ".windsurfrules", ".clinerules", ".roo", ".roomodes", ".kiro", ".continue",
        ".junie", ".amazonq", ".goosehints", ".aider.conf.yml", ".opencode", "opencode.json",
        "opencode.jsonc", ".hermes", ".hermes.md", "hermes.md", ".openclaw", "soul.md", "memory.md",
        "heartbeat.md", "skill.md", ".mcp.json", ".github/copilot-instructions.md",
        ".github/instructions", ".github/prompts", ".github/agents", ".github/skills", ".github/hooks",
    ]),
];
/// Packages ship these, and nothing looks for them inside build output.
#[rustfmt::skip]
const OUTSIDE_OUTPUT: &[(&str, &[&str])] = &[
    (HOOK, &[
        ".husky", ".githooks", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml",
        "lefthook-local.yml",
    ]),
    (GIT_SETTING, &[".gitconfig"]),
    (EDITOR, &[
        ".vscode", ".idea", ".run", ".zed", ".helix", ".devcontainer", ".devcontainer.json", ".exrc",
        ".vimrc", ".nvim.lua", ".nvimrc", ".dir-locals.el",
    ]),
    (CI, &[
        ".github/workflows", ".github/actions", ".gitea/workflows", ".forgejo/workflows",
        ".gitlab-ci.yml", ".circleci", ".buildkite", ".woodpecker", ".woodpecker.yml", ".drone.yml",
        ".travis.yml", "jenkinsfile", "azure-pipelines.yml", "bitbucket-pipelines.yml",
    ]),
];
/// In a repository's own folder, these lead git to other settings, or list commands.
const GIT_POINTERS: [&str; 6] =
    ["commondir", "gitdir", "alternates", "attributes", "git-rebase-todo", "todo"];
/// Where projects keep links that give an ordinary file one of those roles.
const LINK_FOLDERS: [&str; 8] =
    ["", ".git", ".git/hooks", ".claude", ".claude/skills", ".agents", ".github", ".vscode"];

pub(super) struct Flags<'a> {
    set: &'a ChangeSet,
    workspace: &'a Path,
    /// Ordinary paths that the user's own settings and links give a role.
    indirect: Vec<(PathBuf, &'static str)>,
}

impl<'a> Flags<'a> {
    pub fn new(set: &'a ChangeSet, workspace: &'a Path) -> Self {
        let config = set.read_host(Path::new(".git/config"), MAX_CONFIG_BYTES).unwrap_or_default();
        let named = git_config::named_paths(&String::from_utf8_lossy(&config));
        let mut places: Vec<_> =
            named.into_iter().map(|path| (workspace.join(path), GIT_SETTING)).collect();
        for folder in LINK_FOLDERS {
            for entry in fs::read_dir(workspace.join(folder)).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                    let names = lower_names(&Path::new(folder).join(entry.file_name()));
                    let reason = by_name(&names, true, false)
                        .or(Path::new(folder).starts_with(".git").then_some(HOOK));
                    places.extend(reason.map(|reason| (entry.path(), reason)));
                }
            }
        }
        let inside = |(place, reason): (PathBuf, _)| {
            let place = place.canonicalize().unwrap_or(place);
            let path = place.strip_prefix(workspace).ok().filter(|path| *path != Path::new(""))?;
            Some((path.into(), reason))
        };
        Self { set, workspace, indirect: places.into_iter().filter_map(inside).collect() }
    }

    pub fn reason(&self, item: &Item, is_folded: bool) -> Option<&'static str> {
        let names = lower_names(&item.path);
        let is_link = item.after.is_some_and(|shape| shape.kind == Kind::Link);
        let indirect = self.indirect.iter().find(|(place, _)| {
            item.path.starts_with(place) || is_link && place.starts_with(&item.path)
        });
        (indirect.map(|(_, reason)| *reason))
            .or_else(|| by_name(&names, is_link, is_folded))
            .or_else(|| self.in_repository(item, &names, is_link))
    }

    fn in_repository(&self, item: &Item, names: &[String], is_link: bool) -> Option<&'static str> {
        let name = names.last()?.as_str();
        let is_folder = item.after.or(item.before).is_some_and(|shape| shape.kind == Kind::Folder);
        let inside = match names.iter().rposition(|name| name == ".git") {
            Some(at) if at + 1 == names.len() => return (!is_folder).then_some(REPOSITORY),
            Some(at) => &names[at + 1..],
            // Git takes any folder with a HEAD, objects and refs for a bare repository.
            None if name == "head" && !is_folder && item.after.is_some() => {
                let head =
                    self.set.read_new(&item.path, MAX_CONFIG_BYTES).unwrap_or(b"ref:".into());
                let is_hash = head.get(..40).is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit));
                return (is_link || is_hash || head.starts_with(b"ref:")).then_some(REPOSITORY);
            }
            None => self.in_bare_repository(&item.path, names)?,
        };
        let is_reference = ["refs", "logs"].contains(&inside[0].as_str());
        let is_hook = inside.iter().any(|name| name == "hooks") && !name.ends_with(".sample");
        match name {
            _ if is_link => Some(GIT_SETTING),
            // A HEAD among the references would make a repository of their folder, with these in it.
            _ if is_folder || is_reference && !self.is_beside_head(&item.path) => None,
            _ if is_hook => Some(HOOK),
            "config" | "config.worktree" => (!self.is_harmless_config(item)).then_some(GIT_SETTING),
            _ => GIT_POINTERS.contains(&name).then_some(GIT_SETTING),
        }
    }

    /// The names below the repository, if the path is one of those in it that matter.
    fn in_bare_repository<'n>(&self, path: &Path, names: &'n [String]) -> Option<&'n [String]> {
        let matters = |name: &String| {
            ["config", "config.worktree", "commondir", "hooks"].contains(&name.as_str())
        };
        let at = names.iter().rposition(matters)?;
        self.is_beside_head(&path.iter().take(at + 1).collect::<PathBuf>()).then(|| &names[at..])
    }

    fn is_beside_head(&self, path: &Path) -> bool {
        let head = path.with_file_name("HEAD");
        self.set.has(&head) || self.workspace.join(head).symlink_metadata().is_ok()
    }

    fn is_harmless_config(&self, item: &Item) -> bool {
        let old = item
            .before
            .map_or(Some(Vec::new()), |_| self.set.read_old(&item.path, MAX_CONFIG_BYTES));
        let new = item
            .after
            .map_or(Some(Vec::new()), |_| self.set.read_new(&item.path, MAX_CONFIG_BYTES));
        old.zip(new).is_some_and(|(old, new)| git_config::differs_harmlessly(&old, &new))
    }
}

fn lower_names(path: &Path) -> Vec<String> {
    path.iter().map(|name| name.to_string_lossy().to_lowercase()).collect()
}

fn by_name(names: &[String], is_link: bool, is_folded: bool) -> Option<&'static str> {
    let last = names.last()?;
    let matches = |pattern: &&str| match pattern.split_once('/') {
        None => names.iter().any(|name| name == pattern),
        Some((first, second)) => {
            names.windows(2).any(|pair| pair[0] == first && pair[1] == second)
                || is_link && last == first
        }
    };
    let rules = ANYWHERE.iter().chain(OUTSIDE_OUTPUT.iter().filter(|_| !is_folded));
    let mut matching = rules.filter(|(_, patterns)| patterns.iter().any(matches));
    let is_editor_project = !is_folded && last.ends_with(".code-workspace");
    matching.next().map(|(reason, _)| *reason).or(is_editor_project.then_some(EDITOR))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_at_any_depth_in_any_case_and_as_links() {
        for (path, is_link, is_folded, reason) in [
            ("sub/.EnvRC", false, false, Some(SHELL)),
            ("a/.claude/skills/x/run.sh", false, false, Some(AGENT)),
            ("node_modules/x/CLAUDE.md", false, true, Some(AGENT)),
            (".github/workflows/ci.yml", false, false, Some(CI)),
            (".github", true, false, Some(AGENT)),
            (".vscode", true, false, Some(EDITOR)),
            ("app.code-workspace", false, false, Some(EDITOR)),
            ("node_modules/x/.github/workflows/ci.yml", false, true, None),
            (".github/CODEOWNERS", false, false, None),
            ("docs/agents.mdx", false, false, None),
        ] {
            assert_eq!(
                by_name(&lower_names(Path::new(path)), is_link, is_folded),
                reason,
                "{path}"
            );
        }
    }
}
