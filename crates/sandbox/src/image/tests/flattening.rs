use std::fs::{self, File};
use std::io::Write;

use tar::EntryType;

use super::Item::{self, Folder, HardLink, Special, Symlink, Text};
use super::{Fixture, layer, listing, raw_header};
use crate::image::Digest;

fn flatten(layers: &[&[Item<'_>]]) -> Vec<String> {
    let layers: Vec<_> = layers.iter().map(|items| layer(items)).collect();
    let fixture = Fixture::new();
    listing(&fixture.stack(&layers, None).unwrap())
}

#[track_caller]
fn assert_refused(layer: Vec<u8>, reason: &str) {
    let fixture = Fixture::new();
    let error = fixture.stack(&[layer], None).unwrap_err().to_string();
    assert!(error.contains(reason), "{error}");
    assert!(fixture.store.list().unwrap().is_empty());
}

#[test]
fn later_layers_win_and_parents_are_implied() {
    let lower = [Text("./a/b/old", "1"), Text("a/same", "1"), Text("f", "1"), Text("d/x", "1")];
    let upper = [Folder("a/"), Text("a/same", "2"), Folder("f"), Text("d", "2"), Folder("./")];
    assert_eq!(flatten(&[&lower, &upper]), ["a/", "a/b/", "a/b/old: 1", "a/same: 2", "d: 2", "f/"]);
}

#[test]
fn a_whiteout_hides_lower_layers_only() {
    let lower = [Text("gone/x", "1"), Text("kept", "1"), Text("remade/old", "1")];
    let upper = [
        Text(".wh.gone", ""),
        Text("absent/.wh.x", ""),
        Text("remade/new", "2"),
        Text(".wh.remade", ""),
    ];
    assert_eq!(flatten(&[&lower, &upper]), ["kept: 1", "remade/", "remade/new: 2"]);
}

#[test]
fn an_opaque_folder_keeps_its_own_layer_wherever_the_marker_stands() {
    let lower = [Text("d/old", "1"), Text("d/sub/old", "1"), Text("other", "1")];
    let (marker, new) = (Text("d/.wh..wh..opq", ""), Text("d/sub/new", "2"));
    for upper in [[marker, new], [new, marker]] {
        assert_eq!(flatten(&[&lower, &upper]), ["d/", "d/sub/", "d/sub/new: 2", "other: 1"]);
    }
}

#[test]
fn whiteouts_of_dots_and_of_links_remove_nothing_else() {
    let lower = [Text("d/x", "1"), Symlink("link", "d")];
    let upper =
        [Text("d/.wh..", ""), Text("d/.wh...", ""), Text("d/.wh.", ""), Text(".wh.link", "")];
    assert_eq!(flatten(&[&lower, &upper]), ["d/", "d/x: 1"]);
}

#[test]
fn hard_links_outlive_their_first_name() {
    let lower = [Text("z", "old"), HardLink("a", "z"), HardLink("b", "/z")];
    assert_eq!(flatten(&[&lower]), ["a: old", "b == a", "z == a"]);
    assert_eq!(flatten(&[&lower, &[Text("z", "new")]]), ["a: old", "b == a", "z: new"]);
    assert_eq!(flatten(&[&[Text("a", ""), Text("b", "")]]), ["a: ", "b: "]);
}

#[test]
fn a_merged_usr_is_followed() {
    let lower = [Text("usr/bin/old", "1"), Symlink("bin", "usr/bin")];
    let upper = [Text("bin/new", "2"), Text("bin/.wh.old", ""), HardLink("twin", "bin/new")];
    assert_eq!(
        flatten(&[&lower, &upper]),
        ["bin -> usr/bin", "twin: 2", "usr/", "usr/bin/", "usr/bin/new == twin"]
    );
}

#[test]
fn links_and_absolute_names_stay_inside_the_root() {
    let fixture = Fixture::new();
    let outside = fixture.folder.path().join("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("canary"), "host").unwrap();
    let path = outside.to_str().unwrap();
    let hostile = layer(&[
        Symlink("absolute", path),
        Text("absolute/a", "1"),
        Symlink("relative", &format!("../../../../../..{path}")),
        Text("relative/b", "2"),
        Text(&format!("{path}/c"), "3"),
        Text("absolute/.wh.canary", ""),
    ]);
    let image = fixture.stack(&[hostile], None).unwrap();
    let contents = image.contents().unwrap();
    assert_eq!(contents.names_in(&outside), ["a", "b", "c"]);
    assert_eq!(contents.text("relative/c").as_deref(), Some("3"));
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(outside.join("canary")).unwrap(), "host");
    assert!(!listing(&image).iter().any(|line| line.starts_with("absolute/")));
}

#[test]
fn a_file_replaces_a_link_and_does_not_write_through_it() {
    let lower = [Text("real", "1"), Symlink("link", "real")];
    assert_eq!(flatten(&[&lower, &[Text("link", "2")]]), ["link: 2", "real: 1"]);
}

#[test]
fn names_that_climb_out_are_refused() {
    assert_eq!(flatten(&[&[Text("a/../b", "1")]]), ["b: 1"]);
    for item in [Text("../x", ""), Text("a/../../x", ""), Text("/../x", ""), HardLink("x", "../y")]
    {
        assert_refused(layer(&[item]), "leads out of the image's root");
    }
}

#[test]
fn impossible_entries_are_refused() {
    assert_refused(layer(&[HardLink("x", "/etc/passwd")]), "hard link");
    assert_refused(layer(&[Folder("d"), HardLink("x", "d")]), "hard link");
    assert_refused(layer(&[Symlink("a", "b"), Symlink("b", "a"), Text("a/x", "")]), "loop");
    assert_refused(layer(&[Text("f", ""), Text("f/x", "")]), "not a folder");
    assert_refused(layer(&[Symlink("l", ".wh.x"), Text("l/x", "")]), "no file in an image");
    assert_refused(layer(&[Text("a\0b", "")]), "no file in an image");
    assert_refused(layer(&[Symlink("l", "")]), "target is empty");
    assert_refused(layer(&[Special("x", EntryType::new(b'Q'))]), "unknown type");
}

#[test]
fn devices_are_dropped_and_pipes_kept() {
    let items = [
        Special("null", EntryType::Char),
        Special("sda", EntryType::Block),
        Special("pipe", EntryType::Fifo),
    ];
    assert_eq!(flatten(&[&[Text("null", "1")], &items]), ["pipe Fifo"]);
}

#[test]
fn long_names_and_targets_are_kept_exactly() {
    let (name, target) = ("n".repeat(255), format!(".//{}/.", "t".repeat(200)));
    assert_eq!(flatten(&[&[Symlink(&name, &target)]]), [format!("{name} -> {target}")]);
}

#[test]
fn sizes_are_bounded() {
    assert_refused(layer(&[Text(&"n".repeat(256), "")]), "no file in an image");
    assert_refused(layer(&[Folder(&"d/".repeat(300))]), "too long or too deep");
    assert_refused(layer(&[Folder(&"d".repeat(2 << 20))]), "headers are too large");
    let mut header = raw_header(EntryType::Regular, 1 << 40);
    header.set_cksum();
    assert_refused(header.as_bytes().to_vec(), "over 64 GiB");
}

#[test]
fn a_cut_or_foreign_file_is_refused() {
    let whole = layer(&[Text("file", &"x".repeat(2000))]);
    assert_refused(whole[..2000].to_vec(), "ends in the middle");
    assert_refused(whole[..700].to_vec(), "not a tar archive");
    assert_refused(b"\x1b[31m text ".repeat(100), "not a tar archive");
    assert_refused(b"\xfd7zXZ\0".to_vec(), "xz");
}

#[test]
fn owners_modes_and_times_are_kept() {
    let mut header = raw_header(EntryType::Regular, 0);
    header.set_mode(0o104755);
    header.set_uid(1000);
    header.set_gid(42);
    header.set_mtime(1234);
    let mut builder = tar::Builder::new(Vec::new());
    builder.append_data(&mut header, "sudo", &b""[..]).unwrap();
    let fixture = Fixture::new();
    let image = fixture.stack(&[builder.into_inner().unwrap()], None).unwrap();
    let mut archive = tar::Archive::new(File::open(image.archive()).unwrap());
    let entry = archive.entries().unwrap().next().unwrap().unwrap();
    let header = entry.header();
    assert_eq!(header.mode().unwrap(), 0o4755);
    assert_eq!([header.uid(), header.gid(), header.mtime()].map(Result::unwrap), [1000, 42, 1234]);
}

#[test]
fn a_first_name_that_starts_like_compressed_data_is_only_a_name() {
    for name in [&b"\x1f\x8b"[..], b"\x28\xb5\x2f\xfd", b"BZh91AY"] {
        let mut header = raw_header(EntryType::Regular, 0);
        header.as_old_mut().name[..name.len()].copy_from_slice(name);
        header.set_cksum();
        let plain = header.as_bytes();
        let diff_id = Fixture::new().store.draft(None).unwrap().add_layer(&plain[..]).unwrap();
        assert_eq!(diff_id, Digest::of(plain));
    }
}

#[test]
fn compression_changes_neither_the_diff_id_nor_the_image() {
    let plain = layer(&[Text("file", "text")]);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&plain).unwrap();
    let (gzip, zstd) = (gzip.finish().unwrap(), zstd::encode_all(&plain[..], 1).unwrap());
    assert_refused(gzip[..gzip.len() - 4].to_vec(), "");
    let fixture = Fixture::new();
    for form in [plain.clone(), gzip, zstd] {
        let diff_id = fixture.store.draft(None).unwrap().add_layer(&form[..]).unwrap();
        assert_eq!(diff_id, Digest::of(&plain));
        fixture.stack(&[form], None).unwrap();
    }
    assert_eq!(fixture.store.list().unwrap().len(), 1);
}
