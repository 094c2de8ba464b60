//! How package and version managers lay out what they install.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Folders of the home that many programs share, and that hold their data or credentials.
const SHARED_IN_HOME: [&str; 7] =
    [".local", ".local/share", ".local/state", ".cargo", ".config", ".cache", "go"];
const SHARED_ELSEWHERE: [&str; 6] = ["/tmp", "/var", "/var/tmp", "/srv", "/mnt", "/run"];
const INTERPRETERS: [&str; 4] = ["python", "pypy", "node", "ruby"];
const RUSTUP_PROXIES: [&str; 8] = [
    "rustup",
    "cargo",
    "rustc",
    "rustdoc",
    "rustfmt",
    "cargo-fmt",
    "cargo-clippy",
    "clippy-driver",
];
/// They say where a version manager or a runtime is installed.
pub(super) const HOME_VARIABLES: [&str; 5] =
    ["RUSTUP_HOME", "PYENV_ROOT", "RBENV_ROOT", "JAVA_HOME", "GOROOT"];
const VENV_CONFIG_BYTES: u64 = 4096;

/// What a program needs beside its own file. Empty when the layout is not known.
pub(super) fn folders_of(file: &Path, home: &Path) -> Vec<PathBuf> {
    if is_rustup_proxy(file) {
        let rustup = std::env::var_os("RUSTUP_HOME").map_or(home.join(".rustup"), PathBuf::from);
        // rustup makes the last three if they are missing, and outside the home it could not.
        let parts = ["toolchains", "settings.toml", "update-hashes", "downloads", "tmp"];
        let parts = parts.map(|name| rustup.join(name)).into_iter().chain([file.into()]);
        return parts.flat_map(|path| path.canonicalize()).collect();
    }
    let layouts = [version_manager, node_package, prefix, one_version];
    let folder =
        layouts.iter().filter_map(|layout| layout(file)).find(|folder| !is_shared(folder, home));
    folder.map(PathBuf::from).into_iter().collect()
}

/// Programs that `file` starts by name.
pub(super) fn companions(file: &Path) -> Vec<PathBuf> {
    let names = if is_rustup_proxy(file) { &RUSTUP_PROXIES[..] } else { &[] };
    names.iter().map(|name| file.with_file_name(name)).collect()
}

/// Such as `node` or `python3.13`.
pub(super) fn is_interpreter_name(file: &Path) -> bool {
    let name = file.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    INTERPRETERS.contains(&stem)
}

pub(super) fn virtual_environment<'a>(program: &'a Path, home: &Path) -> Option<&'a Path> {
    above(program, "bin").filter(|root| root.join("pyvenv.cfg").is_file() && !is_shared(root, home))
}

/// The interpreter that a virtual environment takes its standard library from.
pub(super) fn base_python(environment: &Path) -> Option<PathBuf> {
    let mut config = String::new();
    let file = std::fs::File::open(environment.join("pyvenv.cfg")).ok()?;
    file.take(VENV_CONFIG_BYTES).read_to_string(&mut config).ok()?;
    let (_, folder) = config
        .lines()
        .filter_map(|line| line.split_once('='))
        .find(|(key, _)| key.trim() == "home")?;
    Some(Path::new(folder.trim()).join("python3"))
}

/// Where `pip install --user` puts packages.
pub(super) fn user_site_packages(home: &Path) -> impl Iterator<Item = PathBuf> {
    let versions = std::fs::read_dir(home.join(".local/lib")).into_iter().flatten().flatten();
    versions
        .filter(|version| version.file_name().as_bytes().starts_with(b"python"))
        .flat_map(|version| version.path().join("site-packages").canonicalize())
}

/// pyenv and its kin pick a version when the shim runs, so they need their whole root.
fn version_manager(file: &Path) -> Option<&Path> {
    above(file, "shims")
        .filter(|root| ["versions", "installs"].iter().any(|name| root.join(name).is_dir()))
}

/// A global package holds its own dependencies. Elsewhere they are hoisted beside it.
fn node_package(file: &Path) -> Option<&Path> {
    let modules = file.ancestors().filter(|folder| folder.ends_with("node_modules")).last()?;
    if !modules.ends_with("lib/node_modules") {
        return Some(modules);
    }
    let scoped = file.strip_prefix(modules).ok()?.as_os_str().as_bytes().starts_with(b"@");
    file.ancestors()
        .find(|folder| folder.ancestors().nth(if scoped { 2 } else { 1 }) == Some(modules))
}

/// `bin` beside `lib`, unless that is someone's project.
fn prefix(file: &Path) -> Option<&Path> {
    above(file, "bin").filter(|root| root.join("lib").is_dir() && !root.join(".git").exists())
}

/// Self-updating programs keep each release in `versions/NUMBER`.
fn one_version(file: &Path) -> Option<&Path> {
    file.ancestors()
        .find(|folder| folder.parent().is_some_and(|parent| parent.ends_with("versions")))
}

fn is_rustup_proxy(file: &Path) -> bool {
    RUSTUP_PROXIES.iter().any(|name| file.ends_with(name))
        && file.with_file_name("rustup").is_file()
}

/// The parent of the folder that holds `file`, if that folder has this name.
fn above<'a>(file: &'a Path, name: &str) -> Option<&'a Path> {
    file.parent().filter(|folder| folder.ends_with(name))?.parent()
}

fn is_shared(folder: &Path, home: &Path) -> bool {
    let home = home.canonicalize().unwrap_or_else(|_| home.into());
    home.starts_with(folder)
        || folder.parent() == Some(Path::new("/home"))
        || SHARED_IN_HOME
            .iter()
            .any(|name| home.join(name).canonicalize().is_ok_and(|shared| shared == folder))
        || SHARED_ELSEWHERE.iter().any(|path| folder == Path::new(path))
}
