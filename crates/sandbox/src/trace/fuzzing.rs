//! What must hold of a traced call's arguments. `fuzz/` calls this.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;

use super::call::{Call, MAX_ARGUMENTS, read_arguments};
use super::{MAX_ARGUMENT_BYTES, text};
use crate::notify::Thread;

/// This process stands in for the caller. `memory` is words that NUL bytes part.
pub fn call(memory: &[u8]) {
    let words = memory.split(|byte| *byte == 0).map(|word| CString::new(word).expect("no NUL"));
    let (thread, words) = (Thread(std::process::id()), Vec::from_iter(words));
    arguments(thread, &words);
    paths(thread, &words[0], &words[words.len() - 1]);
}

/// Words are reported as they are, and the report says so exactly when some did not fit.
fn arguments(thread: Thread, words: &[CString]) {
    let list = Vec::from_iter(words.iter().map(|word| word.as_ptr() as u64).chain([0]));
    let (read, has_more) = read_arguments(thread, list.as_ptr() as u64).expect("it is our memory");
    let bytes: usize = words.iter().map(|word| word.count_bytes()).sum();
    assert_eq!(has_more, words.len() > MAX_ARGUMENTS || bytes >= MAX_ARGUMENT_BYTES);
    assert!(read.len() <= MAX_ARGUMENTS);
    let whole = if has_more { read.len() - 1 } else { words.len() };
    let given = words[..whole].iter().map(|word| text(OsStr::from_bytes(word.as_bytes())));
    assert_eq!(read[..whole], Vec::from_iter(given));
}

/// Each path is whole and goes with its own descriptor, unless the kernel would refuse it too.
fn paths(thread: Thread, first: &CString, second: &CString) {
    let is_too_long = first.count_bytes().max(second.count_bytes()) >= libc::PATH_MAX as usize;
    let how = [0_u64; 3];
    let [one, two] = [first, second].map(|path| path.as_ptr() as u64);
    for (number, args) in [
        (libc::SYS_execveat, [3, one, 0, 0, 0, 0]),
        (libc::SYS_openat, [3, one, 0, 0, 0, 0]),
        (libc::SYS_openat2, [3, one, how.as_ptr() as u64, 0, 0, 0]),
        (libc::SYS_fchmodat, [3, one, 0, 0, 0, 0]),
        (libc::SYS_unlinkat, [3, one, 0, 0, 0, 0]),
        (libc::SYS_mknodat, [3, one, 0, 0, 0, 0]),
        (libc::SYS_renameat2, [3, one, 4, two, 0, 0]),
        (libc::SYS_linkat, [3, one, 4, two, 0, 0]),
        (libc::SYS_symlinkat, [two, 3, one, 0, 0, 0]),
    ] {
        let data = libc::seccomp_data { nr: number as i32, arch: 0, instruction_pointer: 0, args };
        let Ok(call) = Call::read(thread, &data) else {
            assert!(is_too_long);
            continue;
        };
        let (name, other) = match call.expect("it is traced") {
            Call::Execute { program: name, .. }
            | Call::Open(name, _)
            | Call::SetMode(name)
            | Call::Delete(name) => (name, None),
            Call::Rename { from, to, .. } | Call::HardLink { from, to } => {
                assert_eq!(to.start, 4);
                (from, Some(to.path))
            }
            Call::Make(name, link) => (name, link),
        };
        assert_eq!((name.start, name.path.as_os_str().as_bytes()), (3, first.as_bytes()));
        assert!(other.is_none_or(|path| path.as_os_str().as_bytes() == second.as_bytes()));
    }
}
