//! Finds and runs the programs that VMs need of the host.

use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// Looks on `PATH`, less its relative entries, and then in `more_folders`.
pub(in crate::vm) fn find_program(name: &str, more_folders: &[&str]) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(more_folders.iter().map(PathBuf::from));
    let mut places = folders.filter(|folder| folder.is_absolute()).map(|folder| folder.join(name));
    places.find(|place| place.is_file())
}

/// Runs a program and returns what it printed. If it fails, the error holds its complaint.
pub(in crate::vm) fn output_of(command: &mut Command) -> io::Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.env("LC_ALL", "C").stdin(Stdio::null()).output();
    let output =
        output.map_err(|error| io::Error::new(error.kind(), format!("{program}: {error}")))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!(
            "{program}: {} ({})",
            complaint.trim(),
            output.status
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
