//! What a path inside the sandbox is, judged by its text alone.

use stockade_guard::known::extract::Folder;

/// These hold no value that could be sent, so the index of known secrets does not name them.
const PASSWORD_FILES: [&str; 2] = ["/etc/shadow", "/etc/gshadow"];

pub(super) struct Places {
    /// Where the workspace and the mounts appear.
    pub shared: Vec<String>,
}

impl Places {
    /// The innermost shared folder that holds `path`, or nothing, and the rest of it.
    pub fn split<'a>(&self, path: &'a str) -> (&'a str, &'a str) {
        let holds = |folder: &&String| {
            path.strip_prefix(*folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        path.split_at(self.shared.iter().filter(holds).map(String::len).max().unwrap_or(0))
    }

    pub fn is_shared(&self, path: &str) -> bool {
        !self.split(path).0.is_empty()
    }

    pub fn is_credential(&self, path: &str) -> bool {
        let Some((folders, name)) = path.rsplit_once('/') else { return false };
        let (shared, rest) = self.split(folders);
        let root = Folder::root(shared.rsplit('/').next().unwrap_or_default());
        let mut names = rest.split('/').filter(|name| !name.is_empty());
        let kind = names.try_fold(root, Folder::child).and_then(|folder| folder.file(name));
        kind.is_some_and(|kind| kind.is_for_credentials()) || PASSWORD_FILES.contains(&path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_placed_by_name() {
        let places = Places { shared: vec!["/src/vendor/app".into(), "/keys/.aws".into()] };
        for (path, shared, credential) in [
            ("/src/vendor/app/.env", true, true),
            ("/src/vendor/app/main.rs", true, false),
            ("/src/vendor/app/package.json", true, false),
            ("/src/vendor/app/node_modules/a/key.pem", true, false),
            ("/src/vendor/apple/main.rs", false, false),
            ("/keys/.aws/config", true, true),
            ("/home/me/.ssh/id_ed25519", false, true),
            ("/etc/shadow", false, true),
            ("/etc/passwd", false, false),
            ("", false, false),
        ] {
            let found = (places.is_shared(path), places.is_credential(path));
            assert_eq!(found, (shared, credential), "{path}");
        }
    }
}
