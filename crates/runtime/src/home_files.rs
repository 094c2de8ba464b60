//! Puts `sandbox.home_files` in a named home. An agent has had that folder, so no link in it is followed.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, open, openat, unlinkat};
use rustix::io::Errno;
use stockade_policy::HomeFile;

pub(crate) fn seed(home: &Path, files: &[HomeFile]) -> io::Result<()> {
    files.iter().try_for_each(|file| match create(home, file) {
        // The file is there, or a link or file is on the way to it: the agent's own doing.
        Err(error)
            if matches!(
                Errno::from_io_error(&error),
                Some(Errno::EXIST | Errno::NOTDIR | Errno::LOOP)
            ) =>
        {
            Ok(())
        }
        other => other,
    })
}

fn create(home: &Path, HomeFile { path, text }: &HomeFile) -> io::Result<()> {
    let as_folder = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let (mut folder, mut names) = (open(home, as_folder, Mode::empty())?, path.split('/'));
    let name = names.next_back().unwrap_or_default();
    for step in names {
        match mkdirat(&folder, step, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => folder = openat(&folder, step, as_folder, Mode::empty())?,
            Err(error) => return Err(error.into()),
        }
    }
    let as_new = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(openat(&folder, name, as_new, Mode::RUSR | Mode::WUSR)?);
    // Half a file would never be written again.
    file.write_all(text.as_bytes()).inspect_err(|_| _ = unlinkat(&folder, name, AtFlags::empty()))
}
