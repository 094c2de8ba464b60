//! Streams that only a guest with a rewritten agent would send.

use std::os::unix::fs::symlink;

use super::*;

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

fn attributes(mode: u32) -> Vec<u8> {
    [&mode.to_le_bytes()[..], &[0; 12]].concat()
}

fn folder(path: &str) -> Vec<u8> {
    [vec![b'd'], counted(path.as_bytes()), attributes(0o7755)].concat()
}

fn file(path: &str) -> Vec<u8> {
    let content = [counted(b"canary"), counted(b"")].concat();
    [vec![b'f'], counted(path.as_bytes()), attributes(0o6755), content].concat()
}

fn link(path: &str, target: &Path) -> Vec<u8> {
    let target = counted(target.as_os_str().as_encoded_bytes());
    [vec![b'l'], counted(path.as_bytes()), target, attributes(0o777)].concat()
}

fn removed(path: &str) -> Vec<u8> {
    [vec![b'r'], counted(path.as_bytes())].concat()
}

fn stream(records: &[Vec<u8>]) -> Vec<u8> {
    [b"stockade-tree-v1".to_vec(), folder(""), records.concat(), vec![b'.']].concat()
}

#[test]
fn a_sound_stream_is_applied_without_its_special_bits() {
    let scene = Scene::with(&[]);
    scene.apply(&scene.copy_in(&[]).0, &stream(&[folder("a"), file("a/b")])).unwrap();
    assert_eq!(read(scene.host.join("a/b")), "canary");
    for name in ["a", "a/b"] {
        assert_eq!(fs::metadata(scene.host.join(name)).unwrap().mode() & 0o7777, 0o755);
    }
}

#[test]
fn an_unsound_stream_is_refused_whole() {
    let scene = Scene::with(&["kept"]);
    let outside = scene.root.join("outside");
    write(outside.join("victim"), "untouched");
    let baseline = scene.copy_in(&[]).0;
    let before = [picture(&scene.host), picture(&outside)];
    for records in [
        vec![folder(".."), folder("../outside"), file("../outside/victim")],
        vec![file(outside.join("victim").to_str().unwrap())],
        vec![removed("../outside/victim")],
        vec![link("door", &outside), file("door/victim")],
        vec![link("door", &outside), folder("door"), file("door/victim")],
        vec![link("door", &outside.join("victim")), file("door")],
        vec![file("kept"), removed("kept")],
        vec![file("nul\0")],
        vec![file("./dot")],
        vec![file(&"n".repeat(256))],
        (1..=129).map(|depth| folder(&vec!["d"; depth].join("/"))).collect(),
        vec![[vec![b'c'], counted(b"device")].concat()],
        vec![[b'f', 0xff, 0xff, 0xff, 0xff].to_vec()],
    ] {
        let refused = scene.apply(&baseline, &stream(&[vec![file("first")], records].concat()));
        assert!(refused.is_err(), "{refused:?}");
        assert_eq!([picture(&scene.host), picture(&outside)], before);
    }
}

#[test]
fn nothing_is_written_or_removed_through_a_link_on_the_host() {
    let scene = Scene::with(&["swapped/victim"]);
    let outside = scene.root.join("outside");
    write(outside.join("victim"), "swapped/victim");
    symlink(outside.join("victim"), scene.host.join("pointer")).unwrap();
    symlink(&outside, scene.host.join("door")).unwrap();
    fs::hard_link(outside.join("victim"), scene.host.join("twin")).unwrap();
    let (baseline, before) = (scene.copy_in(&[]).0, picture(&outside));
    fs::remove_dir_all(scene.host.join("swapped")).unwrap();
    symlink(&outside, scene.host.join("swapped")).unwrap();

    let records = [
        file("pointer"),
        file("twin"),
        removed("door/victim"),
        removed("swapped/victim"),
        folder("swapped"),
        file("swapped/new"),
        folder("door"),
        file("door/new"),
    ];
    scene.apply(&baseline, &stream(&records)).unwrap();
    assert_eq!(picture(&outside), before);
    for name in ["pointer", "twin", "door/new"] {
        assert_eq!(read(scene.host.join(name)), "canary");
    }
    assert_eq!(read(scene.aside.join("swapped/new")), "canary");
}

#[test]
fn a_source_that_has_become_a_link_is_not_followed() {
    let scene = Scene::with(&[]);
    let baseline = scene.copy_in(&[]).0;
    fs::rename(&scene.host, scene.root.join("outside")).unwrap();
    symlink("outside", &scene.host).unwrap();
    assert!(scene.apply(&baseline, &stream(&[file("new")])).is_err());
    assert!(!scene.host.join("new").exists() && scene.aside.join("new").exists());
}

#[test]
fn links_that_may_point_out_are_kept_and_reported() {
    let scene = Scene::with(&[]);
    let inward = [("a/in1", "../b"), ("a/in2", "./c/d"), ("a/in3", scene.host.to_str().unwrap())];
    let outward = [("a/out1", "../.."), ("a/out2", "/usr/bin/python3"), ("a/out3", "in1/../..")];
    let links = inward.iter().chain(&outward).map(|(path, to)| link(path, Path::new(to)));
    let records: Vec<_> = [folder("a")].into_iter().chain(links).collect();
    let report = scene.apply(&scene.copy_in(&[]).0, &stream(&records)).unwrap();
    assert_eq!(report.outward_links, outward.map(|(path, _)| PathBuf::from(path)));
    assert_eq!(fs::read_link(scene.host.join("a/out2")).unwrap(), Path::new("/usr/bin/python3"));
}

#[test]
fn hidden_paths_are_neither_sent_nor_changed_nor_redirected() {
    let scene = Scene::with(&["real/state/vault", "real/state-notes"]);
    symlink("real", scene.host.join("share")).unwrap();
    let hidden = ["share/state", "config/stockade"].map(|path| scene.host.join(path));
    let baseline = scene.copy_in(&hidden).0;
    assert!(scene.guest.join("real/state-notes").exists());
    assert!(!scene.guest.join("real/state").exists());

    let records = [
        link("config", Path::new("real")),
        link("share", Path::new("elsewhere")),
        folder("real"),
        folder("real/state"),
        file("real/state/planted"),
        removed("real/state/vault"),
        file("real/state-notes"),
    ];
    let report = scene.apply(&baseline, &stream(&records)).unwrap();
    let refused = ["config", "real/state/planted", "share"];
    assert_eq!(unapplied(&report), refused.map(|path| (path, Reason::Protected)));
    assert_eq!(fs::read_dir(scene.host.join("share/state")).unwrap().count(), 1);
    assert_eq!(read(scene.host.join("real/state-notes")), "canary");
}

#[test]
fn a_shared_file_cannot_become_a_link_or_a_folder() {
    let mut scene = Scene::with(&["settings"]);
    scene.host.push("settings");
    let baseline = scene.copy_in(&[]).0;
    for records in [link("", Path::new("other")), [folder(""), file("a")].concat(), removed("")] {
        let stream = [b"stockade-tree-v1".to_vec(), records, vec![b'.']].concat();
        assert_eq!(scene.apply(&baseline, &stream).unwrap().unapplied[0].reason, Reason::Protected);
        assert_eq!(read(scene.host.clone()), "settings");
    }
}

#[test]
fn the_bytes_are_bounded() {
    let scene = Scene::with(&[]);
    let (baseline, stream) = (scene.copy_in(&[]).0, stream(&[file("a"), file("b")]));
    let error = apply_changes(&baseline, &stream[..], &scene.aside, 11).unwrap_err();
    assert!(error.message.contains("exceed 11 bytes"), "{error}");
    assert!(!scene.host.join("a").exists());
    apply_changes(&baseline, &stream[..], &scene.aside, 12).unwrap();
    assert!(scene.host.join("b").exists());
}

#[test]
fn the_count_is_bounded() {
    let scene = Scene::with(&[]);
    let flood = stream(&[removed("").repeat(tree::MAX_ENTRIES)]);
    let error = scene.apply(&scene.copy_in(&[]).0, &flood).unwrap_err();
    assert!(error.message.contains("too many files"), "{error}");
}
