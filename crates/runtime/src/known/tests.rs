//! The tree on real folders, with inotify and without.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;

use rustix::fs::{CWD, FileType, Mode, mknodat};
use stockade_policy::{Draft, Groups};
use stockade_store::Home;
use tempfile::TempDir;

use super::tree::Tree;
use super::*;
use crate::watches::Watches;

struct Bench {
    folder: TempDir,
    intake: Arc<Intake>,
    tree: Tree,
}

fn policy() -> Policy {
    Draft::from_toml("", Path::new("/stockade.toml")).unwrap().compile(&Groups::default()).unwrap()
}

fn no_secrets(folder: &Path) -> Secrets {
    Secrets::load(&policy(), &Home::at(folder.join("state")).unwrap(), |_| None).unwrap()
}

fn assignment(name: &str) -> String {
    format!("{name}_PASSWORD=canary-7Qx2-{name}\n")
}

impl Bench {
    /// With every folder watched, only the top one, and none.
    fn each(test: impl Fn(Self)) {
        for max_watches in [usize::MAX, 1, 0] {
            let folder = tempfile::tempdir().unwrap();
            let root = folder.path().canonicalize().unwrap().join("workspace");
            fs::create_dir_all(root.join("state")).unwrap();
            let intake = Arc::new(Intake::new(no_secrets(&root)));
            let mut tree =
                Tree::new(intake.clone(), Some(Watches::new().unwrap().into()), max_watches);
            tree.add(Place::shared(&root, ""), &[root.join("state")]).unwrap();
            test(Self { folder, intake, tree });
        }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join("workspace").join(path)
    }

    fn write(&self, path: &str, name: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), assignment(name)).unwrap();
    }

    /// Each value's short name, with its source.
    fn known(&mut self) -> Vec<String> {
        self.tree.take_changes();
        self.tree.poll();
        while self.tree.work().unwrap() {}
        let secrets = self.intake.known.secrets().into_iter();
        let mut known: Vec<_> =
            secrets.map(|it| format!("{} {}", &it.name[..1], it.source)).collect();
        known.sort();
        known
    }
}

#[test]
fn new_changed_and_moved_files_are_followed_and_values_outlive_them() {
    Bench::each(|mut bench| {
        bench.write("app/.env", "A");
        assert_eq!(bench.known(), ["A app/.env"]);
        bench.write("app/.env", "B");
        bench.write("new/deep/.env", "C");
        assert_eq!(bench.known()[1..], ["B app/.env", "C new/deep/.env"]);

        fs::rename(bench.path("new"), bench.path("moved")).unwrap();
        fs::remove_dir_all(bench.path("app")).unwrap();
        bench.write("moved/deep/.env", "D");
        bench.write("app/.env", "E");
        assert_eq!(bench.known()[3..], ["D moved/deep/.env", "E app/.env"]);
        bench.write("moved/deep/.env", "F");
        bench.write("app/draft", "G");
        fs::rename(bench.path("app/draft"), bench.path("app/.env")).unwrap();
        assert_eq!(bench.known()[5..], ["F moved/deep/.env", "G app/.env"]);
    });
}

#[test]
fn a_file_that_is_still_open_is_read() {
    Bench::each(|mut bench| {
        let mut file = fs::File::create(bench.path(".env")).unwrap();
        assert!(bench.known().is_empty());
        file.write_all(assignment("A").as_bytes()).unwrap();
        assert_eq!(bench.known(), ["A .env"]);
    });
}

#[test]
fn links_are_followed_only_inside_and_no_fifo_is_opened() {
    Bench::each(|mut bench| {
        bench.write("../outside/.env", "X");
        bench.write("state/.env", "Y");
        bench.write("target/CACHEDIR.TAG", "Z");
        bench.write("target/.env", "Z");
        bench.write("plain", "A");
        for (target, link) in [
            (bench.path("../outside"), "folder"),
            (bench.path("../outside/.env"), "absolute.env"),
            ("../outside/.env".into(), "relative.env"),
            ("state/.env".into(), "private.env"),
            ("loop.env".into(), "loop.env"),
            ("plain".into(), "inside.env"),
            (bench.path("later"), "dangling.env"),
        ] {
            symlink(target, bench.path(link)).unwrap();
        }
        mknodat(CWD, bench.path("fifo.env"), FileType::Fifo, Mode::RWXU, 0).unwrap();
        assert_eq!(bench.known(), ["A inside.env"]);
        bench.write("plain", "B");
        bench.write("later", "C");
        assert_eq!(bench.known()[1..], ["B inside.env", "C dangling.env"]);
    });
}

#[test]
fn an_overflowing_queue_loses_nothing() {
    Bench::each(|mut bench| {
        bench.write("app/main.c", "X");
        bench.known();
        let mut files = ["a", "b"].map(|name| fs::File::create(bench.path(name)).unwrap());
        for turn in 0..20_000 {
            files[turn % 2].write_all(b".").unwrap();
        }
        bench.write("app/.env", "A");
        assert_eq!(bench.known(), ["A app/.env"]);
    });
}

#[test]
fn a_mounted_file_goes_by_the_guests_name() {
    Bench::each(|mut bench| {
        bench.write("../outside/plain", "A");
        bench.write("../outside/.env", "X");
        bench.tree.add(Place::shared(bench.path("../outside/plain"), "/app/.env"), &[]).unwrap();
        assert_eq!(bench.known(), ["A /app/.env"]);
        bench.write("../outside/plain", "B");
        assert_eq!(bench.known()[1], "B /app/.env");
    });
}

#[tokio::test]
async fn a_reader_waits_for_what_was_just_written_or_uploaded() {
    let folder = tempfile::tempdir().unwrap();
    let workspace = folder.path();
    let sources = Sources { workspace, variables: &Environment::new(), private_paths: Vec::new() };
    let index = KnownIndex::start(&policy(), sources, &no_secrets(workspace));
    let known = index.secrets();
    let is_known = async |name: &str| {
        !known.current().await.unwrap().find(assignment(name).as_bytes()).is_empty()
    };
    for round in 0..100 {
        let (name, place) = (format!("R{round:03}"), workspace.join(format!("{}/a", round / 2)));
        assert!(!is_known(&name).await);
        fs::create_dir_all(&place).unwrap();
        fs::write(place.join(".env"), assignment(&name)).unwrap();
        assert!(is_known(&name).await, "{name}");
    }
    index.uploads().add_file(Path::new("/srv/.env"), assignment("UP").as_bytes()).unwrap();
    assert!(is_known("UP").await);
}
