//! Which changes would run on the host, or steer the next agent.
//!
//! Names match at any depth and in any case, and whether they are files, folders or links.

use std::path::{Path, PathBuf};

use stockade_sandbox::transfer::{ChangeSet, Item, Kind};

use super::git_config;
use super::roles::Roles;

const HOOK: &str = "git would run it";
pub(super) const GIT_SETTING: &str = "it can make git run a command";
const REPOSITORY: &str = "it makes its folder a git repository, whose settings can run a command";
const OTHER_VCS: &str = "it can make version control run a command";
const EDITOR: &str = "an editor would run it";
const SHELL: &str = "a shell would run it";
const CI: &str = "CI would run it";
const AGENT: &str = "it steers the next agent";
pub(super) const POLICY: &str = "it is a sandbox's policy";
pub(super) const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// Each pattern is a name, or several in a row, in lower case.
#[rustfmt::skip]
const ANYWHERE: &[(&str, &[&str])] = &[
    (POLICY, &["stockade.toml"]),
    (SHELL, &[
        ".envrc", ".direnv", ".mise.toml", "mise.toml", "mise.local.toml", ".mise.local.toml",
        ".bashrc", ".bash_profile", ".bash_login", ".profile", ".zshrc", ".zshenv", ".zprofile",
        ".mise", ".config/mise",
    ]),
    (AGENT, &[
        "claude.md", "claude.local.md", ".claude", ".claude.json", "agents.md", "agents.override.md",
        "agent.md", ".agents", ".codex", "gemini.md", ".gemini", ".cursor", ".cursorrules",
        ".windsurf", ".windsurfrules", ".clinerules", ".roo", ".roomodes", ".kiro", ".continue",
        ".junie", ".amazonq", ".goosehints", ".aider.conf.yml", ".opencode", "opencode.json",
        "opencode.jsonc", ".hermes", ".hermes.md", "hermes.md", ".openclaw", "soul.md", "memory.md",
        "heartbeat.md", "skill.md", ".mcp.json", ".github/copilot-instructions.md",
        ".github/instructions", ".github/prompts", ".github/agents", ".github/skills", ".github/hooks",
        ".github/chatmodes", "qwen.md", ".qwen", ".openhands",
    ]),
];
/// Packages ship these, and nothing looks for them inside build output.
#[rustfmt::skip]
const OUTSIDE_OUTPUT: &[(&str, &[&str])] = &[
    (HOOK, &[
        ".husky", ".githooks", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml",
        "lefthook-local.yml", "lefthook.yaml", "lefthook.toml", "lefthook.json", ".lefthook",
    ]),
    (GIT_SETTING, &[".gitconfig"]),
    (OTHER_VCS, &[".hg/hgrc", ".sl/config"]),
    (EDITOR, &[
        ".vscode", ".idea", ".run", ".zed", ".helix", ".devcontainer", ".devcontainer.json", ".exrc",
        ".vimrc", ".nvim.lua", ".nvimrc", ".dir-locals.el", ".lazy.lua", ".gdbinit", ".lldbinit",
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

pub(super) struct Flags<'a> {
    set: &'a ChangeSet,
    workspace: &'a Path,
    roles: Roles,
}

impl<'a> Flags<'a> {
    pub fn new(set: &'a ChangeSet, workspace: &'a Path, roles: Roles) -> Self {
        Self { set, workspace, roles }
    }

    /// `group` is the folder that the item is folded into.
    pub fn reason(&self, item: &Item, group: Option<&Path>) -> Option<&'static str> {
        let names = lower_names(&item.path);
        let is_link = item.after.is_some_and(|shape| shape.kind == Kind::Link);
        (self.roles.of(&item.path, is_link))
            .or_else(|| by_name(&names, is_link, group.map(|group| group.iter().count())))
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

/// Why whatever a link of the user's at this path leads to would be flagged.
pub(super) fn reason_for_link(path: &Path) -> Option<&'static str> {
    let names = lower_names(path);
    let is_gits_own = names.iter().rev().skip(1).any(|name| name == ".git");
    by_name(&names, true, None).or(is_gits_own.then_some(HOOK))
}

/// Build output begins after `folded_at` names.
fn by_name(names: &[String], is_link: bool, folded_at: Option<usize>) -> Option<&'static str> {
    let last = names.last()?;
    let find = |rules: &[(&'static str, &[&str])], names: &[String], is_link: bool| {
        let matches = |pattern: &&str| match pattern.split_once('/') {
            None => names.iter().any(|name| name == pattern),
            Some((first, second)) => {
                names.windows(2).any(|pair| pair[0] == first && pair[1] == second)
                    || is_link && last == first
            }
        };
        rules.iter().find(|(_, patterns)| patterns.iter().any(matches)).map(|(reason, _)| *reason)
    };
    let (outside, is_folded) = (&names[..folded_at.unwrap_or(names.len())], folded_at.is_some());
    find(ANYWHERE, names, is_link)
        .or_else(|| find(OUTSIDE_OUTPUT, outside, is_link && !is_folded))
        .or((!is_folded && last.ends_with(".code-workspace")).then_some(EDITOR))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_at_any_depth_in_any_case_and_as_links() {
        for (path, is_link, folded_at, reason) in [
            ("sub/.EnvRC", false, None, Some(SHELL)),
            ("a/.claude/skills/x/run.sh", false, None, Some(AGENT)),
            ("node_modules/x/CLAUDE.md", false, Some(1), Some(AGENT)),
            (".github/workflows/ci.yml", false, None, Some(CI)),
            (".github", true, None, Some(AGENT)),
            (".vscode", true, None, Some(EDITOR)),
            ("app.code-workspace", false, None, Some(EDITOR)),
            ("node_modules/x/.github/workflows/ci.yml", false, Some(1), None),
            (".github/actions/x/dist/index.js", false, Some(4), Some(CI)),
            (".hg/hgrc", false, None, Some(OTHER_VCS)),
            (".github/CODEOWNERS", false, None, None),
            ("docs/agents.mdx", false, None, None),
        ] {
            assert_eq!(
                by_name(&lower_names(Path::new(path)), is_link, folded_at),
                reason,
                "{path}"
            );
        }
    }
}
