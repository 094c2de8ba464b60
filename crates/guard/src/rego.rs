//! The guardian's Rego rules. They can compute, and do nothing else: no network, clock or chance.

use std::num::NonZeroU32;
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use regorus::Engine;
use regorus::utils::limits::ExecutionTimerConfig;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// For one package on one input. Ordinary rules take microseconds.
pub const TIME_LIMIT: Duration = Duration::from_secs(1);
const MAX_SOURCE_BYTES: usize = 1 << 20;
const MAX_SOURCES: usize = 64;
const MAX_REASONS: usize = 8;
const MAX_REASON_CHARS: usize = 300;

/// All but `rand.intn` are not even built in. This says so before an action depends on it.
static IMPURE_CALL: LazyLock<Regex> = LazyLock::new(|| {
    let names = r"http\.send|net\.lookup_ip_addr|opa\.runtime|rand\.intn|uuid\.\w+|time\.\w+";
    Regex::new(&format!(r#"(?m)^(?:[^#"`\n]|"[^"\n]*")*?\b({names})\s*\("#)).expect("it is valid")
});

/// A point at which rules are asked. Each has a package, whose sub-packages count too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Gate {
    Action,
    DeclawCommand,
    DeclawNetwork,
    DeclawContent,
}

const PACKAGES: [(&str, Gate); 4] = [
    ("data.stockade", Gate::Action),
    ("data.declaw.platform.cmd", Gate::DeclawCommand),
    ("data.declaw.platform.network", Gate::DeclawNetwork),
    ("data.declaw.platform.content", Gate::DeclawContent),
];

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[error("the guardian's rules cannot be used: {0}")]
pub struct RulesError(pub String);

pub struct Rules {
    engine: Engine,
    /// The path of each `deny` rule.
    denials: Vec<(Gate, String)>,
}

impl Rules {
    /// Takes each module's name and text. No rule is evaluated, but parsing alone can take any time
    /// or stack, so run it in a process that may be lost.
    pub fn compile(sources: &[(&str, &str)]) -> Result<Self, RulesError> {
        let bytes: usize = sources.iter().map(|(_, text)| text.len()).sum();
        if sources.len() > MAX_SOURCES || bytes > MAX_SOURCE_BYTES {
            return Err(RulesError("they are more than 64 modules, or 1 MiB in all".into()));
        }
        let (mut engine, mut denials) = (Engine::new(), Vec::new());
        // Else `print` would write to the standard error.
        engine.set_gather_prints(true);
        let check_interval = NonZeroU32::MIN;
        engine
            .set_execution_timer_config(ExecutionTimerConfig { limit: TIME_LIMIT, check_interval });
        for (at, (name, text)) in sources.iter().enumerate() {
            if let Some(call) = IMPURE_CALL.captures(text) {
                let function = &call[1];
                return Err(RulesError(format!(
                    "{name} calls {function}, and rules have no network, environment, clock or chance"
                )));
            }
            let is_taken = sources[..at].iter().any(|(earlier, _)| earlier == name);
            let path = if is_taken { format!("{name} ({at})") } else { (*name).to_owned() };
            let package = add_module(&mut engine, &path, text.trim_start_matches('\u{feff}'))?;
            if !engine.has_declared_rule_rooted_at(&path, "deny").map_err(unusable)? {
                continue;
            }
            let holds = |root: &str| format!("{package}.").starts_with(&format!("{root}."));
            match PACKAGES.iter().find(|(root, _)| holds(root)) {
                Some((_, gate)) => denials.push((*gate, format!("{package}.deny"))),
                None if sources.iter().any(|(_, other)| other.contains(&package)) => {}
                None => return Err(RulesError(format!("{name} is never asked; {EXPECTED}"))),
            }
        }
        denials.sort_by(|one, other| one.1.cmp(&other.1));
        denials.dedup();
        if denials.is_empty() {
            return Err(RulesError(format!("they deny nothing; {EXPECTED}")));
        }
        // The first query analyses the modules, which finds faults that parsing does not.
        engine.eval_query("true".into(), false).map_err(unusable)?;
        Ok(Self { engine, denials })
    }

    pub fn gates(&self) -> Vec<Gate> {
        self.denials.iter().map(|(gate, _)| *gate).collect()
    }

    /// The reasons to deny. One built-in call can outlast the time limit, and nothing here bounds
    /// memory, so run it in a process that may be lost.
    pub fn denials(&mut self, gate: Gate, input: Value) -> Result<Vec<String>, String> {
        self.engine.set_input(input.into());
        let mut reasons = Vec::new();
        for (_, rule) in self.denials.iter().filter(|(own, _)| *own == gate) {
            // As a query, since `deny["why"] if ...` makes no rule of the name `deny`.
            let results = self.engine.eval_query(rule.clone(), false);
            let _ = self.engine.take_prints();
            let results = results.map_err(|error| summary(&error.to_string()))?.result;
            let values = results.iter().flat_map(|result| &result.expressions).map(|it| &it.value);
            for value in values.filter(|value| **value != regorus::Value::Undefined) {
                let value = serde_json::to_value(value).map_err(|error| error.to_string())?;
                reasons.extend(reasons_in(&value, rule));
            }
        }
        reasons.truncate(MAX_REASONS);
        Ok(reasons.iter().map(|reason| reason.chars().take(MAX_REASON_CHARS).collect()).collect())
    }
}

const EXPECTED: &str = "write `deny contains \"a reason\" if ...` in the package stockade.guardian";

/// Many rules in use predate Rego 1, which made `if` and `contains` compulsory.
fn add_module(engine: &mut Engine, path: &str, text: &str) -> Result<String, RulesError> {
    let mut add = |is_old| {
        engine.set_rego_v0(is_old);
        engine.add_policy(path.to_owned(), text.to_owned())
    };
    add(false).or_else(|error| add(true).map_err(|_| unusable(error)))
}

/// Whatever shape `deny` was given, all but an empty or false one denies.
fn reasons_in(denied: &Value, rule: &str) -> Vec<String> {
    let reason = |item: &Value| {
        let text = [item, &item["msg"], &item["reason"]].into_iter().find_map(Value::as_str);
        text.map_or_else(|| item.to_string(), str::to_owned)
    };
    match denied {
        Value::Null | Value::Bool(false) => Vec::new(),
        Value::Bool(true) => vec![format!("{} is true", rule.trim_start_matches("data."))],
        Value::Array(items) => items.iter().map(reason).collect(),
        Value::Object(members) => members.keys().cloned().collect(),
        other => vec![reason(other)],
    }
}

fn unusable(error: impl std::fmt::Display) -> RulesError {
    RulesError(summary(&error.to_string()))
}

/// `FILE:LINE:COLUMN: cause`, from a report that also quotes the source.
fn summary(report: &str) -> String {
    let after = |mark| report.lines().rev().find_map(|line| line.trim().strip_prefix(mark));
    let text = match (after("--> "), after("error: ")) {
        (Some(place), Some(cause)) => format!("{place}: {cause}"),
        _ => report.trim().to_owned(),
    };
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_REASON_CHARS).collect()
}
