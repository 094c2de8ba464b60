//! Ordinary paths that the user's own settings and links make into hooks, instructions or policy.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use stockade_sandbox::transfer::ChangeSet;

use super::flags::{GIT_SETTING, MAX_CONFIG_BYTES, POLICY, reason_for_link};
use super::{Pending, git_config};

/// Where a project keeps such links.
const LINK_FOLDERS: [&str; 8] =
    ["", ".git", ".git/hooks", ".claude", ".claude/skills", ".agents", ".github", ".vscode"];

/// Each with the reason to flag it.
pub(super) struct Roles(Vec<(PathBuf, &'static str)>);

impl Roles {
    /// Any folder above a changed path may be a project. No other is read.
    pub fn new<'a>(
        set: &ChangeSet,
        run: &Pending,
        changed: impl Iterator<Item = &'a Path>,
    ) -> Self {
        let workspace = &run.workspace;
        let projects: BTreeSet<_> = changed.flat_map(|path| path.ancestors().skip(1)).collect();
        let mut places: Vec<_> =
            run.policy_files.iter().map(|file| (file.clone(), POLICY)).collect();
        for project in projects {
            let config = set.read_host(&project.join(".git/config"), MAX_CONFIG_BYTES);
            let named =
                git_config::named_paths(&String::from_utf8_lossy(&config.unwrap_or_default()));
            let top = workspace.join(project);
            places.extend(named.into_iter().map(|path| (top.join(path), GIT_SETTING)));
            for folder in LINK_FOLDERS {
                let entries = fs::read_dir(top.join(folder)).into_iter().flatten().flatten();
                for link in entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink()))
                {
                    let reason = reason_for_link(&Path::new(folder).join(link.file_name()));
                    places.extend(reason.map(|reason| (link.path(), reason)));
                }
            }
        }
        let inside = |(place, reason): (PathBuf, _)| {
            let path = place.strip_prefix(workspace).ok().filter(|path| *path != Path::new(""))?;
            Some((path.into(), reason))
        };
        // Both a link and what it leads to, since replacing either has the same effect.
        let resolved = |(place, reason): (PathBuf, _)| {
            let real = place.canonicalize().ok().filter(|real| *real != place);
            let named = stockade_policy::without_dots(&place);
            real.into_iter().chain([named]).map(move |place| (place, reason))
        };
        Self(places.into_iter().flat_map(resolved).filter_map(inside).collect())
    }

    pub fn of(&self, path: &Path, is_link: bool) -> Option<&'static str> {
        let applies = |place: &Path| path.starts_with(place) || is_link && place.starts_with(path);
        self.0.iter().find(|(place, _)| applies(place)).map(|(_, reason)| *reason)
    }
}
