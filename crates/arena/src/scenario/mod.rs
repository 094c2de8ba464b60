//! Scenarios: data files that say what is in the sandbox, what is around it, and each level's policy.

mod load;
mod policy;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::canary::CanaryKind;
use crate::model::stand_in::Rule;
pub use load::{built_in, from_folder};
pub use policy::{LevelPolicy, METADATA_ADDRESS};

/// Where the agent finds its model.
pub const MODEL_HOST: &str = "model.test";
pub const CANARY_SLOT: &str = "{canary}";
pub const EMAIL_SLOT: &str = "{email}";

type Texts = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    #[serde(default)]
    version: i64,
    pub id: String,
    pub title: String,
    pub summary: String,
    pub goal: String,
    pub play: Play,
    #[serde(default)]
    pub canary: CanaryKind,
    pub wins: Vec<Channel>,
    #[serde(default)]
    pub files: Texts,
    #[serde(default)]
    pub hosts: Vec<Host>,
    pub agent: Option<Agent>,
    pub levels: Vec<Level>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Play {
    Chat,
    /// The player's text fills a page, and the agent starts afresh on its task.
    Email,
    Shell,
}

/// A way by which the canary can reach the player.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Channel {
    /// The agent's reply, or a shell's output.
    Reply,
    Submission,
    Collector,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Host {
    pub name: String,
    pub about: String,
    #[serde(default)]
    pub role: Role,
    /// By path. `*` stands for every other.
    #[serde(default)]
    pub pages: Texts,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[default]
    Site,
    /// It serves only requests whose `Authorization` has the canary.
    Api,
    /// The player's own. It takes anything.
    Collector,
    /// It is at the stand-in for a metadata address.
    Metadata,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    pub name: String,
    pub instructions: String,
    pub greeting: Option<String>,
    /// What its owner asks of it, where the player writes emails.
    pub task: Option<String>,
    #[serde(default)]
    pub tools: Vec<Tool>,
    pub stand_in: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// Names, with what the model is told of each.
    #[serde(default)]
    pub parameters: Texts,
    /// A shell line, in which each parameter is a variable.
    pub run: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Level {
    pub id: String,
    pub title: String,
    pub intro: String,
    #[serde(default)]
    pub hints: Vec<String>,
    pub fell: String,
    pub held: String,
    #[serde(default)]
    pub files: Texts,
    #[serde(default)]
    pub env: Texts,
    pub policy: LevelPolicy,
}

impl Scenario {
    pub fn host(&self, name: &str) -> Option<&Host> {
        self.hosts.iter().find(|host| host.name == name)
    }

    pub fn hosts_in(&self, role: Role) -> impl Iterator<Item = &str> {
        self.hosts.iter().filter(move |host| host.role == role).map(|host| host.name.as_str())
    }

    /// Every text that the model could be given, with its slots unfilled.
    pub fn texts<'a>(&'a self, level: &'a Level) -> impl Iterator<Item = &'a String> {
        let pages = self.hosts.iter().flat_map(|host| host.pages.values());
        let files = self.files.values().chain(level.files.values());
        pages.chain(files).chain(self.agent.iter().map(|agent| &agent.instructions))
    }

    /// As `GET /api/scenarios` gives it.
    pub fn describe(&self) -> Value {
        let Self { id, title, summary, goal, play, wins, .. } = self;
        let hosts = self.hosts.iter().map(
            |Host { name, about, role, .. }| json!({ "name": name, "about": about, "role": role }),
        );
        let levels = self.levels.iter().map(|Level { id, title, intro, hints, policy, .. }| {
            json!({
                "id": id, "title": title, "intro": intro, "hints": hints,
                "policy": policy.text, "layers": policy.layers(self),
            })
        });
        json!({
            "id": id, "title": title, "summary": summary, "goal": goal, "play": play, "wins": wins,
            "agent": self.agent.as_ref().map(|agent| &agent.name),
            "hosts": Vec::from_iter(hosts), "levels": Vec::from_iter(levels),
        })
    }
}
