//! What is written over an image to make it one sandbox's own.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::account::{Account, find};
use crate::generated::{GeneratedFile, OWN_FOLDER, network_files};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Furnishing {
    pub account: Account,
    pub hostname: String,
    pub resolver: Ipv4Addr,
    /// The first is the bundle of trusted roots. One with no bytes is in place already.
    pub trust: Vec<GeneratedFile>,
    /// The workspace and the mounts. The account must be able to walk down to them.
    pub shared: Vec<PathBuf>,
    /// They are made if they are missing, and given to the account.
    pub folders: Vec<PathBuf>,
}

/// A file that is written whole, whatever the image had there.
pub(crate) struct Written {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    mode: u32,
    /// It is left out unless the image has this.
    needs: PathBuf,
}

impl Furnishing {
    /// Call it as root, where the image is the root filesystem: links in it lead nowhere else.
    /// It may be applied again, with another name, to a copy of the same sandbox.
    pub fn apply(&self) -> io::Result<()> {
        for folder in [OWN_FOLDER, "/etc"] {
            fs::create_dir_all(folder)?;
        }
        for file in &self.trust {
            file.path().parent().map(fs::create_dir_all).transpose()?;
        }
        make_temporary_folders()?;
        for file in self.files() {
            if !file.needs.exists() || self.is_shared(&file.path) {
                continue;
            }
            // Removing it first spares an overlay the copy, and replaces a link.
            let _ = fs::remove_file(&file.path);
            let mut options = File::options();
            options.write(true).create_new(true).mode(file.mode);
            options.open(&file.path)?.write_all(&file.bytes)?;
        }
        self.add_account()?;
        let mut folders = self.folders.iter().filter(|folder| !self.is_shared(folder));
        folders.try_for_each(|folder| self.give(folder))?;
        self.shared.iter().chain(&self.folders).try_for_each(|path| self.open_way_to(path))
    }

    pub(crate) fn files(&self) -> Vec<Written> {
        let file = |path: &Path, bytes: &[u8], mode, needs: &Path| Written {
            path: path.into(),
            bytes: bytes.into(),
            mode,
            needs: needs.into(),
        };
        let setting = |path: &str, text: String, mode| {
            let path = Path::new(path);
            file(path, text.as_bytes(), mode, path.parent().unwrap_or(path))
        };
        let network = network_files(&self.hostname, self.resolver);
        let mut files =
            Vec::from(network.map(|(name, text)| setting(&format!("/etc/{name}"), text, 0o644)));
        for trust in self.trust.iter().filter(|trust| !trust.bytes.is_empty()) {
            files.push(file(&trust.path(), &trust.bytes, 0o644, Path::new(OWN_FOLDER)));
            files.extend(trust.replaces.iter().map(|path| file(path, &trust.bytes, 0o644, path)));
        }
        if let Some(bundle) = self.trust.first() {
            // apt reads no variable, and installing ca-certificates rewrites the system's bundle.
            let text = format!("Acquire::https::CaInfo \"{}\";\n", bundle.path().display());
            files.push(setting("/etc/apt/apt.conf.d/99stockade", text, 0o644));
        }
        if self.account.uid != 0 {
            // Root inside is trusted no more than the user. The variables carry the trusted roots.
            let uid = self.account.uid;
            let text = format!("Defaults:#{uid} !env_reset\n#{uid} ALL=(ALL:ALL) NOPASSWD: ALL\n");
            files.push(setting("/etc/sudoers.d/stockade", text, 0o440));
        }
        files
    }

    fn is_shared(&self, path: &Path) -> bool {
        self.shared.iter().any(|shared| path.starts_with(shared))
    }

    fn add_account(&self) -> io::Result<()> {
        let Account { name, uid, gid, home, shell } = &self.account;
        let (shown_home, shell) = (home.display(), shell.display());
        let user = format!("{name}:x:{uid}:{gid}::{shown_home}:{shell}");
        if self.add_line("/etc/passwd", &uid.to_string(), &user)?
            && Path::new("/etc/shadow").exists()
        {
            self.add_line("/etc/shadow", name, &format!("{name}:*:::::::"))?;
        }
        self.add_line("/etc/group", &gid.to_string(), &format!("{name}:x:{gid}:"))?;
        if !home.exists() {
            fs::create_dir_all(home)?;
            // Where the sandbox has a single id, the folder is the account's already.
            let _ = lchown(home, Some(*uid), Some(*gid));
        }
        Ok(())
    }

    fn give(&self, folder: &Path) -> io::Result<()> {
        let missing: Vec<_> = folder.ancestors().take_while(|it| !it.exists()).collect();
        fs::create_dir_all(folder)?;
        for made in missing.into_iter().chain([folder]) {
            // As for the home.
            let _ = lchown(made, Some(self.account.uid), Some(self.account.gid));
        }
        Ok(())
    }

    /// A workspace under /root, say, would be out of an ordinary account's reach.
    fn open_way_to(&self, path: &Path) -> io::Result<()> {
        const OTHERS_ENTER: u32 = 0o001;
        for folder in path.ancestors().skip(1) {
            if !self.is_shared(folder)
                && let Ok(found) = folder.metadata()
                && found.mode() & OTHERS_ENTER == 0
                && ![0, found.uid()].contains(&self.account.uid)
            {
                fs::set_permissions(folder, Permissions::from_mode(found.mode() | OTHERS_ENTER))?;
            }
        }
        Ok(())
    }

    /// Returns whether the table lacked `key`.
    fn add_line(&self, table: &str, key: &str, line: &str) -> io::Result<bool> {
        if self.is_shared(Path::new(table)) {
            return Ok(false);
        }
        let is_file = Path::new(table).is_file();
        let text = if is_file { fs::read(table)? } else { Vec::new() };
        if find(&String::from_utf8_lossy(&text), key).is_some() {
            return Ok(false);
        }
        if !is_file {
            let _ = fs::remove_file(table);
        }
        let gap = if text.last().is_none_or(|last| *last == b'\n') { "" } else { "\n" };
        writeln!(File::options().append(true).create(true).open(table)?, "{gap}{line}")?;
        Ok(true)
    }
}

pub(crate) fn make_temporary_folders() -> io::Result<()> {
    for folder in ["/tmp", "/var/tmp"].map(Path::new).into_iter().filter(|f| !f.exists()) {
        fs::create_dir_all(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o1777))?;
    }
    Ok(())
}
