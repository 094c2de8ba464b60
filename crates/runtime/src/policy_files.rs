//! Reads policy and config files, and holds a policy that was merely found to its approval.

mod bounded;
mod error;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ring::digest::{Context, SHA256};
use stockade_gateway::{ApprovedHours, GatewayError, check_rules};
use stockade_policy::{Flags, Policy, Scope, decode_text};
use stockade_store::{Home, trust};

pub(crate) use self::bounded::read_bounded;
pub use self::error::LoadError;
pub use crate::policy_source::LoadedPolicy;
pub(crate) use crate::policy_source::PolicySource;
use crate::policy_source::{Part, Text};

/// The policy that is looked for in the current folder.
pub const DEFAULT_FILE: &str = "stockade.toml";

/// The policy for a launch: the `explicit` file, else an approved `stockade.toml` in `cwd`, else
/// none; and then the flags.
pub fn load(
    home: &Home,
    explicit: Option<&Path>,
    flags: &Flags,
    cwd: &Path,
) -> Result<LoadedPolicy, LoadError> {
    if let Some(path) = explicit {
        return PolicyFile::read(&cwd.join(path))?.compile(home, flags, cwd);
    }
    let Some(path) = find(cwd) else {
        return compile(home, None, flags, cwd);
    };
    // Asked first, so that a file nobody approved cannot make us open anything.
    let Some(approved) = trust::approved(home, &path)? else {
        return Err(LoadError::NotTrusted(path));
    };
    let file = PolicyFile::read(&path)?;
    if file.digest != approved {
        return Err(LoadError::Changed(path));
    }
    file.compile(home, flags, cwd)
}

/// A policy that came from no file. Its relative paths start at the root.
pub fn from_text(home: &Home, text: &str, flags: &Flags) -> Result<LoadedPolicy, LoadError> {
    let file = PolicyFile::parse(Path::new("/policy"), text.as_bytes())?;
    Ok(LoadedPolicy { file: None, ..file.compile(home, flags, Path::new("/"))? })
}

/// The `stockade.toml` in `folder`. A broken link counts, so that it is reported and not skipped.
pub fn find(folder: &Path) -> Option<PathBuf> {
    let path = folder.join(DEFAULT_FILE);
    let missing = fs::symlink_metadata(&path).is_err_and(|e| e.kind() == io::ErrorKind::NotFound);
    (!missing).then_some(path)
}

/// Writes the starter policy to a file that must not exist yet, and approves it.
pub fn init(home: &Home, path: &Path) -> Result<(), LoadError> {
    create(home, path, STARTER)
}

/// The same for any policy.
pub fn create(home: &Home, path: &Path, text: &str) -> Result<(), LoadError> {
    let failed = |cause: io::Error| match cause.kind() {
        io::ErrorKind::AlreadyExists => LoadError::Exists(path.to_owned()),
        _ => LoadError::Write { path: path.to_owned(), cause },
    };
    let mut file = File::create_new(path).map_err(failed)?;
    if let Err(cause) = file.write_all(text.as_bytes()) {
        // Half a starter would only block the next attempt.
        let _ = fs::remove_file(path);
        return Err(failed(cause));
    }
    PolicyFile::parse(path, text.as_bytes())?.approve(home)
}

/// A policy file and the files that it names, each read once: what is hashed is what is used.
pub struct PolicyFile {
    path: PathBuf,
    text: Text,
    extra_roots_pem: Vec<u8>,
    rule_files: Vec<String>,
    digest: String,
}

impl PolicyFile {
    /// Reads TOML, or JSON if the text starts with `{`. Whether it is approved is not asked.
    pub fn read(path: &Path) -> Result<Self, LoadError> {
        Self::parse(path, &read_bounded("policy", path, MAX_POLICY_BYTES)?)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_approved(&self, home: &Home) -> Result<bool, LoadError> {
        Ok(trust::approved(home, &self.path)?.is_some_and(|digest| digest == self.digest))
    }

    /// Approves the contents that were read, whatever the file holds by now.
    pub fn approve(&self, home: &Home) -> Result<(), LoadError> {
        Ok(trust::approve(home, &self.path, &self.digest)?)
    }

    /// Approves `text` unless it names paths, which a run may have changed. Tells whether it did.
    pub(crate) fn approve_if_self_contained(
        home: &Home,
        path: &Path,
        text: &str,
    ) -> Result<bool, LoadError> {
        let file = Self::parse(path, text.as_bytes())?;
        let draft = file.text.draft()?;
        if !draft.named_files().is_empty()
            || !draft.granted_paths().is_empty()
            || !draft.rule_files().is_empty()
        {
            return Ok(false);
        }
        file.approve(home).map(|()| true)
    }

    pub fn compile(
        &self,
        home: &Home,
        flags: &Flags,
        cwd: &Path,
    ) -> Result<LoadedPolicy, LoadError> {
        compile(home, Some(self), flags, cwd)
    }

    /// With `text`, that stands for the file's contents.
    pub(crate) fn read_engagement(path: &Path, text: Option<&str>) -> Result<Self, LoadError> {
        let bytes = match text {
            Some(text) => text.into(),
            None => read_bounded("engagement file", path, MAX_POLICY_BYTES)?,
        };
        Self::parse_as(path, &bytes, Part::Engagement)
    }

    fn parse(path: &Path, bytes: &[u8]) -> Result<Self, LoadError> {
        Self::parse_as(path, bytes, Part::Policy)
    }

    fn parse_as(path: &Path, bytes: &[u8], part: Part) -> Result<Self, LoadError> {
        // Only the folder is resolved: relative paths start where the file was found.
        let path = match (path.parent().map(Path::canonicalize), path.file_name()) {
            (Some(Ok(folder)), Some(name)) => folder.join(name),
            _ => path.to_owned(),
        };
        let text = Text { path: path.clone().into(), text: decode_text(bytes), part };
        let mut draft = text.draft()?;
        user_home().inspect(|home| draft.expand_home(home));

        let mut hash = Context::new(&SHA256);
        let mut hash_part = |part: &[u8]| {
            hash.update(&(part.len() as u64).to_be_bytes());
            hash.update(part);
        };
        hash_part(bytes);
        let mut extra_roots_pem = Vec::new();
        for named in draft.named_files() {
            let contents = read_bounded("trust file", &named, MAX_ROOTS_BYTES)?;
            hash_part(&contents);
            add_roots(&mut extra_roots_pem, &contents, named)?;
        }
        let mut rule_files = Vec::new();
        for named in draft.rule_files() {
            let contents = read_bounded("rule file", named, MAX_POLICY_BYTES)?;
            hash_part(&contents);
            rule_files.push(decode_text(&contents));
        }
        // An agent could swap a mounted folder of its workspace for a link to any other.
        for granted in draft.granted_paths() {
            hash_part(granted.canonicalize().unwrap_or(granted).as_os_str().as_bytes());
        }
        Ok(Self { path, text, extra_roots_pem, rule_files, digest: hex::encode(hash.finish()) })
    }
}

pub(crate) fn compile(
    home: &Home,
    file: Option<&PolicyFile>,
    flags: &Flags,
    cwd: &Path,
) -> Result<LoadedPolicy, LoadError> {
    let roots = file.map(|file| String::from_utf8_lossy(&file.extra_roots_pem).into_owned());
    let source = PolicySource {
        file: file.map(|file| file.text.clone()),
        config: read_config(home)?,
        extra_roots_pem: roots.unwrap_or_default(),
        rule_files: file.map(|file| file.rule_files.clone()).unwrap_or_default(),
        flags: flags.clone(),
        folder: cwd.into(),
        packages: None,
        user_home: user_home().map(Into::into),
    };
    let loaded = source.compile_here()?;
    check_parts(&loaded.policy).map_err(LoadError::Part)?;
    Ok(loaded)
}

/// What the policy crate cannot check, and that would otherwise fail only at launch.
fn check_parts(policy: &Policy) -> Result<(), GatewayError> {
    policy.scope().and_then(Scope::hours).map(ApprovedHours::new).transpose()?;
    let sources = policy.guardian.iter().flat_map(|guardian| &guardian.rules);
    let sources: Vec<_> = sources.map(|source| (&*source.name, &*source.text)).collect();
    (!sources.is_empty()).then(|| check_rules(&sources)).transpose()?;
    Ok(())
}

fn read_config(home: &Home) -> Result<Option<Text>, LoadError> {
    let path = home.config_dir().join(CONFIG_FILE);
    match read_bounded("config file", &path, MAX_POLICY_BYTES) {
        Ok(bytes) => {
            Ok(Some(Text { path: path.into(), text: decode_text(&bytes), part: Part::Policy }))
        }
        Err(LoadError::Read { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

fn user_home() -> Option<PathBuf> {
    std::env::home_dir().filter(|home| home.is_absolute())
}

fn add_roots(pem: &mut Vec<u8>, contents: &[u8], path: PathBuf) -> Result<(), LoadError> {
    let text = decode_text(contents);
    if !text.contains("-----BEGIN CERTIFICATE-----") {
        return Err(LoadError::NoCertificate(path));
    }
    for line in text.trim_start_matches('\u{feff}').lines() {
        pem.extend(line.trim().bytes().chain([b'\n']));
    }
    if pem.len() as u64 > MAX_ROOTS_BYTES { Err(LoadError::TooManyRoots) } else { Ok(()) }
}

const CONFIG_FILE: &str = "config.toml";
/// Room for some 30,000 hosts.
pub(crate) const MAX_POLICY_BYTES: u64 = 1 << 20;
/// A whole system bundle is a quarter of a mebibyte.
const MAX_ROOTS_BYTES: u64 = 4 << 20;

const STARTER: &str = include_str!("policy_files/starter.toml");
