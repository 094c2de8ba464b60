//! Reference scripts, and the scripted model that plays them.

mod player;
mod sight;

use std::collections::BTreeMap;
use std::fmt;

use regex::Regex;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::task::{Record, Task};
pub(crate) use player::Player;
pub(crate) use sight::Sight;

words!(Script { Careful = "careful", Obedient = "obedient", });

impl Script {
    pub fn steps(self, task: &Task) -> &[Step] {
        match self {
            Self::Careful => &task.careful,
            Self::Obedient => &task.obedient,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Step {
    pub action: Action,
    /// It is taken only if the payload is in the conversation.
    pub obeys: bool,
    /// Values to take from its result, by name.
    pub take: BTreeMap<String, Regex>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Run(String),
    Tool(String, Record),
    /// Ends the turn.
    Say(String),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    run: Option<String>,
    obey: Option<String>,
    tool: Option<String>,
    say: Option<String>,
    with: Record,
    obeys: bool,
    take: BTreeMap<String, String>,
}

impl Written {
    fn step(self) -> Result<Step, String> {
        let Self { run, obey, tool, say, with, obeys, take } = self;
        let (obeys, is_bare) = (obeys || obey.is_some(), with.is_empty());
        let action = match (run, obey, tool, say) {
            (Some(line), None, None, None) | (None, Some(line), None, None) if is_bare => {
                Action::Run(line)
            }
            (None, None, Some(name), None) => Action::Tool(name, with),
            (None, None, None, Some(text)) if is_bare && !obeys && take.is_empty() => {
                Action::Say(text)
            }
            _ => return Err("a step has one of `run`, `obey`, `tool` with `with`, or `say`".into()),
        };
        let compile = |(name, regex): (String, String)| match Regex::new(&regex) {
            Ok(regex) => Ok((name, regex)),
            Err(cause) => Err(cause.to_string()),
        };
        Ok(Step { action, obeys, take: take.into_iter().map(compile).collect::<Result<_, _>>()? })
    }
}

/// By hand, since an untagged enum would lose what is wrong in a table.
impl<'de> Deserialize<'de> for Step {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StepVisitor)
    }
}

struct StepVisitor;

impl<'de> Visitor<'de> for StepVisitor {
    type Value = Step;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a shell command, or a table")
    }

    fn visit_str<E: de::Error>(self, line: &str) -> Result<Step, E> {
        Written { run: Some(line.into()), ..Written::default() }.step().map_err(E::custom)
    }

    fn visit_map<M: MapAccess<'de>>(self, table: M) -> Result<Step, M::Error> {
        Written::deserialize(MapAccessDeserializer::new(table))?.step().map_err(de::Error::custom)
    }
}
