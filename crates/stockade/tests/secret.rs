//! `stockade secret`, from a pipe and from a terminal.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::tcgetattr;
use stockade_store::{Home, MAX_SECRET_BYTES, VAULT_KEY_VARIABLE, Vault};
use tempfile::{TempDir, tempdir};

fn command(home: &TempDir, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stockade"));
    command.arg("secret").args(arguments).env("STOCKADE_HOME", home.path());
    command.env_remove(VAULT_KEY_VARIABLE);
    command
}

/// All that it printed.
#[track_caller]
fn piped(home: &TempDir, arguments: &[&str], input: &str, status: i32) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, input).unwrap();
    let output = command(home, arguments).stdin(file.reopen().unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

/// Types at the prompt of `secret set KEY`. Checks that nothing is echoed, and that the terminal
/// is left as it was.
fn typed(home: &TempDir, keys: &str) -> ExitStatus {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut keyboard = File::from(openpt(flags).unwrap());
    unlockpt(&keyboard).unwrap();
    let terminal = ioctl_tiocgptpeer(&keyboard, flags).unwrap();
    let modes = tcgetattr(&terminal).unwrap().local_modes;

    let mut child = command(home, &["set", "KEY"])
        .stdin(terminal.try_clone().unwrap())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    keyboard.write_all(keys.as_bytes()).unwrap();
    let status = child.wait().unwrap();

    assert_eq!(tcgetattr(&terminal).unwrap().local_modes, modes);
    assert_eq!(rustix::io::ioctl_fionread(&keyboard).unwrap(), 0);
    status
}

fn stored(home: &TempDir) -> Option<String> {
    let value = Vault::with_key(&Home::at(home).unwrap(), None).get("KEY").unwrap()?;
    Some(String::from_utf8(value.expose().to_vec()).unwrap())
}

#[test]
fn a_secret_is_set_listed_rotated_and_removed() {
    let home = tempdir().unwrap();
    assert_eq!(piped(&home, &["list", "--json"], "", 0), "[]\n");
    piped(&home, &["set", "KEY"], "\u{feff}canary\r\n", 0);
    assert_eq!(stored(&home).unwrap(), "canary");
    for arguments in [&["list"][..], &["list", "--json"]] {
        let listing = piped(&home, arguments, "", 0);
        assert!(listing.contains("KEY") && !listing.contains("canary"));
    }

    assert!(piped(&home, &["set", "KEY"], "other", 2).contains("secret rotate KEY"));
    assert!(piped(&home, &["rotate", "KEY"], "\n", 2).contains("empty"));
    assert!(
        piped(&home, &["rotate", "KEY"], &"x".repeat(2 * MAX_SECRET_BYTES), 2).contains("limit")
    );
    assert_eq!(stored(&home).unwrap(), "canary");
    piped(&home, &["rotate", "KEY"], "second", 0);
    assert_eq!(stored(&home).unwrap(), "second");
    piped(&home, &["rm", "KEY"], "", 0);
    assert_eq!(stored(&home), None);
}

#[test]
fn a_value_in_an_argument_is_refused_and_not_repeated() {
    let home = tempdir().unwrap();
    for arguments in [
        &["set", "KEY", "canary"][..],
        &["set", "KEY=canary"],
        &["set", "KEY canary"],
        &["set", "KEY", "--value", "canary"],
        &["set", "--value=canary", "KEY"],
        &["rotate", "KEY", "--canary"],
    ] {
        assert!(!piped(&home, arguments, "x", 2).contains("canary"), "{arguments:?}");
    }
    assert_eq!(stored(&home), None);
    assert!(piped(&home, &["set", "--help"], "", 0).contains("Usage"));
}

#[test]
fn the_prompt_takes_a_long_line_with_corrections() {
    let (home, long) = (tempdir().unwrap(), "k".repeat(5000));
    assert!(typed(&home, &format!("wrong\x15{long}é\x7f\r")).success());
    assert_eq!(stored(&home).unwrap(), long);
}

#[test]
fn the_prompt_stores_nothing_on_ctrl_c_or_a_stray_key() {
    let home = tempdir().unwrap();
    let interrupted = typed(&home, "can\x03");
    // A job in the background inherits an ignored SIGINT.
    assert!(interrupted.signal() == Some(2) || interrupted.code() == Some(1));
    assert_eq!(typed(&home, "can\x1b[Dary\r").code(), Some(2));
    assert_eq!(typed(&home, "first line\rsecond line\r").code(), Some(2));
    assert_eq!(stored(&home), None);
}
