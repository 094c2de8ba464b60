//! Reads policy and config files, and holds a policy that was merely found to its approval.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ring::digest::{Context, SHA256};
use rustix::fs::{Mode, OFlags};
use stockade_gateway::{ApprovedHours, GatewayError, check_rules};
use stockade_policy::{Flags, Policy, PolicyError, Scope, decode_text};
use stockade_store::{Home, StorageError, escape, trust};

pub use crate::policy_source::LoadedPolicy;
pub(crate) use crate::policy_source::PolicySource;
use crate::policy_source::{Part, Text};

/// The policy that is looked for in the current folder.
pub const DEFAULT_FILE: &str = "stockade.toml";

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Part(GatewayError),
    #[error(transparent)]
    Packages(#[from] crate::packages::SettingsError),
    #[error("an engagement cannot learn; remove network.learn, and use `stockade run --learn`")]
    CannotLearn,
    #[error("cannot read the {what} {}: {cause}", shown(path))]
    Read { what: &'static str, path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", shown(path))]
    Write { path: PathBuf, cause: io::Error },
    #[error("{} already exists and was left as it is; edit it, or remove it first", shown(.0))]
    Exists(PathBuf),
    #[error(
        "{} has no BEGIN CERTIFICATE block; network.trust takes PEM files (for DER, convert with \
         `openssl x509 -inform der`)",
        shown(.0)
    )]
    NoCertificate(PathBuf),
    #[error(
        "the files in network.trust are larger than 4 MiB together; list only the roots needed"
    )]
    TooManyRoots,
    #[error(
        "{} is not trusted yet, and may have come with a repository or from an agent; review and \
         approve it with `stockade policy trust`, or name a policy with --policy",
        shown(.0)
    )]
    NotTrusted(PathBuf),
    #[error(
        "{}, or a file that it names, has changed since it was trusted; review and approve it \
         with `stockade policy trust`",
        shown(.0)
    )]
    Changed(PathBuf),
}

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

/// Reads a regular file. A FIFO or a device could block, or never end.
pub(crate) fn read_bounded(
    what: &'static str,
    path: &Path,
    limit: u64,
) -> Result<Vec<u8>, LoadError> {
    let regular = |metadata: fs::Metadata| {
        let problem = || io::Error::other("it is not a regular file");
        metadata.is_file().then_some(()).ok_or_else(problem)
    };
    let read = || {
        // Before opening, which alone can set a device off, and after, in case of a swap.
        regular(fs::metadata(path)?)?;
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        regular(file.metadata()?)?;
        let mut bytes = Vec::new();
        if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
            return Err(io::Error::other(format!("it is larger than {} MiB", limit >> 20)));
        }
        Ok(bytes)
    };
    read().map_err(|cause| LoadError::Read { what, path: path.to_owned(), cause })
}

fn shown(path: &Path) -> String {
    escape(&path.to_string_lossy())
}

const CONFIG_FILE: &str = "config.toml";
/// Room for some 30,000 hosts.
pub(crate) const MAX_POLICY_BYTES: u64 = 1 << 20;
/// A whole system bundle is a quarter of a mebibyte.
const MAX_ROOTS_BYTES: u64 = 4 << 20;

const STARTER: &str = r#"# What `stockade run` grants an agent in this folder. As it stands, it allows no host.
# After each edit, review and approve it with `stockade policy trust`.
version = 1

[sandbox]
# workspace_mode = "direct"         # write to the workspace at once, with no review
# mounts = ["~/datasets:/data"]     # read-only, unless it ends in :rw
# env = ["CI=1", "EDITOR"]          # set a variable, or copy the host's
# publish = [3000]                  # open the agent's dev server to your browser
# host_ports = [5432]               # let it reach a service on this machine
# memory = "4GiB"
# timeout = "1h"

[network]
# Ports 80 and 443, unless one is given. Try an entry with `stockade policy explain HOST`.
allow = [
    # "@github",
    # "@packages",                  # your pip, npm, cargo and apt registries, for reading
    # "read docs.example.com",      # GET, HEAD and OPTIONS alone
    # "db.example.com:5432",
    # "api.example.com/v1/public",
]
# deny = ["gist.github.com"]        # wins over everything
# only = ["git-fetch github.com/acme/app"]    # narrows a host that is allowed above

# The agent sees a decoy. The real value is attached outside the sandbox, for these hosts only,
# and comes from `stockade secret set NAME` or else from your variable of that name.
# [[secrets]]
# env = "OPENAI_API_KEY"
# hosts = ["api.openai.com"]        # allowed too

# Secrets in model requests become placeholders, which are restored in replies.
# [redact]
# types = ["secrets", "pii"]        # personal data too
"#;
