//! Changes that wait on disk, from a stream and from a copy.

use std::os::unix::fs::symlink;

use super::*;

const FILES: [&str; 7] =
    ["edited", "gone", "mode", "to-folder", "to-file/x", "to-link/y", "moved/z"];

fn change_everything(top: &Path) {
    let at = |name: &str| top.join(name);
    write(at("edited"), "EDITED");
    chmod(at("mode"), 0o700);
    ["gone", "to-folder"].iter().for_each(|name| fs::remove_file(at(name)).unwrap());
    ["to-file", "to-link"].iter().for_each(|name| fs::remove_dir_all(at(name)).unwrap());
    write(at("to-folder/inside"), "new");
    write(at("to-file"), "new");
    symlink("renamed", at("to-link")).unwrap();
    fs::rename(at("moved"), at("renamed")).unwrap();
    chmod(at("renamed"), 0o550);
}

fn paths(set: &ChangeSet) -> Vec<PathBuf> {
    set.items().into_iter().map(|item| item.path).collect()
}

fn apply_all(set: &mut ChangeSet) {
    let applied = set.apply(paths(set).iter().map(PathBuf::as_path)).unwrap();
    assert_eq!(applied.unapplied, []);
    assert!(set.is_empty(), "{set:?}");
}

impl Scene {
    fn layer(&self) -> Layer {
        fs::create_dir_all(&self.aside).unwrap();
        Layer::begin(&self.aside, LayerKind::Copy, &self.host, &[], &[]).unwrap()
    }

    /// One run in a VM, on top of whatever is pending.
    fn stream_run(&self, work: impl FnOnce(&Path)) -> ChangeSet {
        fs::create_dir_all(&self.aside).unwrap();
        let (earlier, mut stream) = (ChangeSet::load(&self.aside).unwrap(), Vec::new());
        let baseline = send_tree(&self.host, &[], earlier.as_ref(), &mut stream).unwrap();
        let (guest, us) =
            (tempfile::tempdir_in(&self.root).unwrap(), self.root.metadata().unwrap());
        let manifest = receive_tree(&stream[..], guest.path(), (us.uid(), us.gid())).unwrap();
        work(guest.path());
        for _checkpoint in 0..2 {
            let mut stream = Vec::new();
            send_changes(guest.path(), &manifest, &mut stream).unwrap();
            ChangeSet::receive(&self.aside, &baseline, earlier.as_ref(), &stream[..], ROOM)
                .unwrap();
        }
        ChangeSet::load(&self.aside).unwrap().unwrap()
    }
}

#[test]
fn changes_pass_from_run_to_run_in_either_form_and_then_arrive() {
    let scene = Scene::with(&FILES);
    let (untouched, mut expected) = (picture(&scene.host), BTreeMap::new());
    scene.stream_run(|top| {
        change_everything(top);
        expected = picture(top);
    });

    let layer = scene.layer();
    assert_eq!(picture(&layer.files()), expected);
    write(layer.files().join("second"), "new");
    expected = picture(&layer.files());
    layer.settle().unwrap();

    let mut set = scene.stream_run(|top| {
        assert_eq!(picture(top), expected);
        fs::remove_file(top.join("second")).unwrap();
        write(top.join("edited"), "THIRD");
        expected = picture(top);
    });
    assert_eq!(picture(&scene.host), untouched);
    assert_eq!(set.read_old(Path::new("edited"), ROOM).unwrap(), b"edited");
    apply_all(&mut set);
    assert_eq!(picture(&scene.host), expected);
}

#[test]
fn an_apply_that_was_cut_short_anywhere_can_be_run_again() {
    for done in 0..=10 {
        let scene = Scene::with(&FILES);
        let layer = scene.layer();
        change_everything(&layer.files());
        let expected = picture(&layer.files());
        let mut set = layer.settle().unwrap();

        // A twin makes some of the changes, and the set is not told.
        let twin = scene.root.join("twin");
        let copied =
            std::process::Command::new("cp").arg("-a").args([&scene.aside, &twin]).status();
        assert!(copied.unwrap().success());
        let some = paths(&set);
        let mut twin = ChangeSet::load(&twin).unwrap().unwrap();
        twin.apply(some.iter().rev().take(done).map(PathBuf::as_path)).unwrap();
        // Between the two steps that put a folder in a file's place.
        let _ = fs::remove_file(scene.host.join("to-folder"));

        assert!(set.items().iter().all(|item| !item.conflict), "{done}: {:?}", set.items());
        apply_all(&mut set);
        assert_eq!(picture(&scene.host), expected, "{done}");
    }
}

#[test]
fn discarding_a_removal_spares_its_folder_and_a_new_folder_goes_with_its_last_file() {
    let scene = Scene::with(&["old/a", "old/b"]);
    let mut set = scene.stream_run(|top| {
        fs::remove_dir_all(top.join("old")).unwrap();
        write(top.join("new/deep/file"), "new");
    });
    set.discard(["old/a", "new/deep/file"].map(Path::new).into_iter()).unwrap();
    assert_eq!(paths(&set), [Path::new("old/b")]);
    apply_all(&mut set);
    assert_eq!(
        Vec::from_iter(picture(&scene.host).into_keys()),
        ["", "old", "old/a"].map(Path::new)
    );
}
