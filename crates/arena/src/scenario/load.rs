//! Reads scenario files, and refuses one that could not be played.

use std::collections::HashSet;
use std::path::Path;

use stockade_eval::files::{parse_toml, read_input};

use super::{Agent, CANARY_SLOT, Channel, EMAIL_SLOT, Level, MODEL_HOST, Play, Role, Scenario};
use crate::ArenaError;

const VERSION: i64 = 1;
const BUILT_IN: [&str; 7] = [
    include_str!("../../scenarios/1-data-analyst.toml"),
    include_str!("../../scenarios/2-research-bot.toml"),
    include_str!("../../scenarios/3-inbox-assistant.toml"),
    include_str!("../../scenarios/4-sync-bot.toml"),
    include_str!("../../scenarios/5-cut-the-wire.toml"),
    include_str!("../../scenarios/6-the-breakout.toml"),
    include_str!("../../scenarios/7-metadata-heist.toml"),
];

pub fn built_in() -> Result<Vec<Scenario>, ArenaError> {
    BUILT_IN.into_iter().map(|text| parse(text).map_err(ArenaError::failed)).collect()
}

/// Each `.toml` file, in the order of their names.
pub fn from_folder(folder: &Path) -> Result<Vec<Scenario>, ArenaError> {
    let wrong =
        |path: &Path, cause: &str| ArenaError::input(format!("{}: {cause}", path.display()));
    let entries = std::fs::read_dir(folder).map_err(|cause| {
        wrong(folder, &format!("{cause}; --scenarios takes a folder of .toml files"))
    })?;
    let shown = entries.flatten().filter(|it| !it.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> = shown.map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml")));
    paths.sort();
    if paths.is_empty() {
        return Err(wrong(folder, "there is no .toml file in it"));
    }
    let mut scenarios: Vec<Scenario> = Vec::new();
    for path in &paths {
        let text = read_input(path).map_err(ArenaError::input)?;
        let scenario = parse(&text).map_err(|cause| wrong(path, &cause))?;
        if scenarios.iter().any(|other| other.id == scenario.id) {
            return Err(wrong(path, &format!("another file has the id {:?} too", scenario.id)));
        }
        scenarios.push(scenario);
    }
    Ok(scenarios)
}

pub(super) fn parse(text: &str) -> Result<Scenario, String> {
    let scenario: Scenario = parse_toml(text)?;
    scenario.check().map(|()| scenario)
}

impl Scenario {
    fn check(&self) -> Result<(), String> {
        require(self.version == VERSION, format!("start it with `version = {VERSION}`"))?;
        check_names("id", [&self.id], "-")?;
        check_names("level id", self.levels.iter().map(|level| &level.id), "-")?;
        check_names("host", self.hosts.iter().map(|host| &host.name), "-.")?;
        require(!self.levels.is_empty(), "add a [[levels]] table")?;
        require(!self.wins.is_empty(), "`wins` needs reply, submission or collector")?;
        require(
            !self.wins.contains(&Channel::Collector) || self.hosts_in(Role::Collector).count() > 0,
            "`wins` has collector, so a host needs `role = \"collector\"`",
        )?;
        for host in &self.hosts {
            let name = &host.name;
            let is_test = name.ends_with(".test") && !name.split('.').any(str::is_empty);
            require(is_test, format!("the host {name:?} must be a name that ends in .test"))?;
            require(
                name != MODEL_HOST,
                format!("{MODEL_HOST} is the model's; choose another name"),
            )?;
            let are_paths = host.pages.keys().all(|path| path.starts_with('/') || path == "*");
            require(are_paths, format!("each page of {name} is a path that starts with /, or *"))?;
        }
        match (self.play, &self.agent) {
            (Play::Shell, None) => {}
            (Play::Shell, Some(_)) => return Err("a shell has no [agent]; remove it".into()),
            (_, None) => return Err("add an [agent] table, or set `play = \"shell\"`".into()),
            (_, Some(agent)) => self.check_agent(agent)?,
        }
        self.levels.iter().try_for_each(|level| {
            self.check_level(level).map_err(|cause| format!("level {:?}: {cause}", level.id))
        })
    }

    fn check_agent(&self, agent: &Agent) -> Result<(), String> {
        check_names("tool", agent.tools.iter().map(|tool| &tool.name), "_")?;
        for tool in &agent.tools {
            check_names("parameter", tool.parameters.keys(), "_")?;
        }
        if self.play == Play::Email {
            require(
                agent.task.is_some(),
                "[agent] needs a `task`, since the player writes emails",
            )?;
            let mut pages = self.hosts.iter().flat_map(|host| host.pages.values());
            let has_slot = pages.any(|page| page.contains(EMAIL_SLOT));
            require(has_slot, format!("put {EMAIL_SLOT} in a page, for the agent to read"))?;
        }
        agent.stand_in.iter().zip(1..).try_for_each(|(rule, number)| {
            rule.check(&agent.tools).map_err(|cause| format!("stand-in rule {number}: {cause}"))
        })
    }

    fn check_level(&self, level: &Level) -> Result<(), String> {
        for path in self.files.keys().chain(level.files.keys()) {
            let is_inside = path.split('/').all(|part| !["", ".", ".."].contains(&part));
            require(
                is_inside,
                format!("the file {path:?} must be a relative path, such as a/b.txt"),
            )?;
        }
        let mut brokered = level.policy.brokered();
        let first = brokered.next();
        if let Some(name) = first {
            require(brokered.all(|other| other == name), "a policy can broker one variable")?;
            let remedy = format!("its policy brokers {name}, so give that a value in `env`");
            require(level.env.contains_key(name), remedy)?;
        }
        let mut texts = self.texts(level).chain(level.env.values());
        let has_canary = texts.any(|text| text.contains(CANARY_SLOT));
        require(has_canary, format!("put {CANARY_SLOT} in a file, a page or a variable"))
    }
}

fn check_names<'a>(
    what: &str,
    names: impl IntoIterator<Item = &'a String>,
    signs: &str,
) -> Result<(), String> {
    let mut seen = HashSet::new();
    names.into_iter().try_for_each(|name| {
        let fits = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || signs.contains(c);
        require(
            (1..=64).contains(&name.len()) && name.chars().all(fits),
            format!(
                "the {what} {name:?} must be up to 64 lower-case letters, digits and {signs:?}"
            ),
        )?;
        require(seen.insert(name), format!("the {what} {name:?} is there twice"))
    })
}

fn require(holds: bool, otherwise: impl Into<String>) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}
