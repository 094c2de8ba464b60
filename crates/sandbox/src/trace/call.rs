//! What a traced system call asks for.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::{OFlags, RenameFlags};
use rustix::io::Errno;

use super::MAX_ARGUMENT_BYTES;
use crate::arch::{self, SYS_FCHMODAT2};
use crate::notify::Thread;

pub(super) const MAX_ARGUMENTS: usize = 1024;

pub(super) enum Call {
    Execute {
        program: Name,
        arguments: u64,
    },
    Open(Name, OFlags),
    SetMode(Name),
    Delete(Name),
    Rename {
        from: Name,
        to: Name,
        flags: RenameFlags,
    },
    HardLink {
        from: Name,
        to: Name,
    },
    /// A symbolic link, with its text, or a special file.
    Make(Name, Option<PathBuf>),
}

/// A relative `path` starts at the descriptor `start`. An empty one stands for that descriptor.
pub(super) struct Name {
    pub start: i32,
    pub path: PathBuf,
}

impl Call {
    /// `None` for a call that is not traced.
    pub fn read(thread: Thread, data: &libc::seccomp_data) -> io::Result<Option<Self>> {
        let (number, [a, b, c, d, e, _]) = arch::in_newest_form(data.nr.into(), data.args);
        let path = |pointer| {
            io::Result::Ok(PathBuf::from(OsString::from_vec(thread.read_path(pointer)?.into())))
        };
        let name =
            |start: u64, pointer| path(pointer).map(|path| Name { start: start as i32, path });
        let flags = |bits: u64| OFlags::from_bits_retain(bits as u32);
        let here = libc::AT_FDCWD as u64;
        Ok(Some(match number {
            libc::SYS_execve => Self::Execute { program: name(here, a)?, arguments: b },
            libc::SYS_execveat => Self::Execute { program: name(a, b)?, arguments: c },
            libc::SYS_openat => Self::Open(name(a, b)?, flags(c)),
            libc::SYS_openat2 => {
                let bits =
                    thread.read(c, size_of::<u64>())?.try_into().map_err(|_| Errno::FAULT)?;
                Self::Open(name(a, b)?, flags(u64::from_ne_bytes(bits)))
            }
            libc::SYS_truncate => Self::Open(name(here, a)?, OFlags::WRONLY),
            libc::SYS_fchmodat | SYS_FCHMODAT2 => Self::SetMode(name(a, b)?),
            libc::SYS_unlinkat => Self::Delete(name(a, b)?),
            libc::SYS_renameat2 => {
                let flags = RenameFlags::from_bits_retain(e as u32);
                Self::Rename { from: name(a, b)?, to: name(c, d)?, flags }
            }
            libc::SYS_linkat => Self::HardLink { from: name(a, b)?, to: name(c, d)? },
            libc::SYS_symlinkat => Self::Make(name(b, c)?, Some(path(a)?)),
            libc::SYS_mknodat => Self::Make(name(a, b)?, None),
            _ => return Ok(None),
        }))
    }
}

/// The words of an `argv`, and whether there are more than fit.
pub(super) fn read_arguments(thread: Thread, list: u64) -> io::Result<(Vec<String>, bool)> {
    let mut words = Vec::new();
    if list == 0 {
        return Ok((words, false));
    }
    let pointers = thread.read(list, (MAX_ARGUMENTS + 1) * size_of::<u64>())?;
    let mut room = MAX_ARGUMENT_BYTES;
    for pointer in pointers.as_chunks().0.iter().map(|bytes| u64::from_ne_bytes(*bytes)) {
        if pointer == 0 {
            return Ok((words, false));
        }
        if room == 0 || words.len() == MAX_ARGUMENTS {
            break;
        }
        let word = thread.read_text(pointer, room)?;
        let is_whole = word.is_ok();
        let word = word.map_or_else(|start| start, Vec::from);
        room -= word.len();
        words.push(super::text(OsString::from_vec(word)));
        if !is_whole {
            break;
        }
    }
    Ok((words, true))
}

#[cfg(test)]
mod tests {
    use std::ffi::CString;

    use super::*;

    fn read_back(words: &[String]) -> (Vec<String>, bool) {
        let words: Vec<_> = words.iter().map(|word| CString::new(word.as_str()).unwrap()).collect();
        let list: Vec<u64> = words.iter().map(|word| word.as_ptr() as u64).chain([0]).collect();
        read_arguments(Thread(std::process::id()), list.as_ptr() as u64).unwrap()
    }

    #[test]
    fn arguments_are_read_up_to_their_limits() {
        let usual = ["cc".into(), String::new(), "x".repeat(5000)];
        assert_eq!(read_back(&usual), (usual.to_vec(), false));

        let (words, has_more) =
            read_back(&["ab".into(), "x".repeat(MAX_ARGUMENT_BYTES), "c".into()]);
        assert_eq!((words.concat().len(), words.len(), has_more), (MAX_ARGUMENT_BYTES, 2, true));

        assert!(!read_back(&vec!["a".into(); MAX_ARGUMENTS]).1);
        let (words, has_more) = read_back(&vec!["a".into(); MAX_ARGUMENTS + 1]);
        assert_eq!((words.len(), has_more), (MAX_ARGUMENTS, true));
    }
}
