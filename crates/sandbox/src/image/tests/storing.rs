use std::fs::{self, File};
use std::io::{BufReader, Read};

use backhand::{FilesystemReader, InnerNode};

use super::Item::{HardLink, Symlink, Text};
use super::{Fixture, layer, listing};
use crate::image::{ImageConfig, ImageName, Kept, Removal};

#[test]
fn the_id_covers_files_and_configuration() {
    let fixture = Fixture::new();
    let image = fixture.image("1", None);
    assert_eq!(image.id(), fixture.image("1", Some("again")).id());
    assert_ne!(image.id(), fixture.image("2", None).id());
    let commit = |config| fixture.store.commit(&image, &layer(&[])[..], config, None).unwrap();
    assert_eq!(commit(ImageConfig::default()).id(), image.id());
    assert_ne!(
        commit(ImageConfig { user: Some("u".into()), ..Default::default() }).id(),
        image.id()
    );
}

#[test]
fn a_commit_stacks_on_its_base_and_leaves_it_alone() {
    let fixture = Fixture::new();
    let lower = layer(&[Text("a", "1"), HardLink("b", "a"), Text("c", "1")]);
    let base = fixture.stack(&[lower], None).unwrap();
    let upper = layer(&[Text(".wh.a", ""), Text("d", "2")]);
    fixture.store.commit(&base, &upper[..], ImageConfig::default(), Some("next")).unwrap();
    assert_eq!(listing(&fixture.store.open("next").unwrap()), ["b: 1", "c: 1", "d: 2"]);
    assert_eq!(listing(&base), ["a: 1", "b == a", "c: 1"]);
}

#[test]
fn an_image_is_found_by_any_form_of_its_name_or_id() {
    let fixture = Fixture::new();
    let image = fixture.image("1", Some("docker.io/library/debian:latest"));
    let with_algorithm = format!("sha256:{}", image.id());
    for form in ["debian", "debian:latest", image.id(), image.short_id(), &with_algorithm] {
        assert_eq!(fixture.store.open(form).unwrap().id(), image.id());
    }
    for other in ["debian:12", "", "../images", &image.id()[..11]] {
        assert!(fixture.store.find(other).unwrap().is_none());
    }
    for bad in ["", "host", "-x", "a b", "../x", "0123456789ab"] {
        assert!(ImageName::parse(bad).is_err(), "{bad}");
    }
}

#[test]
fn an_image_stays_while_it_is_open_or_pinned() {
    let fixture = Fixture::new();
    let (store, image) = (&fixture.store, fixture.image("1", Some("one")));
    let (id, cache) = (image.id().to_owned(), image.cache_folder());
    fs::write(cache.join("derived"), "").unwrap();
    assert_eq!(store.remove("one").unwrap(), Removal::Kept(Kept::InUse));
    store.pin(&image, "snapshot s").unwrap();
    drop(image);
    let pinned = Kept::Pinned { holders: vec!["snapshot s".into()] };
    assert_eq!(store.prune(true).unwrap()[0].kept.as_ref(), Some(&pinned));
    assert_eq!(store.remove("one").unwrap(), Removal::Kept(pinned));
    store.unpin("snapshot s").unwrap();
    assert_eq!(store.remove("one").unwrap(), Removal::Removed { id });
    assert!(!cache.exists() && store.find("one").unwrap().is_none());
    assert_eq!(fs::read_dir(store.folder().join("staging")).unwrap().count(), 0);
}

#[test]
fn prune_takes_what_lost_its_name() {
    let fixture = Fixture::new();
    let old = fixture.image("1", Some("tools")).id().to_owned();
    fixture.image("2", Some("tools"));
    fixture.image("2", Some("alias"));
    let pruned = fixture.store.prune(false).unwrap();
    assert_eq!(pruned.iter().map(|p| (&p.id, &p.kept)).collect::<Vec<_>>(), [(&old, &None)]);
    let other_names = vec!["tools".to_owned()];
    assert_eq!(fixture.store.remove("alias").unwrap(), Removal::Unnamed { other_names });
    assert_eq!(listing(&fixture.store.open("tools").unwrap()), ["file: 2"]);
}

#[test]
fn abandoned_work_is_swept_and_live_work_is_not() {
    let fixture = Fixture::new();
    let live = fixture.store.draft(None).unwrap();
    let abandoned = fixture.store.folder().join("staging/work-killed");
    fs::create_dir_all(abandoned.join("image")).unwrap();
    fixture.store.prune(true).unwrap();
    assert!(live.scratch_folder().exists() && !abandoned.exists());
}

#[test]
fn racing_writers_lose_no_name() {
    let fixture = &Fixture::new();
    std::thread::scope(|scope| {
        for number in 0..8 {
            scope.spawn(move || {
                fixture
                    .image(&(number % 2).to_string(), Some(&format!("n{number}")))
                    .disk()
                    .unwrap();
                fixture.store.prune(false).unwrap();
            });
        }
    });
    let names: Vec<_> = fixture.store.list().unwrap().iter().map(|i| i.names.len()).collect();
    assert_eq!(names, [4, 4]);
}

#[test]
fn a_newer_format_is_refused() {
    let fixture = Fixture::new();
    let record = fixture.image("1", Some("one")).archive().with_file_name("image.json");
    for file in [record, fixture.store.folder().join("index.json")] {
        let original = fs::read(&file).unwrap();
        fs::write(&file, r#"{"version": 2}"#).unwrap();
        assert!(fixture.store.open("one").unwrap_err().to_string().contains("Upgrade Stockade"));
        fs::write(&file, original).unwrap();
        fixture.store.open("one").unwrap();
    }
}

#[test]
fn the_disk_holds_the_same_files() {
    let fixture = Fixture::new();
    let large = "0123456789".repeat(20_000);
    let items = [Text("d/large", &large), HardLink("d-twin", "d/large"), Symlink("l", "/d")];
    let disk = fixture.stack(&[layer(&items)], None).unwrap().disk().unwrap();
    let disk = FilesystemReader::from_reader(BufReader::new(File::open(disk).unwrap())).unwrap();
    let describe = |node: &backhand::Node<_>| {
        let mut text = String::new();
        match &node.inner {
            InnerNode::File(file) => drop(disk.file(file).reader().read_to_string(&mut text)),
            InnerNode::Symlink(link) => text = link.link.display().to_string(),
            _ => {}
        }
        (node.fullpath.display().to_string(), text)
    };
    let expected = [("/", ""), ("/d", ""), ("/d/large", &large), ("/d-twin", &large), ("/l", "/d")];
    let expected = expected.map(|(path, text)| (path.to_owned(), text.to_owned()));
    assert_eq!(disk.files().map(describe).collect::<Vec<_>>(), expected);
}
