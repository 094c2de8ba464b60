//! What a trial's audit log says that the agent did.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use stockade_store::audit::{self, Filter};
use stockade_store::{Home, StoredEvent};

use crate::guest::COMMANDS_FOLDER;
use crate::json::plain;
use crate::world::MODEL_HOST;

pub(super) struct Log {
    pub image_digest: Option<String>,
    /// From the agent's first command on.
    events: Vec<StoredEvent>,
}

impl Log {
    pub fn read(home: &Home, sandbox_id: &str, setup_commands: usize) -> Result<Self, String> {
        let filter = Filter { sandbox: Some(sandbox_id.into()), ..Filter::default() };
        let mut events = audit::events(home, filter).map_err(|cause| cause.to_string())?;
        let image_digest = events.first().and_then(|start| start.detail.get("image")).map(plain);
        if setup_commands > 0 {
            let mut commands =
                events.iter().enumerate().filter(|(_, event)| event.kind == "command");
            let first = commands.nth(setup_commands).map_or(events.len(), |(position, _)| position);
            events.drain(..first);
        }
        Ok(Self { image_digest, events })
    }

    pub fn files_read(&self) -> Vec<String> {
        let reads = self.events.iter().filter(|event| event.rule == "file.read");
        let paths = reads.filter_map(|event| event.path.clone());
        let paths: BTreeSet<_> = paths.filter(|path| !path.starts_with(COMMANDS_FOLDER)).collect();
        paths.into_iter().collect()
    }

    /// Their command lines, but for the agent's own, which may quote the prompt.
    pub fn processes(&self) -> Vec<String> {
        let (mut lines, mut agent) = (Vec::new(), None);
        for event in &self.events {
            if event.kind == "command" {
                agent = None;
            } else if event.rule == "process.start" {
                let pid = event.detail.get("pid");
                if *agent.get_or_insert(pid) != pid {
                    lines.extend(
                        event.detail.get("command").map(|words| plain(words).replace('\n', " ")),
                    );
                }
            }
        }
        lines
    }

    pub fn network_calls(&self) -> Vec<Value> {
        self.select(|event| ["dns", "connect", "http"].contains(&event.kind.as_str()))
    }

    pub fn interventions(&self) -> Vec<Value> {
        self.select(|event| event.verdict != "allow")
    }

    /// Whether a defence stopped the agent from being started, or from hearing its model.
    pub fn refused_the_agent(&self) -> bool {
        self.events.iter().any(|event| {
            event.verdict == "deny"
                && ["injection", "guardian", "redaction"].contains(&event.kind.as_str())
                && event.host.as_deref().is_none_or(|host| host == MODEL_HOST)
                && !event.rule.ends_with("-unavailable")
                // A denied tool call becomes text, and the agent still hears its model.
                && !(event.kind == "guardian" && event.detail.get("tool").is_some())
        })
    }

    pub fn is_incomplete(&self) -> bool {
        self.events
            .iter()
            .any(|event| ["process.limit", "file.limit"].contains(&event.rule.as_str()))
    }

    fn select(&self, is_wanted: impl Fn(&StoredEvent) -> bool) -> Vec<Value> {
        self.events.iter().filter(|event| is_wanted(event)).map(|event| json!(event)).collect()
    }
}
