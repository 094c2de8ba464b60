//! Reads an engagement file, as the engagement's own policy or as one agent's.

use std::path::Path;
use std::slice;

use super::keys::{AGENT, ENGAGEMENT_FILE, MAX_AGENTS};
use crate::document::{Field, Node};
use crate::draft::Draft;
use crate::error::{PolicyError, nearest};
use crate::keys::POLICY;
use crate::reader::{Key, Shape, check_version, read_key, read_table};

/// The policy's tables that an agent may add to.
const OWN_TABLES: [&str; 3] = ["sandbox", "secrets", "audit"];
/// An agent's key, and the key of `[scope]` that it sets.
const OWN_LIMITS: [(&str, &str); 2] = [("allow", "only"), ("rate", "agent_rate")];

impl Draft {
    /// With `agent`, the draft also has what the agent at that position sets for itself.
    pub fn from_engagement(
        text: &str,
        file: &Path,
        is_json: bool,
        agent: Option<usize>,
    ) -> Result<Self, PolicyError> {
        let root = if is_json { Node::from_json(text, file) } else { Node::from_toml(text, file) }?;
        let fields = root.fields("an engagement")?;
        check_version(fields)?;
        let mut draft = Self::default();
        draft.engagement.place = root.place.clone();
        draft.engagement.file_stem = file.file_stem().map(|stem| stem.to_string_lossy().into());
        for field in fields.iter().filter(|field| field.name != "agents") {
            let is_policys = POLICY.iter().any(|key| key.name == field.name)
                || nearest(&field.name, ENGAGEMENT_FILE.iter().map(|key| key.name)).is_none();
            let keys = if is_policys { POLICY } else { ENGAGEMENT_FILE };
            read_table(&mut draft, "", keys, slice::from_ref(field))?;
            refuse_in(field)?;
        }
        let tables = fields.iter().filter(|field| field.name == "agents");
        for (position, table) in tables.flat_map(|field| field.node.items()).enumerate() {
            if position == MAX_AGENTS {
                return Err(table.place.error(format!(
                    "an engagement has at most {MAX_AGENTS} agents; to repeat one, use `runs`"
                )));
            }
            draft.read_agent(table, agent == Some(position))?;
        }
        Ok(draft)
    }

    fn read_agent(&mut self, table: &Node, is_chosen: bool) -> Result<(), PolicyError> {
        if let Shape::Tables(begin, _) = key(ENGAGEMENT_FILE, "agents").shape {
            begin(self, &table.place);
        }
        for field in table.fields("agents")? {
            if OWN_TABLES.contains(&&*field.name) {
                refuse_in(field)?;
                if is_chosen {
                    read_table(self, "", POLICY, slice::from_ref(field))?;
                }
                continue;
            }
            read_table(self, "agents", AGENT, slice::from_ref(field))?;
            if field.name == "allow" && field.node.items().is_empty() {
                return Err(field.place.error(
                    "`allow` is empty; list a part of the scope, or remove the key for all of it",
                ));
            }
            let limit = OWN_LIMITS.iter().find(|(own, _)| is_chosen && *own == field.name);
            if let (Some((own, name)), Shape::Table(_, scope)) =
                (limit, &key(POLICY, "scope").shape)
            {
                let Key { about, shape, .. } = *key(scope, name);
                read_key(self, &Key { name: own, about, shape }, &field.node)?;
            }
        }
        Ok(())
    }
}

fn key(keys: &'static [Key], name: &str) -> &'static Key {
    keys.iter().find(|key| key.name == name).expect("the name is one of this file's constants")
}

/// Refuses the keys of a policy that a team cannot have.
fn refuse_in(table: &Field) -> Result<(), PolicyError> {
    for Field { name, place, .. } in table.node.fields(&table.name).unwrap_or_default() {
        let problem = match (&*table.name, &**name) {
            ("sandbox", "name") => "a sandbox is named after its engagement and its agent",
            ("sandbox", "publish") => "a published port would let other agents reach this one",
            ("scope", "only") => "each agent's part of the scope is `allow` under [[agents]]",
            _ => continue,
        };
        return Err(place.error(format!("{problem}; remove `{name}`")));
    }
    Ok(())
}
