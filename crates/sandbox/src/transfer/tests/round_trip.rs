use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{chown, symlink};
use std::os::unix::net::UnixListener;

use super::*;

#[test]
fn a_tree_arrives_as_it_is_less_its_sockets() {
    let scene = Scene::with(&["a/b/deep", "script", "locked/file"]);
    let host = &scene.host;
    write(host.join(OsStr::from_bytes(b"caf\xe9\n")), "not UTF-8");
    write(host.join("large"), &"0123456789".repeat(40_000));
    write(host.join("nothing"), "");
    fs::create_dir(host.join("empty")).unwrap();
    symlink("/nowhere", host.join("dangling")).unwrap();
    symlink("a", host.join("to-folder")).unwrap();
    chmod(host.join("script"), 0o751);
    chmod(host.join("locked"), 0o555);
    let expected = picture(host);
    let _socket = UnixListener::bind(host.join("socket")).unwrap();

    let copied = scene.copy_in(&[]);
    assert_eq!(picture(&scene.guest), expected);
    let time = |top: &Path| fs::metadata(top.join("a")).unwrap().modified().unwrap();
    assert_eq!(time(&scene.guest), time(host));

    assert!(scene.changes(&copied.1).len() < 32, "nothing has changed, so nothing is sent");
    assert_eq!(scene.copy_out(&copied), Report::default());
    assert!(host.join("socket").exists() && !scene.aside.exists());
}

#[test]
fn every_kind_of_change_comes_back_and_nothing_else_is_sent() {
    let scene = Scene::with(&[
        "edited",
        "gone",
        "mode",
        "to-folder",
        "to-link",
        "to-file/x/y",
        "moved/z",
        "locked/old",
        "linked/file",
    ]);
    write(scene.host.join("untouched"), &"x".repeat(100_000));
    chmod(scene.host.join("locked"), 0o555);
    let copied = scene.copy_in(&[]);
    let at = |name: &str| scene.guest.join(name);

    write(at("edited"), "EDITED");
    chmod(at("mode"), 0o700);
    ["gone", "to-folder", "to-link"].iter().for_each(|name| fs::remove_file(at(name)).unwrap());
    ["to-file", "linked"].iter().for_each(|name| fs::remove_dir_all(at(name)).unwrap());
    write(at("to-folder/inside"), "new");
    write(at("to-file"), "new");
    symlink("edited", at("to-link")).unwrap();
    symlink("renamed", at("linked")).unwrap();
    fs::rename(at("moved"), at("renamed")).unwrap();
    fs::create_dir(at("empty")).unwrap();
    write(scene.guest.join(OsStr::from_bytes(b"\xff")), "new");
    chmod(at("locked"), 0o755);
    fs::rename(at("locked/old"), at("locked/new")).unwrap();
    chmod(at("locked"), 0o555);

    assert!(scene.changes(&copied.1).len() < 2000);
    let report = scene.copy_out(&copied);
    assert_eq!(picture(&scene.host), picture(&scene.guest));
    assert_eq!((report.unapplied_count, report.removed, report.outward_links.len()), (0, 7, 0));
    // As when two clones of a snapshot end with the same changes.
    assert_eq!(scene.copy_out(&copied).written, 0);
}

#[test]
fn what_changed_on_the_host_is_kept_and_the_guests_version_set_aside() {
    let scene = Scene::with(&["a/both", "calm", "removed", "touched", "deleted", "folder/old"]);
    let copied = scene.copy_in(&[]);
    for name in ["a/both", "new", "removed", "touched", "folder/added"] {
        write(scene.host.join(name), "user's");
    }
    fs::remove_file(scene.host.join("deleted")).unwrap();
    for name in ["a/both", "new", "calm", "deleted"] {
        write(scene.guest.join(name), "guest's");
    }
    write(scene.guest.join("touched"), "touched");
    chmod(scene.guest.join("touched"), fs::metadata(scene.host.join("touched")).unwrap().mode());
    fs::remove_file(scene.guest.join("removed")).unwrap();
    fs::remove_dir_all(scene.guest.join("folder")).unwrap();
    write(scene.aside.join("new"), "of an earlier run");

    let report = scene.copy_out(&copied);
    let conflicts = ["a/both", "deleted", "folder", "new", "removed"];
    assert_eq!(unapplied(&report), conflicts.map(|path| (path, Reason::ChangedOnHost)));
    for name in ["a/both", "new", "removed", "touched", "folder/added"] {
        assert_eq!(read(scene.host.join(name)), "user's");
    }
    for name in ["a/both", "new", "deleted"] {
        assert_eq!(read(report.set_aside.as_ref().unwrap().join(name)), "guest's");
    }
    assert_eq!(read(scene.host.join("calm")), "guest's");
    assert_eq!(read(scene.aside.join("new")), "of an earlier run");
}

#[test]
fn one_file_travels_both_ways() {
    let mut scene = Scene::with(&["settings", "neighbour"]);
    scene.host.push("settings");
    let copied = scene.copy_in(&[]);
    assert_eq!(read(scene.guest.clone()), "settings");
    write(scene.guest.clone(), "first");
    assert_eq!(scene.copy_out(&copied).written, 1);
    assert_eq!(read(scene.host.clone()), "first");

    write(scene.guest.clone(), "second");
    assert_eq!(scene.copy_out(&copied).unapplied_count, 1);
    assert_eq!(read(scene.aside.join("settings")), "second");
}

#[test]
fn a_cut_stream_changes_nothing_and_keeps_what_arrived() {
    let scene = Scene::with(&["edited", "old-name"]);
    let (baseline, manifest) = scene.copy_in(&[]);
    write(scene.guest.join("edited"), "guest's");
    fs::rename(scene.guest.join("old-name"), scene.guest.join("new-name")).unwrap();
    let (stream, before) = (scene.changes(&manifest), picture(&scene.host));

    for length in 0..stream.len() {
        let _ = fs::remove_dir_all(&scene.aside);
        let error = scene.apply(&baseline, &stream[..length]).unwrap_err();
        assert!(error.message.contains("cut short"), "{error}");
        assert_eq!(picture(&scene.host), before);
        let kept = fs::read_to_string(scene.aside.join("edited")).ok();
        assert!(matches!(kept.as_deref(), None | Some("guest's")), "{kept:?}");
    }
    assert_eq!(read(scene.aside.join("new-name")), "old-name");
    scene.apply(&baseline, &stream).unwrap();
    assert_eq!(picture(&scene.host), picture(&scene.guest));
}

#[test]
fn new_entries_belong_to_the_folders_owner() {
    let scene = Scene::with(&[]);
    if rustix::process::geteuid().is_root() {
        chown(&scene.host, Some(1234), Some(5678)).unwrap();
    }
    let copied = scene.copy_in(&[]);
    write(scene.guest.join("folder/file"), "new");
    symlink("folder", scene.guest.join("link")).unwrap();
    scene.copy_out(&copied);
    let owner = |name| fs::symlink_metadata(scene.host.join(name)).map(|it| (it.uid(), it.gid()));
    for name in ["folder", "folder/file", "link"] {
        assert_eq!(owner(name).unwrap(), owner("").unwrap());
    }
}

#[test]
fn what_is_nested_too_deep_is_reported_and_stops_removals() {
    let scene = Scene::with(&["moved"]);
    let copied = scene.copy_in(&[]);
    let deep = scene.guest.join("d/".repeat(130));
    fs::create_dir_all(&deep).unwrap();
    fs::rename(scene.guest.join("moved"), deep.join("moved")).unwrap();
    write(scene.guest.join("shallow"), "new");
    let report = scene.copy_out(&copied);
    assert!(matches!(report.unapplied[0].reason, Reason::Lost(_)), "{report:?}");
    assert!(scene.host.join("moved").exists() && scene.host.join("shallow").exists());
}

#[test]
fn a_baseline_of_a_newer_format_is_refused() {
    let scene = Scene::with(&[]);
    let (baseline, manifest) = scene.copy_in(&[]);
    let mut stored = serde_json::to_value(baseline).unwrap();
    stored["version"] = 2.into();
    let error = scene.apply(&serde_json::from_value(stored).unwrap(), &scene.changes(&manifest));
    assert!(error.unwrap_err().message.contains("newer Stockade"));
}
