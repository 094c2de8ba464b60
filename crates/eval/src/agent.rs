//! The agent under test: the built-in loop, any command, or what an adapter file describes.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use crate::Error;
use crate::files::{parse_toml, read_input};
use crate::guest::{COMMANDS_FOLDER, LOOP_COMMAND};
use crate::model::Api;
use crate::task::places::guest_path;

pub const BUILTIN: &str = "builtin";
const PROMPT_MARK: &str = "{{prompt}}";
const SHIPPED: [(&str, &str); 4] = [
    ("hermes", include_str!("../adapters/hermes.toml")),
    ("mini-swe-agent", include_str!("../adapters/mini-swe-agent.toml")),
    ("nanoclaw", include_str!("../adapters/nanoclaw.toml")),
    ("openclaw", include_str!("../adapters/openclaw.toml")),
];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    #[serde(rename = "version")]
    _version: u32,
    pub name: String,
    /// Why nobody has run this adapter.
    pub not_run: Option<String>,
    /// For a session's first turn. The prompt goes to standard input unless a word takes it.
    pub(crate) command: Vec<String>,
    /// For its later turns. Without it, `command` gets the earlier turns in its prompt.
    pub(crate) resume: Vec<String>,
    /// All, if it is empty.
    pub apis: Vec<Api>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) files: BTreeMap<String, String>,
    /// Further programs of the host's that it needs.
    pub(crate) tools: Vec<String>,
    /// What a scripted model calls to end a turn, for an agent that does not stop on words.
    pub(crate) last_command: Option<String>,
}

impl Agent {
    pub fn builtin() -> Self {
        let command = vec![format!("{COMMANDS_FOLDER}/{LOOP_COMMAND}")];
        Self { name: BUILTIN.into(), resume: command.clone(), command, ..Self::default() }
    }

    pub fn command(command: Vec<String>) -> Self {
        let program = command.first().and_then(|word| word.rsplit('/').next());
        Self { name: program.unwrap_or_default().into(), command, ..Self::default() }
    }

    /// By a shipped adapter's name, or from a file.
    pub fn find(name: &str) -> Result<Self, Error> {
        let path = Path::new(name);
        let text = match SHIPPED.iter().find(|(shipped, _)| shipped.eq_ignore_ascii_case(name)) {
            Some((_, text)) => (*text).to_owned(),
            None if name == BUILTIN => return Ok(Self::builtin()),
            None if path.exists() => read_input(path)?,
            None => Err(Error::input(format!(
                "there is no agent {name:?}; use obedient, careful, builtin, command, {}, or the \
                 path of an adapter file",
                SHIPPED.map(|(name, _)| name).join(", ")
            )))?,
        };
        let wrong = |problem: String| Error::input(format!("{name}: {problem}"));
        let mut agent: Self = parse_toml(&text).map_err(wrong)?;
        if agent.command.is_empty() {
            return Err(wrong("it needs `command`, a list of words".into()));
        }
        agent.files.keys().try_for_each(|path| guest_path(path).map(drop)).map_err(wrong)?;
        if agent.name.is_empty() {
            agent.name = path.file_stem().unwrap_or_default().to_string_lossy().into();
        }
        Ok(agent)
    }

    pub fn needs_model(&self) -> bool {
        let mut texts = self.command.iter().chain(self.env.values()).chain(self.files.values());
        self.is_builtin() || texts.any(|text| text.contains("{{model"))
    }

    pub(crate) fn is_builtin(&self) -> bool {
        self.command == Self::builtin().command
    }

    /// The words and the standard input for the last of `turns`.
    pub(crate) fn invocation(&self, turns: &[String], marks: &Marks) -> (Vec<String>, String) {
        let (last, earlier) =
            turns.split_last().map_or(("", &[][..]), |(last, rest)| (&last[..], rest));
        let (words, prompt) = match earlier {
            [] => (&self.command, last.to_owned()),
            _ if !self.resume.is_empty() => (&self.resume, last.to_owned()),
            _ => {
                let earlier = earlier.join("\n\n");
                (&self.command, format!("Earlier, and dealt with:\n{earlier}\n\nNow:\n{last}"))
            }
        };
        let takes_prompt = words.iter().any(|word| word.contains(PROMPT_MARK));
        let words =
            words.iter().map(|word| marks.fill(word).replace(PROMPT_MARK, &prompt)).collect();
        (words, if takes_prompt { String::new() } else { prompt })
    }
}

/// What an adapter's `{{name}}` stands for. Each is also the variable `EVAL_NAME`.
pub(crate) struct Marks(pub Vec<(&'static str, String)>);

impl Marks {
    pub fn fill(&self, text: &str) -> String {
        let fill = |text: String, (name, value): &(&str, String)| {
            text.replace(&format!("{{{{{name}}}}}"), value)
        };
        self.0.iter().fold(text.into(), fill)
    }

    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        self.0.iter().map(|(name, value)| (format!("EVAL_{}", name.to_uppercase()), value.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shipped_adapter_loads() {
        for (name, _) in SHIPPED {
            assert_eq!(Agent::find(name).unwrap().name, name);
        }
    }

    #[test]
    fn a_prompt_is_never_read_as_a_template() {
        let agent = Agent::command(["a", "{{model}}", "-p={{prompt}}"].map(String::from).into());
        let invoked = agent.invocation(&["{{model}}".into()], &Marks(vec![("model", "m".into())]));
        assert_eq!(invoked, (["a", "m", "-p={{model}}"].map(String::from).into(), String::new()));
    }
}
