//! Layers made by hand, so that they can say what no honest tool would write.

mod flattening;
mod storing;

use std::fs::File;
use std::io::{self, Read};

use tar::{EntryType, Header};

use super::{Image, ImageConfig, ImageName, ImageStore};

#[derive(Clone, Copy)]
enum Item<'a> {
    Folder(&'a str),
    Text(&'a str, &'a str),
    Symlink(&'a str, &'a str),
    HardLink(&'a str, &'a str),
    Special(&'a str, EntryType),
}

fn raw_header(entry_type: EntryType, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(entry_type);
    header.set_mode(0o644);
    header.set_size(size as u64);
    header
}

fn layer(items: &[Item<'_>]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    let mut append = |entry_type, contents: &str| {
        let mut header = raw_header(entry_type, contents.len());
        header.set_cksum();
        builder.append(&header, contents.as_bytes()).unwrap();
    };
    for item in items {
        let (entry_type, path, link, contents) = match *item {
            Item::Folder(path) => (EntryType::Directory, path, "", ""),
            Item::Text(path, text) => (EntryType::Regular, path, "", text),
            Item::Symlink(path, target) => (EntryType::Symlink, path, target, ""),
            Item::HardLink(path, target) => (EntryType::Link, path, target, ""),
            Item::Special(path, entry_type) => (entry_type, path, "", ""),
        };
        append(EntryType::GNULongName, path);
        if !link.is_empty() {
            append(EntryType::GNULongLink, link);
        }
        append(entry_type, contents);
    }
    builder.into_inner().unwrap()
}

struct Fixture {
    store: ImageStore,
    folder: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { store: ImageStore::new(folder.path().join("images")), folder }
    }

    fn stack(&self, layers: &[Vec<u8>], name: Option<&str>) -> io::Result<Image> {
        let mut draft = self.store.draft(None).unwrap();
        for layer in layers {
            draft.add_layer(&layer[..])?;
        }
        let name = name.map(|name| ImageName::parse(name).unwrap());
        Ok(draft.finish(ImageConfig::default(), "test", name.as_ref()).unwrap())
    }

    fn image(&self, text: &str, name: Option<&str>) -> Image {
        self.stack(&[layer(&[Item::Text("file", text)])], name).unwrap()
    }
}

/// One line for each entry of the stored archive, in its order.
fn listing(image: &Image) -> Vec<String> {
    let mut archive = tar::Archive::new(File::open(image.archive()).unwrap());
    let describe = |entry: io::Result<tar::Entry<'_, File>>| {
        let mut entry = entry.unwrap();
        let path = String::from_utf8(entry.path_bytes().into()).unwrap();
        let link = String::from_utf8(entry.link_name_bytes().unwrap_or_default().into()).unwrap();
        let mut text = String::new();
        entry.read_to_string(&mut text).unwrap();
        match entry.header().entry_type() {
            EntryType::Directory => format!("{path}/"),
            EntryType::Symlink => format!("{path} -> {link}"),
            EntryType::Link => format!("{path} == {link}"),
            EntryType::Regular => format!("{path}: {text}"),
            other => format!("{path} {other:?}"),
        }
    };
    archive.entries().unwrap().map(describe).collect()
}
