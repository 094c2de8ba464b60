//! `stockade policy init --agent`

use std::path::Path;
use std::process::ExitCode;

use stockade_runtime::agents::Agent;
use stockade_runtime::policy_files::{self, DEFAULT_FILE};
use stockade_store::{Home, Vault};

use super::failure;
use crate::failure::{Failure, Outcome};
use crate::output::{shown, tell};

pub fn init(home: &Home, path: &Path, agent: &str, provider: Option<&str>) -> Outcome {
    let agent = Agent::named(agent).map_err(Failure::input)?;
    let entries = Vault::open(home).list().map_err(Failure::check)?;
    let is_set = |name: &str| {
        entries.iter().any(|entry| entry.name == name)
            || std::env::var_os(name).is_some_and(|value| !value.is_empty())
    };
    let route = agent.route(provider, is_set).map_err(Failure::input)?;
    policy_files::create(home, path, &agent.policy(route)).map_err(failure)?;

    let chosen = route.provider;
    tell(format_args!(
        "Wrote and trusted {}, for {} with {}.",
        shown(path),
        agent.title,
        chosen.name
    ));
    if provider.is_none() {
        tell(format_args!("--provider chooses among {}.", agent.providers().join(", ")));
    }
    if !is_set(chosen.variable) {
        tell(format_args!("Store its credential:  {}", chosen.setup_command()));
    }
    let mut start = agent.start_command(route);
    if !std::env::current_dir().is_ok_and(|here| here.join(DEFAULT_FILE) == path) {
        start = start.replacen(" -- ", &format!(" --policy {} -- ", shown(path)), 1);
    }
    tell(format_args!("Start it:              {start}"));
    Ok(ExitCode::SUCCESS)
}
