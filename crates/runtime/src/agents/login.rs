//! Gets a subscription's login into the vault.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use stockade_gateway::{Login, Service};
use stockade_store::{Home, SecretValue, Vault, VaultError, escape};
use tempfile::TempDir;
use zeroize::Zeroizing;

use crate::RuntimeError;
use crate::policy_files::read_bounded;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Runs the provider's own login on this terminal, outside any sandbox. It gets a new folder, so
/// that this login is the vault's alone: two holders of one refresh token log each other out.
pub fn log_in(
    home: &Home,
    service: &'static Service,
    command: &[OsString],
) -> Result<Login, RuntimeError> {
    let usual = Vec::from_iter(service.command.iter().map(OsString::from));
    let command = if command.is_empty() { &usual } else { command };
    let program = escape(&command[0].to_string_lossy());
    // No sandbox sees the state folder.
    let folder = TempDir::with_prefix_in("login-", home.run_dir()?);
    let folder = folder.map_err(RuntimeError::io("make a folder for the login"))?;
    let status = Command::new(&command[0])
        .args(&command[1..])
        .env(service.folder_variable, folder.path())
        .status();
    let status = status.map_err(|cause| {
        let remedy =
            "Install it, give another command after --, or name a login's file with --from.";
        RuntimeError::invalid(format!("cannot run {program}: {cause}"), remedy)
    })?;
    let file = folder.path().join(service.file);
    if !status.success() || !file.exists() {
        let what = format!("{program} left no login ({status}), and the vault is as it was");
        return Err(RuntimeError::refused(what, "Try again, and finish signing in."));
    }
    read_login(service, &file)
}

pub fn read_login(service: &'static Service, path: &Path) -> Result<Login, RuntimeError> {
    let remedy = format!(
        "Name the {} that `{}` wrote. For an API key, use `stockade secret set`.",
        service.file,
        service.command.join(" ")
    );
    let file = read_bounded("login", path, MAX_FILE_BYTES);
    let file =
        Zeroizing::new(file.map_err(|error| RuntimeError::invalid(error.to_string(), &remedy))?);
    Login::import(service, &file).map_err(|error| {
        RuntimeError::invalid(
            format!("cannot use {}: {error}", escape(&path.to_string_lossy())),
            remedy,
        )
    })
}

/// Fails as [`store_login`] would, so that nobody logs in for nothing. A login takes the place of
/// an earlier one, and never of a key.
pub fn check_entry(vault: &Vault, name: &str) -> Result<(), RuntimeError> {
    match vault.check_vacant(name) {
        Err(VaultError::Exists(_)) => {}
        other => {
            return other
                .map_err(|error| RuntimeError::invalid(error.to_string(), "Correct --name."));
        }
    }
    let value = vault.get(name).map_err(RuntimeError::part)?.unwrap_or(SecretValue::new(""));
    match Login::from_entry(&value) {
        Ok(Some(_)) | Err(stockade_gateway::LoginError::Damaged) => Ok(()),
        Err(error) => Err(RuntimeError::invalid(
            format!("cannot replace {name}: {error}"),
            "Or choose another --name.",
        )),
        Ok(None) => Err(RuntimeError::invalid(
            format!("{name} is in the vault and is no login, so it was left as it is"),
            format!("Remove it with `stockade secret rm {name}`, or choose another --name."),
        )),
    }
}

pub fn store_login(vault: &Vault, name: &str, login: &Login) -> Result<(), RuntimeError> {
    let _turn = vault.take_turn()?;
    check_entry(vault, name)?;
    match vault.set(name, &login.to_entry()) {
        Err(VaultError::Exists(_)) => vault.rotate(name, &login.to_entry()),
        other => other,
    }
    .map_err(RuntimeError::part)
}
