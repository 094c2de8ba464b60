//! Which folder may be the workspace.

use std::path::{Path, PathBuf};

use crate::error::{Result, SandboxError, Step};

/// The canonical workspace: the one that was named, else the current folder.
pub fn choose_workspace(named: Option<&Path>, current: &Path, home: &Path) -> Result<PathBuf> {
    let given = named.unwrap_or(current);
    let refuse = |why: &str, remedy: &str| {
        Err(SandboxError::new(
            format!("{} cannot be the workspace: {why}", given.display()),
            remedy,
        ))
    };
    let workspace = given
        .canonicalize()
        .step(format_args!("use {} as the workspace", given.display()))
        .map_err(|error| error.with_remedy("Create the folder, or correct --workspace."))?;
    let home = home.canonicalize().unwrap_or_else(|_| home.into());
    if !workspace.is_dir() {
        refuse("it is not a folder", "Name its folder, or share the file with --mount.")
    } else if workspace.parent().is_none() {
        refuse(
            "the agent would see the whole machine",
            "Change to a project folder, or pass --workspace DIR.",
        )
    } else if ["/proc", "/sys"].iter().any(|kernel| workspace.starts_with(kernel))
        || workspace == Path::new("/dev")
    {
        refuse("it belongs to the kernel", "Change to a project folder, or pass --workspace DIR.")
    } else if named.is_none() && home.starts_with(&workspace) {
        refuse(
            "the agent would see your whole home folder",
            "Change to a project folder, or pass --workspace DIR. To share this one anyway, pass --workspace .",
        )
    } else if leaves_through_link(given, &workspace, current) {
        refuse(
            &format!("a link leads to {}, and an agent may have made it", workspace.display()),
            "If you mean that folder, name it directly.",
        )
    } else {
        Ok(workspace)
    }
}

/// The caller's home. Service accounts often have `/` or nothing for one.
pub fn user_home() -> PathBuf {
    let home = std::env::home_dir().filter(|home| home.is_absolute());
    let home = home.map(|home| home.canonicalize().unwrap_or(home));
    let is_kernel =
        |home: &Path| ["/dev", "/proc", "/sys"].iter().any(|folder| home.starts_with(folder));
    let is_system = |home: &Path| {
        ["/", "/usr", "/usr/sbin", "/usr/bin", "/etc"]
            .iter()
            .any(|folder| home == Path::new(folder))
    };
    home.filter(|home| !is_kernel(home) && !is_system(home)).unwrap_or_else(|| "/home/agent".into())
}

/// Whether `written` names something in `folder`, but `resolved` is elsewhere.
pub(super) fn leaves_through_link(written: &Path, resolved: &Path, folder: &Path) -> bool {
    !resolved.starts_with(folder)
        && written.ancestors().any(|step| {
            let parent = step.parent().and_then(|parent| parent.canonicalize().ok());
            step.is_symlink() && parent.is_some_and(|parent| parent.starts_with(folder))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn home_and_its_parents_must_be_named() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        let (home, project) = (root.join("home"), root.join("home/project"));
        std::fs::create_dir_all(&project).unwrap();
        assert_eq!(choose_workspace(None, &project, &home).unwrap(), project);
        assert_eq!(choose_workspace(Some(&home), &project, &home).unwrap(), home);
        for folder in [&home, &root] {
            assert!(
                choose_workspace(None, folder, &home).unwrap_err().message.contains("home folder")
            );
        }
        assert!(choose_workspace(Some(Path::new("/")), &project, &home).is_err());
    }

    #[test]
    fn a_link_out_of_the_folder_is_told_from_a_path_that_says_so() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        let (project, other) = (root.join("project"), root.join("other"));
        std::fs::create_dir(&project).unwrap();
        std::fs::create_dir(&other).unwrap();
        std::os::unix::fs::symlink(&other, project.join("data")).unwrap();
        assert!(leaves_through_link(&project.join("data"), &other, &project));
        assert!(!leaves_through_link(&project.join("../other"), &other, &project));
    }
}
