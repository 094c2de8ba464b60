//! Judges a past run's lookups, connections and requests by another policy.

use serde::Serialize;
use stockade_policy::{Attempt, Policy};
use stockade_store::{AuditError, Home, sandboxes};

use super::history::{History, Judged};

/// As `policy check --against --json` shows it. The text is the guest's: escape it.
#[derive(Serialize)]
pub struct Replay {
    pub sandbox: String,
    pub sandbox_id: String,
    pub replayed: u64,
    /// Events that the network's rules did not decide, or that the log does not spell out.
    pub not_replayed: u64,
    pub changes: Vec<Change>,
}

#[derive(Serialize)]
pub struct Change {
    pub change: Effect,
    pub kind: &'static str,
    pub host: String,
    pub port: Option<u16>,
    pub method: Option<String>,
    pub path: Option<String>,
    pub count: u64,
    pub rule_before: String,
    pub rule: String,
    pub reason: Option<String>,
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Refused,
    /// It would go out without a key that it had.
    LosesKey,
    Allowed,
}

/// `name` is an id, or else stands for the newest run of that name.
pub fn replay(home: &Home, name: &str, policy: &Policy) -> Result<Replay, AuditError> {
    let run =
        sandboxes::list(home, true)?.into_iter().rfind(|run| run.name == name || run.id == name);
    let run = run.ok_or_else(|| AuditError::UnknownSandbox(name.into()))?;
    let history = History::read(home, &run.id)?;
    let judged = history.judged.iter();
    let mut changes: Vec<_> =
        judged.filter_map(|(judged, count)| change(&history, judged, *count, policy)).collect();
    changes.sort_by_key(|change| change.change);
    Ok(Replay {
        sandbox: run.name,
        sandbox_id: run.id,
        replayed: history.judged.values().sum(),
        not_replayed: history.other_refusals + history.unreadable,
        changes,
    })
}

fn change(history: &History, judged: &Judged, count: u64, policy: &Policy) -> Option<Change> {
    let dial = history.refused_dial(judged);
    let was_allowed = judged.is_allowed && dial.is_none();
    let address = match dial {
        Some(dial) => Some(dial.address?),
        None => None,
    };
    let (change, rule, reason, remedy) = match policy.replay(&judged.attempt, address) {
        Err(refusal) if was_allowed => {
            (Effect::Refused, refusal.rule, Some(refusal.reason), refusal.remedy)
        }
        Err(_) => return None,
        Ok(granted) if !was_allowed => (Effect::Allowed, granted.rule, None, None),
        Ok(granted) => {
            let lost = judged.secrets.iter().find(|name| !granted.secrets.contains(name))?;
            (Effect::LosesKey, granted.rule, Some(format!("{lost} would not be attached")), None)
        }
    };
    let (kind, method, path) = match &judged.attempt {
        Attempt::Lookup(_) => ("dns", None, None),
        Attempt::Connect(_) | Attempt::Relay(_) => ("connect", None, None),
        Attempt::Request(_, action, path) => {
            ("http", Some(action.method.clone()), Some(path.to_string()))
        }
    };
    Some(Change {
        host: judged.attempt.host().to_string(),
        port: judged.attempt.destination().map(|to| to.port),
        rule_before: dial.map_or(&judged.rule, |dial| &dial.rule).clone(),
        change,
        kind,
        method,
        path,
        count,
        rule,
        reason,
        remedy,
    })
}
