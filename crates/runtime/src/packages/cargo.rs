//! Cargo's registries, and whatever stands in for crates.io.

use std::collections::BTreeMap;
use std::path::Path;

use toml::{Table, Value};

use super::location::Location;
use super::survey::{SettingsError, Survey};

pub(super) fn survey(survey: &mut Survey) -> Result<(), SettingsError> {
    let machine = survey.machine;
    let folder = machine.variable("CARGO_HOME").map_or(machine.home.join(".cargo"), Into::into);
    // Cargo prefers the older name.
    let file =
        ["config", "config.toml"].map(|name| folder.join(name)).into_iter().find(|p| p.is_file());
    let config =
        file.map(|path| survey.read_toml(&path)).transpose()?.flatten().unwrap_or_default();

    let mut registries = field_by_name(&config, "registries", "index");
    for (variable, index) in &machine.variables {
        let name =
            variable.strip_prefix("CARGO_REGISTRIES_").and_then(|v| v.strip_suffix("_INDEX"));
        if let Some(name) = name {
            let is_same = |own: &&String| own.replace('-', "_").eq_ignore_ascii_case(name);
            let known = registries.keys().find(is_same).cloned();
            registries
                .insert(known.unwrap_or(name.to_lowercase().replace('_', "-")), index.clone());
        }
    }
    let mut inside = Inside::default();
    for (name, index) in &registries {
        if let Some(index) = allow_index(survey, &folder, index) {
            inside.set("registries", name, "index", &index);
            // A variable does not say whether the name has a hyphen or an underscore.
            let variable =
                format!("CARGO_REGISTRIES_{}_INDEX", name.to_uppercase().replace('-', "_"));
            if machine.variables.contains_key(&variable) {
                survey.set(&variable, &[index]);
            }
        }
    }

    let mut replacements = field_by_name(&config, "source", "replace-with");
    let mut name = "crates-io".to_owned();
    // Each is taken once, so a cycle ends.
    while let Some(next) = replacements.remove(&name) {
        inside.set("source", &name, "replace-with", &next);
        name = next;
    }
    if name == "crates-io" {
        allow_index(survey, &folder, PUBLIC_INDEX);
    } else if let Some(index) = field_by_name(&config, "source", "registry").get(&name) {
        // One that cannot be allowed stays unnamed, so that cargo fails and takes no other.
        if let Some(index) = allow_index(survey, &folder, index) {
            inside.set("source", &name, "registry", &index);
        }
    } else if !registries.contains_key(&name) {
        survey
            .warn("@packages leaves out crates.io, which your cargo replaces with a folder".into());
        inside.0.remove("source");
    }
    if !inside.0.is_empty() {
        survey
            .found
            .files
            .insert(FILE_INSIDE.into(), toml::to_string(&inside.0).unwrap_or_default());
    }
    Ok(())
}

/// The guest's config, by table, name and key. It is built afresh, so no token gets into it.
#[derive(Default)]
struct Inside(BTreeMap<&'static str, BTreeMap<String, BTreeMap<&'static str, String>>>);

impl Inside {
    fn set(&mut self, table: &'static str, name: &str, key: &'static str, value: &str) {
        self.0.entry(table).or_default().entry(name.into()).or_default().insert(key, value.into());
    }
}

/// Gives the index as the guest may know it.
fn allow_index(survey: &mut Survey, folder: &Path, index: &str) -> Option<String> {
    let sparse = index.strip_prefix("sparse+");
    let location = survey.locate("cargo", sparse.unwrap_or(index))?;
    match sparse {
        // A mirror keeps its crates beside its `index` folder.
        Some(_) => {
            survey.allow("read", &location, |name| name == "index" || name.ends_with("-index"))
        }
        None => survey.allow("git-fetch", &location, |_| false),
    }
    if location.url.as_str().starts_with(PUBLIC_GIT_INDEX) {
        survey.add("read https://static.crates.io".into(), false);
    }
    if sparse.is_some() && index != PUBLIC_INDEX {
        for downloads in download_locations(survey, folder, &location) {
            // The registry chose it, and not the user, so it is no way to a private address.
            let is_own = downloads.url.origin() == location.url.origin();
            survey.add(format!("read {}", downloads.up_to(|name| name.contains("%7B"))), is_own);
        }
    }
    Some(format!("{}{}", sparse.map_or("", |_| "sparse+"), location.url))
}

/// Only the registry knows where its crates are, and cargo has noted that if it ever asked.
fn download_locations(survey: &mut Survey, folder: &Path, index: &Location) -> Vec<Location> {
    let caches = std::fs::read_dir(folder.join("registry/index")).into_iter().flatten().flatten();
    let is_its = |name: &str| name.rsplit_once('-').is_some_and(|(host, _)| host == index.host());
    let caches = caches.filter(|cache| cache.file_name().to_str().is_some_and(is_its));
    let downloads = |cache: std::fs::DirEntry| {
        let text = survey.read(&cache.path().join("config.json")).ok()??;
        let config: serde_json::Value = serde_json::from_str(&text).ok()?;
        let location = Location::parse(config["dl"].as_str()?).ok()??;
        (location.url.domain().is_some() || location.host() == index.host()).then_some(location)
    };
    caches.filter_map(downloads).collect()
}

fn field_by_name(config: &Table, table: &str, key: &str) -> BTreeMap<String, String> {
    let named = config.get(table).and_then(Value::as_table).into_iter().flatten();
    named.filter_map(|(name, it)| Some((name.clone(), it.get(key)?.as_str()?.to_owned()))).collect()
}

const PUBLIC_INDEX: &str = "sparse+https://index.crates.io/";
const PUBLIC_GIT_INDEX: &str = "https://github.com/rust-lang/crates.io-index";
/// No variable can replace a source. Cargo reads this from any folder, under a project's own.
const FILE_INSIDE: &str = "/.cargo/config.toml";
