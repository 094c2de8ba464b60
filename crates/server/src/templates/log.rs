//! A build's output. The file is locked while the build runs, which tells that from a lost one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{App, holdings};

/// Beyond it, output is dropped. The reason for a failure is kept elsewhere.
const MAX_BYTES: usize = 2 << 20;

pub struct Log {
    file: File,
    written: AtomicUsize,
}

impl Log {
    pub fn begin(app: &App, template: &str) -> io::Result<Self> {
        holdings::make_folder(&folder(app))?;
        let file = File::create(folder(app).join(template))?;
        file.lock()?;
        Ok(Self { file, written: AtomicUsize::new(0) })
    }

    pub fn add(&self, line: &str) {
        let before = self.written.fetch_add(line.len() + 1, Ordering::Relaxed);
        let line = match before {
            MAX_BYTES.. => return,
            _ if before + line.len() + 1 >= MAX_BYTES => "... [later build output is not kept]",
            _ => line,
        };
        // A full disk fails the build by itself.
        let _ = (&self.file).write_all(format!("{line}\n").as_bytes());
    }
}

pub fn lines(app: &App, template: &str) -> Vec<String> {
    let bytes = fs::read(folder(app).join(template)).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    text.split_inclusive('\n').filter_map(|line| Some(line.strip_suffix('\n')?.into())).collect()
}

pub fn is_being_written(app: &App, template: &str) -> bool {
    File::open(folder(app).join(template)).is_ok_and(|file| file.try_lock_shared().is_err())
}

pub fn remove(app: &App, template: &str) {
    let _ = fs::remove_file(folder(app).join(template));
}

impl Drop for Log {
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

fn folder(app: &App) -> PathBuf {
    app.home.state_dir().join("builds")
}
