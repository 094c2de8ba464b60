//! Turns a single-stage Dockerfile into a plan, so that a mistake shows before any step runs.
//!
//! The parsers on crates.io miss here-documents in the middle of a `RUN`, and expand no variables.

mod arguments;
mod lines;
#[cfg(test)]
mod tests;
mod words;

use std::collections::BTreeMap;

use arguments::{
    MULTI_STAGE, absolute, base, copy, declarations, exposed_port, is_faulty_array, json_array,
    pairs, run_command,
};
use lines::Instruction;
use stockade_sandbox::image::{ARCHITECTURE, DEFAULT_PATH, ImageConfig};
use words::{Expander, split};

use super::build::plan::{Action, Plan};

#[rustfmt::skip]
const SUPPORTED: [&str; 14] = [
    "FROM", "RUN", "COPY", "ADD", "ENV", "ARG", "WORKDIR", "USER", "CMD", "ENTRYPOINT", "LABEL",
    "MAINTAINER", "EXPOSE", "SHELL",
];

#[derive(Debug, PartialEq)]
pub(super) struct Fault {
    pub line: usize,
    pub reason: String,
}

impl Fault {
    fn at(line: usize, reason: impl Into<String>) -> Self {
        Self { line, reason: reason.into() }
    }
}

pub(super) struct Dockerfile {
    /// The image that `FROM` names.
    pub base: String,
    body: Vec<Instruction>,
    escape: char,
    /// What a bare `ARG NAME` takes up: the operator's values, over those from before `FROM`.
    outer_arguments: BTreeMap<String, String>,
    given: BTreeMap<String, String>,
}

/// The state between one instruction and the next.
struct Stage<'a> {
    file: &'a Dockerfile,
    plan: Plan,
    arguments: BTreeMap<String, String>,
    has_own_cmd: bool,
}

impl Dockerfile {
    /// `given` is the operator's `--build-arg`s.
    pub fn parse(text: &str, given: &BTreeMap<String, String>) -> Result<Self, Fault> {
        let lines::Source { escape, instructions } = lines::read(text)?;
        let mut instructions = instructions.into_iter();
        let platform = format!("linux/{ARCHITECTURE}");
        let mut outer = BTreeMap::new();
        for (name, value) in [("PLATFORM", &*platform), ("OS", "linux"), ("ARCH", ARCHITECTURE)] {
            outer.extend(
                ["TARGET", "BUILD"].map(|role| (format!("{role}{name}"), value.to_owned())),
            );
        }
        loop {
            let instruction = instructions.next().ok_or(Fault::at(1, "there is no FROM"))?;
            let fault = |reason| Fault::at(instruction.line, reason);
            let expander = Expander { escape, lookup: &|name| outer.get(name).cloned() };
            match &*instruction.keyword {
                "ARG" => {
                    let declared =
                        declarations(&instruction.arguments, &expander).map_err(fault)?;
                    for (name, default) in declared {
                        outer.extend(given.get(&name).cloned().or(default).map(|it| (name, it)));
                    }
                }
                "FROM" => {
                    let base = base(&instruction.arguments, &expander, &platform).map_err(fault)?;
                    let (body, given) = (instructions.collect(), given.clone());
                    return Ok(Self { base, body, escape, outer_arguments: outer, given });
                }
                other => return Err(fault(format!("only ARG may come before FROM, not {other}"))),
            }
        }
    }

    /// Finds what is wrong whatever the base, which then need not be fetched.
    pub fn check(&self) -> Result<(), Fault> {
        for Instruction { line, keyword, arguments, .. } in &self.body {
            let reason = match &**keyword {
                "FROM" => MULTI_STAGE.into(),
                "VOLUME" | "HEALTHCHECK" | "STOPSIGNAL" | "ONBUILD" => {
                    format!("{keyword} is not supported, as a sandbox has no use for it. Remove it")
                }
                _ if !SUPPORTED.contains(&&**keyword) => {
                    format!("{keyword} is not an instruction. These are: {}", SUPPORTED.join(", "))
                }
                _ if arguments.is_empty() => format!("{keyword} needs an argument"),
                _ if is_faulty_array(arguments) => {
                    r#"a list is JSON, with straight double quotes: ["a", "b"]"#.into()
                }
                _ => continue,
            };
            return Err(Fault::at(*line, reason));
        }
        Ok(())
    }

    /// Call [`Self::check`] first. `name` labels the steps, and `config` is the base image's.
    pub fn plan(&self, name: &str, config: ImageConfig) -> Result<Plan, Fault> {
        let plan = Plan::new(config);
        let mut stage = Stage { file: self, plan, arguments: BTreeMap::new(), has_own_cmd: false };
        for instruction in &self.body {
            let Instruction { line, keyword, arguments, .. } = instruction;
            let action = stage.apply(instruction).map_err(|reason| Fault::at(*line, reason))?;
            if let Some(action) = action {
                stage.plan.push(format!("{name}:{line}: {keyword} {arguments}"), action);
            }
        }
        Ok(stage.plan)
    }

    /// A `--build-arg` that no `ARG` takes is most likely misspelled.
    pub fn unused_argument(&self) -> Option<&str> {
        let declared = self.body.iter().filter(|instruction| instruction.keyword == "ARG");
        let words = declared.flat_map(|instruction| split(&instruction.arguments, self.escape));
        let names: Vec<_> = words.filter_map(|word| word.split('=').next()).collect();
        let is_unused =
            |name: &&str| !names.contains(name) && !self.outer_arguments.contains_key(*name);
        self.given.keys().map(String::as_str).find(is_unused)
    }
}

impl Stage<'_> {
    fn apply(&mut self, instruction: &Instruction) -> Result<Option<Action>, String> {
        let Instruction { keyword, arguments: text, .. } = instruction;
        let (before, arguments) = (self.plan.config.clone(), self.arguments.clone());
        let lookup = |name: &str| {
            let value = before.variable(name).or(arguments.get(name).map(String::as_str));
            value.or((name == "PATH").then_some(DEFAULT_PATH)).map(str::to_owned)
        };
        let expander = Expander { escape: self.file.escape, lookup: &lookup };
        let config = &mut self.plan.config;
        match &**keyword {
            "RUN" => {
                let command = run_command(instruction, &self.plan)?;
                return Ok(Some(self.plan.run(command, &self.arguments)));
            }
            "COPY" | "ADD" => return copy(instruction, &expander, config).map(Some),
            "WORKDIR" => {
                let path = absolute(&expander.word(text)?, config);
                config.workdir = Some(path.clone());
                return Ok(Some(Action::Folder { path, owner: config.user.clone() }));
            }
            "ARG" => {
                let Dockerfile { given, outer_arguments, .. } = self.file;
                for (name, default) in declarations(text, &expander)? {
                    let value =
                        given.get(&name).or(default.as_ref()).or(outer_arguments.get(&name));
                    self.arguments.extend(value.cloned().map(|value| (name, value)));
                }
            }
            "ENV" => pairs(text, &expander)?.iter().for_each(|(k, v)| config.set_variable(k, v)),
            "LABEL" => config.labels.extend(pairs(text, &expander)?),
            "MAINTAINER" => _ = config.labels.insert("maintainer".into(), text.clone()),
            "USER" => config.user = Some(expander.word(text)?).filter(|user| !user.is_empty()),
            "EXPOSE" => {
                for port in expander.word(text)?.split_whitespace() {
                    config.exposed_ports.push(exposed_port(port)?);
                }
                config.exposed_ports.sort();
                config.exposed_ports.dedup();
            }
            "SHELL" => {
                let shell = json_array(text).filter(|shell| !shell.is_empty());
                config.shell =
                    shell.ok_or(r#"SHELL takes a JSON array, such as ["bash", "-c"]"#)?;
            }
            "CMD" => {
                self.plan.config.cmd = json_array(text).unwrap_or_else(|| self.plan.in_shell(text));
                self.has_own_cmd = true;
            }
            _ => {
                self.plan.config.entrypoint =
                    json_array(text).unwrap_or_else(|| self.plan.in_shell(text));
                // The base's command was meant for the base's entry point.
                if !self.has_own_cmd {
                    self.plan.config.cmd.clear();
                }
            }
        }
        Ok(None)
    }
}
