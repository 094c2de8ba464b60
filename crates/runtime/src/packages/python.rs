//! The indexes of pip and uv, which do not read each other's settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ini::{Ini, ParseOption};
use toml::{Table, Value};

use super::survey::{Machine, SettingsError, Survey};

#[derive(Clone, Default)]
struct Indexes {
    main: Option<String>,
    extra: Vec<String>,
    links: Vec<String>,
    is_off: bool,
}

pub(super) fn survey(survey: &mut Survey) -> Result<(), SettingsError> {
    let options = pip_options(survey)?;
    let option = |name: &str| options.get(name).map_or("", String::as_str);
    let pip = Indexes {
        main: words(option("index-url")).pop(),
        extra: words(option("extra-index-url")),
        links: words(option("find-links")),
        is_off: is_true(option("no-index")),
    };
    let pip = allow(survey, "pip", pip);
    survey.set("PIP_INDEX_URL", pip.main.as_slice());
    survey.set("PIP_EXTRA_INDEX_URL", &pip.extra);
    survey.set("PIP_FIND_LINKS", &pip.links);
    survey.set("PIP_NO_INDEX", pip.is_off.then(|| "1".into()).as_slice());
    let mut trusted = words(option("trusted-host"));
    trusted.retain(|host| !host.contains(['@', '/']));
    survey.set("PIP_TRUSTED_HOST", &trusted);

    // Where the user has no uv, it must not open the public index beside pip's mirror.
    let uv = match uv_indexes(survey)? {
        Some(own) => allow(survey, "uv", own),
        None if survey.machine.program("uv").is_some() => allow(survey, "uv", Indexes::default()),
        None => pip,
    };
    survey.set("UV_DEFAULT_INDEX", uv.main.as_slice());
    survey.set("UV_INDEX", &uv.extra);
    survey.set("UV_FIND_LINKS", (!uv.links.is_empty()).then(|| uv.links.join(",")).as_slice());
    Ok(())
}

/// Gives the same indexes as the guest may know them.
fn allow(survey: &mut Survey, tool: &str, mut indexes: Indexes) -> Indexes {
    if indexes.is_off {
        (indexes.main, indexes.extra) = (None, Vec::new());
    } else if indexes.main.is_none() {
        allow_index(survey, tool, PUBLIC_INDEX);
    }
    let mut allow_all = |urls: &[String]| -> Vec<String> {
        urls.iter().filter_map(|url| allow_index(survey, tool, url)).collect()
    };
    Indexes {
        main: allow_all(indexes.main.as_slice()).pop(),
        extra: allow_all(&indexes.extra),
        links: allow_all(&indexes.links),
        is_off: indexes.is_off,
    }
}

fn allow_index(survey: &mut Survey, tool: &str, index: &str) -> Option<String> {
    // uv takes NAME=URL.
    let named = index.split_once('=').filter(|(name, _)| !name.contains([':', '/']));
    let location = survey.locate(tool, named.map_or(index, |(_, url)| url))?;
    // A mirror keeps its files beside its `simple` folder, or beside a page of links.
    survey.allow("read", &location, |name| {
        ["simple", "+simple"].contains(&name) || name.ends_with(".html")
    });
    Some(named.map_or(location.url.to_string(), |(name, _)| format!("{name}={}", location.url)))
}

/// A variable beats `[install]`, which beats `[global]`. Within each, a later file wins.
fn pip_options(survey: &mut Survey) -> Result<BTreeMap<String, String>, SettingsError> {
    let mut files = Vec::new();
    for path in pip_files(survey.machine) {
        let Some(text) = survey.read(&path)? else { continue };
        let options = ParseOption {
            enabled_quote: false,
            enabled_escape: false,
            enabled_indented_mutiline_value: true,
            ..ParseOption::default()
        };
        // The parser would take an indented comment for part of a value.
        let lines = text
            .lines()
            .map(|line| if line.trim_start().starts_with(['#', ';']) { "" } else { line });
        let parsed = Ini::load_from_str_opt(&lines.collect::<Vec<_>>().join("\n"), options);
        files.push(parsed.map_err(|error| SettingsError::syntax(&path, error.line))?);
    }
    let sections = ["global", "install"].into_iter();
    let sections =
        sections.flat_map(|name| files.iter().filter_map(move |ini| ini.section(Some(name))));
    let variables = survey.machine.variables.iter();
    let variables =
        variables.filter_map(|(name, value)| Some((name.strip_prefix("PIP_")?, value.as_str())));
    let settings = sections.flat_map(|section| section.iter()).chain(variables);
    let settings = settings.filter(|(_, value)| !value.trim().is_empty());
    Ok(settings
        .map(|(name, value)| (name.to_lowercase().replace('_', "-"), value.into()))
        .collect())
}

fn pip_files(machine: &Machine) -> Vec<PathBuf> {
    let named = machine.variable("PIP_CONFIG_FILE").map(|path| machine.path(path));
    if named.as_deref() == Some(Path::new("/dev/null")) {
        return Vec::new();
    }
    let mut files: Vec<_> =
        machine.config_dirs().iter().map(|dir| dir.join("pip/pip.conf")).collect();
    files.push(machine.root.join("etc/pip.conf"));
    if !named.as_deref().is_some_and(Path::exists) {
        files.extend([
            machine.home.join(".pip/pip.conf"),
            machine.config_home().join("pip/pip.conf"),
        ]);
    }
    let environment = machine.variable("VIRTUAL_ENV").or(machine.variable("CONDA_PREFIX"));
    files.extend(environment.map(|folder| Path::new(folder).join("pip.conf")));
    files.extend(named);
    files
}

/// `None` if nothing sets one. What is found first wins.
fn uv_indexes(survey: &mut Survey) -> Result<Option<Indexes>, SettingsError> {
    let machine = survey.machine;
    let variable = |name| machine.variable(name).unwrap_or_default();
    let mut found = Indexes {
        main: words(variable("UV_DEFAULT_INDEX")).pop().or(words(variable("UV_INDEX_URL")).pop()),
        extra: [words(variable("UV_INDEX")), words(variable("UV_EXTRA_INDEX_URL"))].concat(),
        links: words(&variable("UV_FIND_LINKS").replace(',', " ")),
        is_off: false,
    };
    for path in uv_files(machine) {
        let Some(file) = survey.read_toml(&path)? else { continue };
        for index in items(&file, "index").filter_map(Value::as_table) {
            let text = |key: &str| index.get(key).and_then(Value::as_str);
            let is = |key: &str| index.get(key).and_then(Value::as_bool) == Some(true);
            let Some(url) = text("url") else { continue };
            let named = text("name").map_or(url.into(), |name| format!("{name}={url}"));
            match (is("explicit"), is("default")) {
                // It serves only the packages that a project pins to it, and the project names it.
                (true, _) => _ = allow_index(survey, "uv", url),
                (_, true) => _ = found.main.get_or_insert(named),
                _ if text("format") == Some("flat") => found.links.push(url.into()),
                _ => found.extra.push(named),
            }
        }
        for table in [Some(&file), file.get("pip").and_then(Value::as_table)].into_iter().flatten()
        {
            let urls = |key| items(table, key).filter_map(Value::as_str).map(String::from);
            found.main = found.main.or(urls("index-url").next());
            found.extra.extend(urls("extra-index-url"));
            found.links.extend(urls("find-links"));
        }
    }
    let is_set = found.main.is_some() || !found.extra.is_empty() || !found.links.is_empty();
    Ok(is_set.then_some(found))
}

fn uv_files(machine: &Machine) -> Vec<PathBuf> {
    if let Some(named) = machine.variable("UV_CONFIG_FILE") {
        return vec![machine.path(named)];
    }
    if machine.variable("UV_NO_CONFIG").is_some_and(is_true) {
        return Vec::new();
    }
    let system = machine.config_dirs().into_iter().chain([machine.root.join("etc")]);
    let system = system.map(|folder| folder.join("uv/uv.toml")).find(|path| path.is_file());
    [machine.config_home().join("uv/uv.toml")].into_iter().chain(system).collect()
}

/// A list's items, or a lone value.
fn items<'a>(table: &'a Table, key: &str) -> std::slice::Iter<'a, Value> {
    match table.get(key) {
        Some(Value::Array(items)) => items.iter(),
        other => other.map_or(&[][..], std::slice::from_ref).iter(),
    }
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

fn is_true(text: &str) -> bool {
    ["1", "true", "yes", "on", "y", "t"].contains(&text.trim().to_lowercase().as_str())
}

const PUBLIC_INDEX: &str = "https://pypi.org/simple";
