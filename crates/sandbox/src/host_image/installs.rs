//! Finds the least that must be mounted for a program outside the system folders to run.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use super::install_layouts::{self, is_interpreter_name};
use super::is_system;
use crate::image::DEFAULT_PATH;
use crate::namespace::Entry;

/// The kernel's limits.
const MAX_LINKS: usize = 40;
const SHEBANG_BYTES: u64 = 256;
const MAX_INTERPRETERS: usize = 5;

#[derive(Default)]
pub(super) struct Installs {
    /// Canonical folders and files, mounted read-only at the same path.
    pub paths: Vec<PathBuf>,
    /// Links on the way to them, each with its destination.
    pub links: Vec<(PathBuf, PathBuf)>,
    pub missing: Vec<OsString>,
    host_path: Vec<PathBuf>,
    /// Entries of `PATH` in which a program was found.
    used_path: Vec<PathBuf>,
}

struct Search<'a> {
    home: &'a Path,
    /// The workspace and the mounts. An agent may have written what is in them.
    asked: &'a [Entry],
    found: Installs,
}

impl Installs {
    pub fn find(programs: &[&OsStr], home: &Path, asked: &[Entry]) -> Self {
        let host_path = std::env::var_os("PATH").unwrap_or_default();
        Self::find_in(programs, std::env::split_paths(&host_path).collect(), home, asked)
    }

    fn find_in(programs: &[&OsStr], host_path: Vec<PathBuf>, home: &Path, asked: &[Entry]) -> Self {
        let mut search = Search { home, asked, found: Self { host_path, ..Self::default() } };
        for program in programs {
            match search.locate(Path::new(program)) {
                Some(path) => search.add_program(&path, false, 0),
                None => search.found.missing.push(program.into()),
            }
        }
        let mut found = search.found;
        found.paths.sort();
        found.paths.dedup_by(|inner, outer| inner.starts_with(outer));
        found.links.sort();
        found.links.dedup();
        found.links.retain(|(link, _)| !found.paths.iter().any(|path| link.starts_with(path)));
        found
    }

    /// Whether a program inside needs this variable of the host's to find its own files.
    pub fn is_found_by(&self, variable: &str, folder: &Path) -> bool {
        install_layouts::HOME_VARIABLES.contains(&variable)
            && (is_system(folder) || self.paths.iter().any(|path| path.starts_with(folder)))
    }

    pub fn search_path(&self, mounted: &[Entry]) -> OsString {
        let visible = |folder: &&PathBuf| {
            is_system(folder) || self.used_path.contains(folder) || is_under(folder, mounted)
        };
        let defaults = Vec::from_iter(std::env::split_paths(DEFAULT_PATH));
        let mut folders = Vec::new();
        for folder in self.host_path.iter().filter(visible).chain(&defaults) {
            if !folders.contains(&folder) {
                folders.push(folder);
            }
        }
        std::env::join_paths(folders).unwrap_or_default()
    }
}

impl Search<'_> {
    /// `untrusted`: the name came from a file that an agent may have written. It could then name
    /// anything in the user's home, so only an interpreter's install folder is mounted for it.
    fn add_program(&mut self, name: &Path, mut untrusted: bool, depth: usize) {
        let Some(path) = self.locate(name).filter(|_| depth <= MAX_INTERPRETERS) else { return };
        let mut links = Vec::new();
        let Some(file) = resolve(&path, &mut links) else { return };
        let places = || links.iter().map(|(link, _)| link).chain([&file]);
        untrusted |= places().any(|place| is_under(place, self.asked));

        if !untrusted || is_interpreter_name(&file) {
            if !self.is_visible(&file) {
                let folders = install_layouts::folders_of(&file, self.home);
                if folders.is_empty() && !untrusted {
                    self.found.paths.push(file.clone());
                }
                self.found.paths.extend(folders);
            }
            let hidden = links.iter().filter(|(link, _)| !self.is_visible(link));
            self.found.links.extend(hidden.cloned().collect::<Vec<_>>());
        } else if !self.is_visible(&file) {
            return;
        }
        for environment in
            places().filter_map(|place| install_layouts::virtual_environment(place, self.home))
        {
            if !untrusted && !self.is_visible(environment) {
                self.found.paths.push(environment.into());
            }
            if let Some(python) = install_layouts::base_python(environment) {
                self.add_program(&python, untrusted, depth + 1);
            }
        }
        if let Some(interpreter) = interpreter_of(&file) {
            self.add_program(&interpreter, untrusted, depth + 1);
            if !untrusted {
                let (packages, python) = (file.parent(), interpreter.file_name());
                let user_script = packages == Some(&self.home.join(".local/bin"));
                if user_script && python.is_some_and(|name| name.as_bytes().starts_with(b"python"))
                {
                    self.found.paths.extend(install_layouts::user_site_packages(self.home));
                }
            }
        }
        if !untrusted {
            for companion in install_layouts::companions(&file).iter().filter(|_| depth == 0) {
                self.add_program(companion, false, depth + 1);
            }
        }
    }

    /// Finds a program as a shell would.
    fn locate(&mut self, name: &Path) -> Option<PathBuf> {
        if name.as_os_str().as_bytes().contains(&b'/') {
            return std::path::absolute(name).ok().filter(|path| is_executable(path));
        }
        let mut folders = self.found.host_path.iter().filter(|folder| folder.is_absolute());
        let folder = folders.find(|folder| is_executable(&folder.join(name)))?.clone();
        self.found.used_path.push(folder.clone());
        Some(folder.join(name))
    }

    fn is_visible(&self, path: &Path) -> bool {
        // A home folder inside a system folder is covered by the fresh one.
        is_under(path, self.asked) || (is_system(path) && !path.starts_with(self.home))
    }
}

fn is_under(path: &Path, entries: &[Entry]) -> bool {
    entries.iter().any(|entry| path.starts_with(&entry.target))
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

/// Canonicalises a path, and notes each link that it passes.
fn resolve(path: &Path, links: &mut Vec<(PathBuf, PathBuf)>) -> Option<PathBuf> {
    let mut resolved = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => resolved.push(name),
            Component::ParentDir => drop(resolved.pop()),
            _ => {}
        }
        if let Ok(destination) = resolved.read_link() {
            let next = resolved.parent()?.join(&destination);
            links.push((resolved, destination));
            resolved = (links.len() <= MAX_LINKS).then(|| resolve(&next, links))??;
        }
    }
    Some(resolved)
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    std::fs::File::open(script).ok()?.take(SHEBANG_BYTES).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let mut program = words.next()?;
    if program.ends_with(b"/env") {
        program = words.find(|word| !word.starts_with(b"-") && !word.contains(&b'='))?;
    }
    Some(OsStr::from_bytes(program).into())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::namespace::Content;

    struct Home {
        path: PathBuf,
        _guard: tempfile::TempDir,
    }

    impl Home {
        fn new() -> Self {
            let guard = tempfile::tempdir().unwrap();
            Self { path: guard.path().canonicalize().unwrap(), _guard: guard }
        }

        fn place(&self, path: &str) -> PathBuf {
            let path = self.path.join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            path
        }

        fn program(&self, path: &str, text: &str) {
            std::fs::write(self.place(path), text).unwrap();
            std::fs::set_permissions(self.place(path), PermissionsExt::from_mode(0o755)).unwrap();
        }

        fn link(&self, path: &str, to: &str) {
            symlink(self.path.join(to), self.place(path)).unwrap();
        }

        /// What is mounted for `program`, with `project` as the workspace.
        fn mounted(&self, program: &str, path: &[&str]) -> Vec<String> {
            let workspace = [Entry::new(self.path.join("project"), Content::Pinned)];
            let path = path.iter().map(|folder| self.path.join(folder)).collect();
            let found = Installs::find_in(&[OsStr::new(program)], path, &self.path, &workspace);
            let relative =
                |path: &PathBuf| path.strip_prefix(&self.path).unwrap().display().to_string();
            found.paths.iter().map(relative).collect()
        }
    }

    #[test]
    fn a_global_npm_package_brings_its_node_version_only() {
        let home = Home::new();
        home.program(".nvm/versions/node/v22/bin/node", "");
        home.program(".nvm/versions/node/v20/bin/node", "");
        home.program(
            ".nvm/versions/node/v22/lib/node_modules/@x/agent/cli.js",
            "#!/usr/bin/env -S node --flag\n",
        );
        home.link(
            ".nvm/versions/node/v22/bin/agent",
            ".nvm/versions/node/v22/lib/node_modules/@x/agent/cli.js",
        );
        assert_eq!(
            home.mounted("agent", &[".nvm/versions/node/v22/bin"]),
            [".nvm/versions/node/v22"]
        );
    }

    #[test]
    fn shared_folders_are_never_mounted_whole() {
        let home = Home::new();
        for prefix in [".local", ".cargo", "."] {
            home.program(&format!("{prefix}/bin/tool"), "");
            home.place(&format!("{prefix}/lib/x"));
            let expected = format!("{prefix}/bin/tool").replace("./", "");
            assert_eq!(home.mounted("tool", &[&format!("{prefix}/bin")]), [expected]);
        }
    }

    #[test]
    fn a_pipx_program_brings_its_environment_and_base_python() {
        let home = Home::new();
        home.program(".pyenv/versions/3.13/bin/python3", "");
        home.place(".pyenv/versions/3.13/lib/x");
        let python = home.path.join(".local/pipx/agent/bin/python");
        home.program(".local/pipx/agent/bin/agent", &format!("#!{}\n", python.display()));
        home.program(".local/pipx/agent/pyvenv.cfg", "");
        home.link(".local/pipx/agent/bin/python", ".pyenv/versions/3.13/bin/python3");
        home.link(".local/bin/agent", ".local/pipx/agent/bin/agent");
        assert_eq!(
            home.mounted("agent", &[".local/bin"]),
            [".local/pipx/agent", ".pyenv/versions/3.13"]
        );
    }

    #[test]
    fn the_workspace_can_pull_in_an_interpreter_and_nothing_else() {
        let home = Home::new();
        home.program(".pyenv/versions/3.13/bin/python3", "");
        home.place(".pyenv/versions/3.13/lib/x");
        home.program("private/bin/deploy", "");
        home.place("private/lib/x");
        home.link("project/bin/python", ".pyenv/versions/3.13/bin/python3");
        home.link("project/bin/by-link", "private/bin/deploy");
        home.program("project/bin/by-shebang", "#!/usr/bin/env deploy\n");
        let path = ["project/bin", "private/bin"];
        assert_eq!(home.mounted("python", &path), [".pyenv/versions/3.13"]);
        assert_eq!(home.mounted("deploy", &path), ["private"]);
        assert_eq!(home.mounted("by-link", &path), [""; 0]);
        assert_eq!(home.mounted("by-shebang", &path), [""; 0]);
    }
}
