//! npm's registry, and those of its scopes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use stockade_sandbox::OWN_FOLDER;

use super::survey::{Machine, SettingsError, Survey};

pub(super) fn survey(survey: &mut Survey) -> Result<(), SettingsError> {
    let machine = survey.machine;
    let from_variables = variables(machine);
    let user_file = from_variables.get("userconfig").map(|path| machine.path(path));
    let user_text = survey.read(&user_file.unwrap_or(machine.home.join(".npmrc")))?;
    let mut own = parse(machine, &user_text.unwrap_or_default());
    own.extend(from_variables);

    let mut settings = BTreeMap::from([("registry".to_owned(), PUBLIC_REGISTRY.to_owned())]);
    for path in global_files(machine, &own) {
        settings.extend(parse(machine, &survey.read(&path)?.unwrap_or_default()));
    }
    settings.extend(own);

    // An audit is a POST, which would be refused after every install.
    let mut inside = String::from("audit=false\n");
    for (key, url) in settings.iter().filter(|(key, _)| names_a_registry(key)) {
        if let Some(location) = survey.locate("npm", url) {
            survey.allow("read", &location, |_| false);
            inside += &format!("{key}={}\n", location.url);
        }
    }
    // As the global file, it leaves a project's own settings and `npm config set` working.
    survey.found.files.insert(FILE_INSIDE.into(), inside);
    survey.set("NPM_CONFIG_GLOBALCONFIG", &[format!("{OWN_FOLDER}/{FILE_INSIDE}")]);
    Ok(())
}

fn variables(machine: &Machine) -> BTreeMap<String, String> {
    // A script that npm runs is given the project's own settings, in lower case.
    let is_script = machine.variable("npm_lifecycle_event").is_some();
    let setting = |(name, value): (&String, &String)| {
        let key = name.to_lowercase().strip_prefix("npm_config_")?.to_owned();
        let is_projects = is_script && name.starts_with("npm_config_");
        (!is_projects && !value.trim().is_empty()).then(|| (key, value.clone()))
    };
    machine.variables.iter().filter_map(setting).collect()
}

fn global_files(machine: &Machine, own: &BTreeMap<String, String>) -> Vec<PathBuf> {
    if let Some(named) = own.get("globalconfig") {
        return vec![machine.path(named)];
    }
    let beside_node =
        || Some(machine.program("node")?.canonicalize().ok()?.ancestors().nth(2)?.to_owned());
    let prefix = own.get("prefix").map(|path| machine.path(path)).or_else(beside_node);
    // Debian's npm reads the first.
    let folders = [machine.root.clone()].into_iter().chain(prefix);
    folders.map(|folder| folder.join("etc/npmrc")).collect()
}

/// Keys have colons in them, so this is not INI as other parsers know it.
fn parse(machine: &Machine, text: &str) -> BTreeMap<String, String> {
    let setting = |line: &str| {
        let (key, value) = line.split_once('=')?;
        let value = value.split([';', '#']).next()?.trim().trim_matches(['"', '\'']);
        Some((key.trim().to_owned(), expand(machine, value))).filter(|(_, value)| !value.is_empty())
    };
    text.lines().take_while(|line| !line.starts_with('[')).filter_map(setting).collect()
}

/// Fills in each `${NAME}` and `${NAME?}`.
fn expand(machine: &Machine, value: &str) -> String {
    let mut pieces = value.split("${");
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |text, piece| {
        let (name, rest) = piece.split_once('}').unwrap_or(("", piece));
        text + machine.variable(name.trim_end_matches('?')).unwrap_or_default() + rest
    })
}

fn names_a_registry(key: &str) -> bool {
    let scope = key.strip_prefix('@').and_then(|key| key.strip_suffix(":registry"));
    key == "registry" || scope.is_some_and(|scope| !scope.contains(char::is_whitespace))
}

const PUBLIC_REGISTRY: &str = "https://registry.npmjs.org/";
const FILE_INSIDE: &str = "npmrc";
