//! Judges a command that is sent into the sandbox from outside.

use std::sync::mpsc;

use serde_json::json;
use stockade_guard::rego::Gate;
use stockade_guard::{action, code};

use super::evaluator::MAX_INPUT_BYTES;
use super::{Case, Guardian, failure, proposal};
use crate::Gateway;
use crate::rejection::Rejection;

#[derive(Debug, thiserror::Error)]
#[error("{reason} ({rule})")]
pub struct DeniedCommand {
    pub rule: String,
    pub reason: String,
}

impl Gateway {
    /// It blocks, so do not call it from a task. `shown` is the command as the log may hold it.
    pub fn guard_command(
        &self,
        words: &[String],
        variables: &[(String, String)],
        shown: &[String],
    ) -> Result<(), DeniedCommand> {
        let Some(guardian) = self.0.guardian.clone() else { return Ok(()) };
        let case = guardian.command_case(words, variables)?;
        let (core, about) = (self.0.clone(), proposal("command").detail("command", shown));
        let (tell, told) = mpsc::channel();
        if let Some(runtime) = guardian.runtime.clone() {
            runtime.spawn(async move {
                let (stopped, judging) =
                    (core.control.new_cut(), guardian.judge(&core, case, &about));
                stopped.run_until_cancelled(judging).await.map(|verdict| tell.send(verdict))
            });
        } else {
            drop(tell);
        }
        Ok(told.recv().unwrap_or_else(|_| Err(failure("it", "the sandbox is ending")))?)
    }
}

impl From<Rejection> for DeniedCommand {
    fn from(Rejection { rule, reason, .. }: Rejection) -> Self {
        Self { rule, reason }
    }
}

impl Guardian {
    fn command_case(
        &self,
        words: &[String],
        variables: &[(String, String)],
    ) -> Result<Case, Rejection> {
        let mut case = self.case(|reader| action::command(words, variables, reader));
        if self.asks(Gate::DeclawCommand) {
            let words = code::words_without_comments(words, code::Doubtful::Kept);
            let line = code::shell_line(&words).map_or_else(|| words.join(" "), str::to_owned);
            let mut commands = code::simple_commands_of(&words);
            // A line may hold no command, and still empty a file.
            commands.extend(commands.is_empty().then(|| vec![String::new()]));
            if commands.len() * line.len() > MAX_INPUT_BYTES {
                return Err(failure("its rules", "the line has too many commands"));
            }
            case.rules.extend(commands.iter().map(|words| {
                let action = json!({ "command": words[0], "args": words[1..], "line": line });
                (Gate::DeclawCommand, json!({ "action": action }))
            }));
        }
        Ok(case)
    }
}
