use std::fs;
use std::os::unix::fs::symlink;

use stockade_store::trust;

use crate::support::*;

#[test]
fn an_approval_belongs_to_one_path_until_replaced_or_revoked() {
    let Scratch { home, folder } = &Scratch::new();
    let policy = folder.path().join("stockade.toml");
    assert_eq!(trust::approved(home, &policy).unwrap(), None);
    for digest in ["first", "second"] {
        trust::approve(home, &policy, digest).unwrap();
        assert_eq!(trust::approved(home, &policy).unwrap().as_deref(), Some(digest));
    }
    assert_eq!(trust::approved(home, &folder.path().join("other.toml")).unwrap(), None);
    assert!(trust::revoke(home, &policy).unwrap());
    assert_eq!(trust::approved(home, &policy).unwrap(), None);
}

#[test]
fn a_linked_folder_shares_the_approval_but_a_linked_file_does_not() {
    let Scratch { home, folder } = &Scratch::new();
    let path = |name| folder.path().join(name);
    fs::create_dir(path("project")).unwrap();
    fs::write(path("project/stockade.toml"), "").unwrap();
    symlink("project", path("alias")).unwrap();
    symlink("project/stockade.toml", path("stockade.toml")).unwrap();

    trust::approve(home, &path("project/stockade.toml"), "digest").unwrap();
    assert!(trust::approved(home, &path("alias/stockade.toml")).unwrap().is_some());
    assert!(trust::approved(home, &path("stockade.toml")).unwrap().is_none());
}

#[test]
fn a_damaged_approval_approves_nothing_and_a_newer_one_is_refused() {
    let scratch = Scratch::new();
    let policy = scratch.folder.path().join("stockade.toml");
    trust::approve(&scratch.home, &policy, "digest").unwrap();
    let file = tree(&scratch.path("trust")).remove(0);
    fs::write(&file, "{").unwrap();
    assert_eq!(trust::approved(&scratch.home, &policy).unwrap(), None);
    fs::write(&file, r#"{"version":2}"#).unwrap();
    assert!(trust::approved(&scratch.home, &policy).unwrap_err().to_string().contains("upgrade"));
}
