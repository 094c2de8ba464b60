//! The files of /etc that describe the sandbox in place of the host.

use super::{HostImage, generated_entries};
use crate::generated::{GeneratedFile, network_files};
use crate::namespace::{Content, Entry};

pub(super) fn entries(image: &HostImage<'_>) -> Vec<Entry> {
    let HostImage { hostname, guest, user_name, resolver, .. } = image;
    let (uid, gid, home) = (guest.uid, guest.gid, image.home.display());
    // The first line for an id wins, so a root guest gets its own home.
    let passwd = format!(
        "{user_name}:x:{uid}:{gid}:{user_name}:{home}:/bin/sh\n\
         root:x:0:0:root:/root:/bin/sh\n\
         nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n"
    );
    let files = [
        ("passwd", passwd),
        ("group", format!("{user_name}:x:{gid}:\nroot:x:0:\nnogroup:x:65534:\n")),
        ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".to_owned()),
    ];
    let mut entries: Vec<Entry> = files
        .into_iter()
        .chain(network_files(hostname, *resolver))
        .map(|(name, text)| GeneratedFile::new(name, text, &[&format!("/etc/{name}")]))
        .flat_map(generated_entries)
        .collect();
    // Root's files appear as nobody's, and ssh will not start if an included file is not root's.
    entries.push(Entry::new("/etc/ssh/ssh_config.d", Content::Hidden));
    entries
}
