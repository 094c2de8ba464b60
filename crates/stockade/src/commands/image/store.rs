//! `stockade image ls`, `rm` and `prune`

use std::process::ExitCode;

use jiff::Timestamp;
use serde_json::{Value, json};
use stockade_runtime::images::shown_size;
use stockade_sandbox::image::{ImageStore, Listed, Pruned, Removal, SHORT_ID_DIGITS};
use stockade_store::escape;

use crate::failure::{Failure, Outcome};
use crate::output::{self, say};

pub fn list(store: &ImageStore, json: bool) -> Result<(), Failure> {
    let images = store.list().map_err(Failure::check)?;
    if json {
        print_json(images.iter().map(|image| {
            let mut object = json!(image);
            object["created"] = created(image).to_string().into();
            object
        }))
    } else if images.is_empty() {
        say("there is no image yet. Try `stockade image build base`, or `pull` or `import` one.");
        Ok(())
    } else {
        let header = ["NAME", "ID", "SIZE", "CREATED", "NOTE"];
        output::listing(header, images.iter().flat_map(rows))
    }
}

/// One that cannot go does not keep the others.
pub fn remove(store: &ImageStore, names: &[String], json: bool) -> Outcome {
    let mut results = Vec::new();
    for name in names {
        let (result, reason) = match store.remove(name) {
            Ok(Removal::Removed { .. }) => ("removed", None),
            Ok(Removal::Unnamed { other_names }) => {
                ("unnamed", Some(format!("the image is still {}", other_names.join(", "))))
            }
            Ok(Removal::Kept(why)) => ("kept", Some(why.to_string())),
            Err(error) => ("failed", Some(error.message)),
        };
        let after = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let verb = if result == "failed" { "could not remove" } else { result };
        say(escape(&format!("{verb} {name}{after}")));
        results.push(json!({"image": name, "result": result, "reason": reason}));
    }
    let is_done = results.iter().all(|it| it["result"] == "removed" || it["result"] == "unnamed");
    if json {
        print_json(results.into_iter())?;
    }
    Ok(if is_done { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn prune(store: &ImageStore, all: bool, json: bool) -> Result<(), Failure> {
    let pruned = store.prune(all).map_err(Failure::check)?;
    if json {
        return print_json(pruned.iter().map(|Pruned { id, names, bytes, kept }| {
            let result = if kept.is_some() { "kept" } else { "removed" };
            let reason = kept.as_ref().map(ToString::to_string);
            json!({"id": id, "names": names, "bytes": bytes, "result": result, "reason": reason})
        }));
    }
    let (mut count, mut freed) = (0, 0);
    for Pruned { id, names, bytes, kept } in &pruned {
        let name = names.first().map_or(&id[..SHORT_ID_DIGITS], String::as_str);
        match kept {
            Some(why) => say(escape(&format!("kept {name}: {why}"))),
            None => (count, freed) = (count + 1, freed + bytes),
        }
    }
    say(format_args!("removed {} ({})", output::counted(count, "image"), shown_size(freed)));
    Ok(())
}

fn rows(image: &Listed) -> Vec<[String; 5]> {
    let created = created(image).to_zoned(jiff::tz::TimeZone::system()).strftime("%F %R");
    let mut notes = image.pinned_by.clone();
    notes.extend(image.in_use.then(|| "in use".into()));
    notes.extend(image.names.is_empty().then(|| image.origin.clone()));
    let (size, created, notes) = (shown_size(image.bytes), created.to_string(), notes.join(", "));
    let row =
        |name: &str| [name, &image.id[..SHORT_ID_DIGITS], &size, &created, &notes].map(escape);
    match &image.names[..] {
        [] => vec![row("-")],
        names => names.iter().map(|name| row(name)).collect(),
    }
}

fn created(image: &Listed) -> Timestamp {
    Timestamp::from_second(image.created.try_into().unwrap_or(0)).unwrap_or_default()
}

fn print_json(items: impl Iterator<Item = Value>) -> Result<(), Failure> {
    output::json(&items.collect::<Value>())
}
