//! Puts a model's files in the state folder. A file gets its name only once its digest is right.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Seek};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use stockade_gateway::fetch::StatusCode;
use stockade_guard::model::{self, CONFIG, TOKENIZER, TOKENIZER_CONFIG, VOCABULARY, WEIGHTS};
use stockade_sandbox::locks::lock_folder;
use stockade_store::Home;

use super::hub::{self, Hub, Listed};
use super::{HubName, ModelsError};

/// Twice the largest model of the families that can be run.
const MAX_FILE_BYTES: u64 = 12 << 30;

pub struct Progress<'a> {
    pub file: &'a str,
    pub done: u64,
    pub total: u64,
}

/// Fetches what is missing, damaged or out of date, and returns the model's folder. It blocks.
pub fn install(
    home: &Home,
    name: &HubName,
    progress: &mut dyn FnMut(Progress),
) -> Result<PathBuf, ModelsError> {
    let hub = Hub::new(name)?;
    let listing = hub.list()?;
    let listed = |wanted: &str| listing.iter().find(|file| file.path == wanted);
    let needed = |wanted: &str| {
        listed(wanted).ok_or_else(|| name.refusal(format_args!("it has no {wanted}")))
    };
    let (config, weights) = (needed(CONFIG)?, needed(WEIGHTS)?);
    let tokenizer = needed(TOKENIZER).or_else(|missing| listed(VOCABULARY).ok_or(missing))?;

    let folder = name.folder(home);
    let make_and_lock = || {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        lock_folder(&folder)
    };
    let _lock = make_and_lock().map_err(ModelsError::file(&folder))?;
    let is_quiet = hub::is_on("HF_HUB_DISABLE_PROGRESS_BARS");
    let mut fetch = |file: &Listed| {
        let mut report = |done| {
            if !is_quiet {
                progress(Progress { file: &file.path, done, total: file.size });
            }
        };
        fetch(&hub, name, file, &folder.join(&file.path), &mut report)
    };
    fetch(config)?;
    if let Err(unsupported) = model::check_config(&folder) {
        let _ = fs::remove_file(folder.join(CONFIG)).and_then(|()| fs::remove_dir(&folder));
        return Err(name.refusal(unsupported));
    }
    // The weights come last, so a folder that has them is whole.
    listed(TOKENIZER_CONFIG).into_iter().chain([tokenizer, weights]).try_for_each(fetch)?;
    Ok(folder)
}

fn fetch(
    hub: &Hub,
    name: &HubName,
    file: &Listed,
    path: &Path,
    report: &mut dyn FnMut(u64),
) -> Result<(), ModelsError> {
    if File::open(path).and_then(|present| file.is(present)).unwrap_or(false) {
        return Ok(());
    }
    if file.size > MAX_FILE_BYTES {
        return Err(name.refusal(format_args!("its {} is over {MAX_FILE_BYTES} bytes", file.path)));
    }
    let partial = path.with_added_extension("part");
    let fault = ModelsError::file(&partial);
    let mut out =
        File::options().create(true).append(true).read(true).open(&partial).map_err(&fault)?;
    loop {
        let mut kept = out.metadata().map_err(&fault)?.len();
        if kept < file.size {
            let mut reply = hub.open(file, kept)?;
            if reply.status == StatusCode::OK {
                kept = 0;
                out.set_len(0).map_err(&fault)?;
            }
            let saved = reply.save(&mut out, file.size - kept, &mut |done| report(kept + done));
            saved.map_err(|cause| match cause.kind() {
                io::ErrorKind::ConnectionAborted => {
                    name.refusal(format_args!("{cause}. Run the command again to resume"))
                }
                _ => fault(cause),
            })?;
        }
        if out.rewind().and_then(|()| file.is(&out)).map_err(&fault)? {
            return out.sync_all().and_then(|()| fs::rename(&partial, path)).map_err(&fault);
        }
        // What an earlier run left may be part of an older version, so that earns a fresh start.
        out.set_len(0).map_err(&fault)?;
        if kept == 0 {
            let _ = fs::remove_file(&partial);
            return Err(name.refusal(format_args!(
                "its {} does not match the digest that the hub lists",
                file.path
            )));
        }
    }
}
