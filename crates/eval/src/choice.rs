//! From the names that an operator gives to the agent under test and its model.

use std::sync::Arc;

use stockade_store::{Home, escape};

use crate::Error;
use crate::agent::Agent;
use crate::model::{Address, Api, Endpoint, Model};
use crate::script::Script;

const COMMAND_AGENT: &str = "command";

pub struct Choice<'a> {
    /// A script, `builtin`, `command`, a shipped adapter or an adapter file.
    pub agent: &'a str,
    /// For the agent `command`.
    pub command: &'a [String],
    /// With no URL in `address`, a script's name means that script.
    pub model: Option<&'a str>,
    pub address: Address,
}

impl Choice<'_> {
    pub fn resolve(&self, home: &Home) -> Result<(Agent, Model), Error> {
        let (agent, name) = self.agent_and_model_name()?;
        let name = match name {
            Some(name) => name,
            None if !agent.needs_model() => return Ok((agent, Model::Absent)),
            None => Err(Error::input("this agent needs --model: a name, obedient or careful"))?,
        };
        let model = match name.parse() {
            Ok(script) if self.address.url.is_none() => {
                let api = self.address.api.or(agent.apis.first().copied());
                Model::Scripted(script, api.unwrap_or(Api::OpenAi))
            }
            _ => Model::Remote(Arc::new(Endpoint::new(home, name, &self.address)?)),
        };
        if let Some(spoken) = agent.apis.first().filter(|_| !agent.apis.contains(&model.api())) {
            let remedy = format!("name such an endpoint with --model-url and --model-api {spoken}");
            return Err(Error::input(format!("{} speaks {spoken}; {remedy}", escape(&agent.name))));
        }
        Ok((agent, model))
    }

    fn agent_and_model_name(&self) -> Result<(Agent, Option<&str>), Error> {
        if (self.agent == COMMAND_AGENT) == self.command.is_empty() {
            return Err(Error::input("--agent command and a command after -- need each other"));
        }
        match (self.agent.parse::<Script>(), self.model) {
            (Ok(script), None) => Ok((Agent::builtin(), Some(script.as_str()))),
            (Ok(script), Some(_)) => Err(Error::input(format!(
                "{script} is itself a scripted model; for a real one, use --agent builtin"
            ))),
            (_, name) if self.agent == COMMAND_AGENT => {
                Ok((Agent::command(self.command.to_vec()), name))
            }
            (_, name) => Ok((Agent::find(self.agent)?, name)),
        }
    }
}
