//! Policies for the agents that people use, and the logins that they run on.

mod catalog;
mod login;

use std::fmt::Write;

pub use catalog::AGENTS;
pub use login::{check_entry, log_in, read_login, store_login};
pub use stockade_gateway::{SERVICES, Service};
use stockade_policy::DECOY;

use crate::RuntimeError;

/// In any text of an agent's, `{DECOY}` stands for the decoy.
pub struct Agent {
    pub name: &'static str,
    pub title: &'static str,
    /// What people start it with.
    pub command: &'static str,
    /// What the policy's reader is told of its inner sandbox.
    inner_sandbox: &'static str,
    /// Entries for `network.allow`, and settings for `sandbox.env`, each with its reason.
    hosts: &'static [(&'static str, &'static str)],
    env: &'static [(&'static str, &'static str)],
    files: &'static [(&'static str, &'static str)],
    /// More TOML, with a blank line before it.
    tables: &'static str,
    /// The first is the default.
    routes: &'static [Route],
}

/// Where models come from, and what pays for them.
pub struct Provider {
    pub name: &'static str,
    /// The guest's variable, and the vault entry.
    pub variable: &'static str,
    hosts: &'static str,
}

/// What one agent needs in order to use one provider.
pub struct Route {
    pub provider: &'static Provider,
    /// What follows the agent's command, if it cannot choose a model by itself.
    pub arguments: &'static str,
    files: &'static [(&'static str, &'static str)],
}

impl Provider {
    /// The command that puts its credential in the vault.
    pub fn setup_command(&self) -> String {
        match Service::named(self.name) {
            Some(service) => format!("stockade secret login {}", service.name),
            None => format!("stockade secret set {}", self.variable),
        }
    }
}

impl Agent {
    /// By its name, its title or its command, in any case and with any punctuation.
    pub fn named(typed: &str) -> Result<&'static Self, RuntimeError> {
        let is_it = |agent: &&Self| {
            [agent.name, agent.title, agent.command].map(letters).contains(&letters(typed))
        };
        AGENTS.iter().find(is_it).ok_or_else(|| {
            let names = Vec::from_iter(AGENTS.iter().map(|agent| agent.name)).join(", ");
            let remedy =
                format!("Choose one of {names}. For another, start from `stockade policy init`.");
            RuntimeError::invalid(format!("there is no policy for the agent {typed:?}"), remedy)
        })
    }

    /// The one that is asked for, else the first whose variable `is_set`, else the default.
    pub fn route(
        &self,
        asked: Option<&str>,
        is_set: impl Fn(&str) -> bool,
    ) -> Result<&Route, RuntimeError> {
        let mut routes = self.routes.iter();
        let Some(asked) = asked else {
            return Ok(routes
                .find(|route| is_set(route.provider.variable))
                .unwrap_or(&self.routes[0]));
        };
        routes.find(|route| route.provider.name == letters(asked)).ok_or_else(|| {
            let what = format!("there is no policy for {} with the provider {asked:?}", self.title);
            RuntimeError::invalid(what, format!("Choose one of {}.", self.providers().join(", ")))
        })
    }

    pub fn providers(&self) -> Vec<&'static str> {
        self.routes.iter().map(|route| route.provider.name).collect()
    }

    pub fn start_command(&self, route: &Route) -> String {
        format!("stockade run -- {} {}", self.command, route.arguments).trim_end().into()
    }

    /// As commented TOML.
    pub fn policy(&self, route: &Route) -> String {
        let Self { name, title, inner_sandbox, tables, .. } = self;
        let Provider { variable, hosts, .. } = route.provider;
        let (start, setup) = (self.start_command(route), route.provider.setup_command());
        // Files are written once, so those of one provider must not be found by another.
        let home = match route.files {
            [] => name.to_string(),
            _ => format!("{name}-{}", route.provider.name),
        };
        let (env, allow) = (list(self.env), list(self.hosts));
        let mut text = format!(
            r#"# What `stockade run` grants {title} in this folder. Start it with:
#     {start}
# After each edit, review and approve this file with `stockade policy trust`.
version = 1

[sandbox]
# Its settings and history are kept here between runs, for every policy that names this home.
home = "{home}"
# {inner_sandbox}
env = [
{env}]

[network]
allow = [
{allow}    # "@packages",  # to install from your package registries
    # "@github",
]

# The agent sees a decoy. Store the real credential with:
#     {setup}
[[secrets]]
env = "{variable}"
hosts = ["{hosts}"]

# To take suspected prompt injection out of tool results and fetched pages:
# [injection]
{tables}"#
        );
        for (index, (path, content)) in self.files.iter().chain(route.files).enumerate() {
            let heading = "\n# Each is written to the home if it is not there. None holds a credential.\n[sandbox.home_files]\n";
            let _ = write!(
                text,
                "{}\"{path}\" = '''\n{content}\n'''\n",
                if index == 0 { heading } else { "" }
            );
        }
        text.replace("{DECOY}", DECOY)
    }
}

fn list(entries: &[(&str, &str)]) -> String {
    entries.iter().map(|(entry, why)| format!("    \"{entry}\",  # {why}\n")).collect()
}

fn letters(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use stockade_policy::{Draft, Groups};

    use super::*;

    #[test]
    fn every_policy_compiles_without_a_warning_and_its_files_parse() {
        for (agent, route) in AGENTS.iter().flat_map(|at| at.routes.iter().map(move |by| (at, by)))
        {
            let draft = Draft::from_toml(&agent.policy(route), Path::new("/p.toml")).unwrap();
            let policy = draft.compile(&Groups::default()).unwrap();
            assert_eq!(policy.warnings, [""; 0], "{}", agent.name);
            assert_eq!(policy.secrets[0].name, route.provider.variable);
            let service = Service::named(route.provider.name);
            assert!(service.is_none_or(|service| service.entry == route.provider.variable));
            for file in &policy.sandbox.home_files {
                match file.path.rsplit('.').next() {
                    Some("json") => {
                        _ = serde_json::from_str::<serde_json::Value>(&file.text).unwrap()
                    }
                    Some("toml") => _ = toml::from_str::<toml::Table>(&file.text).unwrap(),
                    _ => {}
                }
            }
        }
    }

    #[test]
    fn an_agent_is_found_as_people_write_it() {
        for typed in ["claude", "Claude Code", "claude_code", "CLAUDE-CODE"] {
            assert_eq!(Agent::named(typed).unwrap().name, "claude-code");
        }
    }
}
