//! What must hold of the files in /proc where a guest chooses a name. `fuzz/` calls this.

use super::broker::connect::device_of_mount;
use super::processes::Stat;
use crate::notify::Status;

/// No name of a process or a mount point changes what is read from the fields round it.
pub fn named(name: &[u8]) {
    let numbers = String::from_iter((1..50).map(|number| format!(" {number}")));
    let stat = [b"7 (", name, b") S", numbers.as_bytes(), b"\n"].concat();
    let (state, cpu_time) = (b'S', 11 + 12 + 13 + 14);
    let read =
        Stat { state, is_fork: false, cpu_time, threads: 17, started: 19, resident_pages: 21 };
    assert_eq!(Stat::parse(&stat), Some(read));

    let fields = b"\nUid:\t1\t2\t3\t4\nGroups:\t\nCapEff:\t0000000000000002\n";
    let status = Status::new(&[b"Name:\t", &escaped(name, b"\n\\")[..], fields].concat());
    assert_eq!(Vec::from_iter(status.numbers("Uid:")), [1, 2, 3, 4]);
    assert_eq!(status.numbers("Groups:").chain(status.numbers("Tgid:")).count(), 0);
    assert_eq!(status.capabilities().bits(), 2);

    let rest = b" rw - tmpfs x rw\n2 1 8:3 / /a rw - ext4 x rw\n";
    let mounts = [b"21 1 0:9 / /", &escaped(name, b" \t\n\\")[..], rest].concat();
    let devices = [21, 2, 1].map(|id| device_of_mount(&String::from_utf8_lossy(&mounts), id));
    assert_eq!(devices, [Some(9), Some((8 << 20) | 3), None]);
}

/// The kernel escapes only these bytes, and passes on all others.
fn escaped(name: &[u8], special: &[u8]) -> Vec<u8> {
    let spelled = |byte: &u8| match special.contains(byte) {
        true => format!("\\{byte:03o}").into_bytes(),
        false => vec![*byte],
    };
    name.iter().flat_map(spelled).collect()
}
