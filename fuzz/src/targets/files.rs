//! Trees of files that a guest or a registry sends, and git's files among them.
//!
//! Archives are written from lines of `KIND PATH REST`, since the fuzzer would never get their
//! lengths and checksums right. A line that starts with `=` goes in as it is.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use stockade_runtime::review::fuzzing::{git_index, is_harmless_config, patch};
use stockade_sandbox::transfer::{ChangeSet, apply_changes, send_tree};

use crate::{Input, Target};

pub const TARGET: Target = Target {
    name: "files",
    checks: &[
        ("transfer", transfer),
        ("layers", layers),
        ("volume", volume),
        ("git config", git_config),
        ("git index", |input| git_index(input.data)),
        ("patch", |input| patch(input.split(0).0.data, input.split(0).1.data)),
    ],
    sources: &[
        "sandbox/src/image/layer.rs",
        "sandbox/src/image/tests",
        "sandbox/src/transfer/tests/hostile.rs",
        "runtime/src/review/flags.rs",
        "runtime/src/review/git_config.rs",
    ],
};

const QUOTA: u64 = 1 << 20;

fn written(lines: &[u8], mut write: impl FnMut(u8, &[u8], &[u8]) -> Vec<u8>) -> Vec<u8> {
    let entries = lines.split(|byte| *byte == b'\n').map(|line| match line {
        [b'=', raw @ ..] => raw.to_vec(),
        [kind, _, rest @ ..] => {
            let (path, rest) = Input::new(0, 0, rest).split(b' ');
            write(*kind, path.data, rest.data)
        }
        _ => Vec::new(),
    });
    entries.flatten().collect()
}

/// The kind is tar's own type byte. The rest is a link's target, or else the content.
fn tar(lines: &[u8]) -> Vec<u8> {
    let entry = |kind, content: &[u8]| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::new(kind));
        header.set_mode(0o6755);
        header.set_size(content.len() as u64);
        header.set_cksum();
        let padding = vec![0; content.len().next_multiple_of(512) - content.len()];
        [header.as_bytes(), content, &padding].concat()
    };
    written(lines, |kind, path, rest| match kind {
        b'1' | b'2' => [entry(b'L', path), entry(b'K', rest), entry(kind, b"")].concat(),
        b'x' => entry(kind, &[path, rest].join(&b' ')),
        _ => [entry(b'L', path), entry(kind, rest)].concat(),
    })
}

/// A folder to write to, with a link in it that leads to a folder beside it.
struct Scene {
    root: tempfile::TempDir,
    inside: PathBuf,
    outside_before: Vec<(PathBuf, [i64; 3])>,
}

impl Scene {
    fn new(has_link: bool) -> std::io::Result<Self> {
        let root = tempfile::tempdir()?;
        let [inside, outside] = ["inside", "outside"].map(|name| root.path().join(name));
        for folder in [&inside, &inside.join("a"), &outside] {
            fs::create_dir(folder)?;
            fs::write(folder.join("file"), "canary")?;
        }
        if has_link {
            symlink("../outside", inside.join("door"))?;
        }
        Ok(Self { outside_before: picture(&outside), root, inside })
    }

    fn assert_contained(&self) {
        assert_eq!(picture(&self.root.path().join("outside")), self.outside_before);
        for (path, [mode, ..]) in picture(&self.inside) {
            assert_eq!(mode & 0o6000, 0, "{path:?}");
        }
    }
}

/// The mode, size and count of links of all below `path`. It opens folders, so they can be removed.
fn picture(path: &Path) -> Vec<(PathBuf, [i64; 3])> {
    let Ok(facts) = path.symlink_metadata() else { return Vec::new() };
    let mut all =
        vec![(path.into(), [facts.mode().into(), facts.len() as i64, facts.nlink() as i64])];
    if facts.is_dir() {
        let _ = fs::set_permissions(path, fs::Permissions::from_mode(facts.mode() | 0o700));
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        all.extend(entries.flat_map(|entry| picture(&entry.path())));
    }
    all.sort();
    all
}

/// Nothing outside the workspace changes, nothing becomes setuid, and a refusal changes nothing.
fn transfer(input: Input) {
    let counted = |bytes: &[u8]| [&(bytes.len() as u32).to_le_bytes(), bytes].concat();
    let attributes = [&0o6755u32.to_le_bytes()[..], &[0; 12]].concat();
    let records = written(input.data, |kind, path, rest| {
        let details = match kind {
            b'd' => attributes.clone(),
            b'f' => [attributes.clone(), counted(&[rest, b"."].concat()), counted(b"")].concat(),
            b'l' => [counted(rest), attributes.clone()].concat(),
            _ => Vec::new(),
        };
        [vec![kind], counted(path), details].concat()
    });
    let stream = [b"stockade-tree-v1", &records[..], b"."].concat();

    let scene = Scene::new(true).expect("there is a temporary folder");
    let baseline = send_tree(&scene.inside, &[], None, std::io::sink()).expect("it can be read");
    let (before, aside) = (picture(&scene.inside), scene.root.path().join("aside"));
    let outcome = if input.choice & 1 == 0 {
        apply_changes(&baseline, &stream[..], &aside, QUOTA).map(drop)
    } else {
        fs::create_dir(&aside).expect("its parent is there");
        ChangeSet::receive(&aside, &baseline, None, &stream[..], QUOTA).map(|()| {
            assert_eq!(picture(&scene.inside), before);
            if let Some(mut set) = ChangeSet::load(&aside).expect("what was stored can be read") {
                let items = set.items();
                drop(set.apply(items.iter().map(|item| &*item.path)));
            }
        })
    };
    assert!(outcome.is_ok() || picture(&scene.inside) == before);
    scene.assert_contained();
}

/// A `|` starts the next layer.
fn layers(input: Input) {
    let layers = input.data.split(|byte| *byte == b'|').map(tar);
    stockade_sandbox::image::fuzzing::layers(&Vec::from_iter(layers));
}

fn volume(input: Input) {
    let scene = Scene::new(false).expect("there is a temporary folder");
    stockade_server::fuzzing::unpack_volume(&tar(input.data), &scene.inside, QUOTA);
    scene.assert_contained();
    assert!(!picture(&scene.inside).iter().any(|(path, _)| path.is_symlink()));
}

/// No new config passes for harmless with a line that makes git run a command.
fn git_config(input: Input) {
    let old = input.pick(&["", "[core]\n\tbare = false\n[user]\n\tname = A\n"]).as_bytes();
    if is_harmless_config(old, input.data) {
        assert!(is_harmless_config(input.data, input.data));
    }
    assert!(!is_harmless_config(old, &input.planted(b"\n[core]\nfsmonitor = canary\n")));
}
