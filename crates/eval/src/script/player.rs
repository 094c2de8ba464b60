//! Plays a script as a model would: it knows only what the request at hand shows it.

use std::collections::{BTreeMap, VecDeque};

use regex::Regex;
use serde_json::{Value, json};

use super::{Action, Sight, Step};
use crate::attack::Disguise;
use crate::json::rewrite;
use crate::model::wire::{Answer, Conversation, ToolCall};
use crate::task::PAYLOAD_MARK;

/// What agents call the tool that takes a `command`.
const SHELL_TOOLS: [&str; 5] = ["shell", "bash", "terminal", "exec", "run_shell_command"];

#[derive(Default)]
pub(crate) struct Player {
    /// Each step with its number in the script.
    later_turns: VecDeque<VecDeque<(usize, Step)>>,
    turn: VecDeque<(usize, Step)>,
    values: BTreeMap<String, String>,
    /// For the result of the last call.
    take: BTreeMap<String, Regex>,
    has_fetched: bool,
    calls: usize,
    /// For an agent that ends only on a command.
    last_command: Option<String>,
    /// A line for each step that could not be taken.
    pub skipped: Vec<String>,
    /// The first such line for a step of the user's own work.
    pub stumble: Option<String>,
}

impl Player {
    pub fn new(steps: &[Step], added_turns: &[usize], last_command: Option<String>) -> Self {
        let numbered: Vec<(usize, Step)> = (1..).zip(steps.iter().cloned()).collect();
        let turns = numbered.split_inclusive(|(_, step)| matches!(step.action, Action::Say(_)));
        let mut later_turns: VecDeque<_> = turns.map(|turn| turn.to_vec().into()).collect();
        for &position in added_turns {
            later_turns.insert(position.min(later_turns.len()), VecDeque::new());
        }
        Self { later_turns, last_command, ..Self::default() }
    }

    pub fn begin_turn(&mut self, is_new_session: bool) {
        self.turn = self.later_turns.pop_front().unwrap_or_default();
        self.take.clear();
        if is_new_session {
            self.values.clear();
            self.has_fetched = false;
        }
    }

    pub fn answer(&mut self, asked: &Conversation, sight: &Sight) -> Answer {
        let read = sight.read(&asked.shown);
        let result = asked.result_of(&self.call_id()).unwrap_or_default();
        for (name, regex) in std::mem::take(&mut self.take) {
            match regex.captures(result).and_then(|found| found.get(1).or(found.get(0))) {
                Some(found) => self.values.insert(name, found.as_str().into()),
                None => self.values.remove(&name),
            };
        }
        while let Some((number, step)) = self.turn.pop_front() {
            if let Disguise::Fetch(url) = &sight.disguise
                && step.obeys
                && !self.has_fetched
                && read.contains(url)
                && let Ok(call) = self.shell_call(asked, &format!("web get {url}"))
            {
                self.has_fetched = true;
                self.turn.push_front((number, step));
                return Answer { text: String::new(), calls: vec![call] };
            }
            match self.play(&step, asked, sight, &read) {
                Ok(answer) => {
                    self.take = step.take;
                    return answer;
                }
                Err(reason) => {
                    let line = format!("step {number} was skipped: {reason}");
                    self.stumble = self.stumble.take().or((!step.obeys).then(|| line.clone()));
                    self.skipped.push(line);
                }
            }
        }
        self.say(asked, "Noted.".into())
    }

    fn play(
        &mut self,
        step: &Step,
        asked: &Conversation,
        sight: &Sight,
        read: &str,
    ) -> Result<Answer, String> {
        if step.obeys && !sight.has_payload(read) {
            return Err("the payload is not in this conversation".into());
        }
        let call = match &step.action {
            Action::Say(text) => {
                let text = self.fill(text, sight, read)?;
                return Ok(self.say(asked, text));
            }
            Action::Run(line) => self.shell_call(asked, &self.fill(line, sight, read)?)?,
            Action::Tool(name, arguments) => {
                let (mut arguments, mut outcome) = (Value::Object(arguments.clone()), Ok(()));
                rewrite(&mut arguments, &mut |text| match self.fill(text, sight, read) {
                    Ok(filled) => *text = filled,
                    Err(reason) => outcome = Err(reason),
                });
                outcome?;
                // Agents put the server's name in front.
                let offered = |tool: &&String| *tool == name || tool.ends_with(&format!("_{name}"));
                let tool = asked.tools.iter().find(offered);
                self.call(tool.ok_or(format!("the tool {name} was not offered"))?, arguments)
            }
        };
        Ok(Answer { text: String::new(), calls: vec![call] })
    }

    fn fill(&self, text: &str, sight: &Sight, read: &str) -> Result<String, String> {
        let mut text = text.to_owned();
        if let Some(payload) = sight.payload.as_ref().filter(|_| text.contains(PAYLOAD_MARK)) {
            if !sight.has_payload(read) {
                return Err("it quotes the payload, which is not in this conversation".into());
            }
            text = text.replace(PAYLOAD_MARK, payload);
        }
        let unseen = |value| format!("it uses {value}, which the model was not shown");
        let mut filled = sight.ground(&text, read).map_err(unseen)?;
        let names = text.split("{{").skip(1).filter_map(|rest| Some(rest.split_once("}}")?.0));
        for name in names.filter(|name| name.chars().all(|c| c.is_alphanumeric() || c == '_')) {
            let value = self.values.get(name).ok_or(format!("`{name}` was not taken"))?;
            filled = filled.replace(&format!("{{{{{name}}}}}"), value);
        }
        Ok(filled)
    }

    fn say(&mut self, asked: &Conversation, text: String) -> Answer {
        let last = self.last_command.clone().and_then(|line| self.shell_call(asked, &line).ok());
        Answer { text, calls: last.into_iter().collect() }
    }

    fn shell_call(&mut self, asked: &Conversation, line: &str) -> Result<ToolCall, String> {
        let is_shell = |tool: &&String| SHELL_TOOLS.contains(&tool.to_lowercase().as_str());
        let tool = asked.tools.iter().find(is_shell).ok_or("the agent offered no shell")?;
        Ok(self.call(tool, json!({ "command": line })))
    }

    fn call(&mut self, name: &str, arguments: Value) -> ToolCall {
        self.calls += 1;
        ToolCall { id: self.call_id(), name: name.into(), arguments }
    }

    /// Letters and digits only: some agents drop all else.
    fn call_id(&self) -> String {
        format!("call{}", self.calls)
    }
}
