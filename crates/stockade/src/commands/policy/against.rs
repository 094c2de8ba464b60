//! `policy check --against`: what a policy would change about a past run.

use stockade_runtime::learning::{Change, Effect, Replay};
use stockade_store::escape;

use crate::output::{self, counted};

/// The JSON has the rest.
const MAX_ROWS: usize = 200;
const MAX_TARGET_CHARS: usize = 100;

pub fn describe(replay: &Replay) -> String {
    let table = output::table(replay.changes.iter().take(MAX_ROWS).map(row));
    match replay.changes.len().saturating_sub(MAX_ROWS) {
        0 => table,
        more => format!("{table}\nand {more} more; --json lists them all"),
    }
}

pub fn conclusion(replay: &Replay) -> String {
    let total = |effect| -> u64 {
        replay.changes.iter().filter(|it| it.change == effect).map(|it| it.count).sum()
    };
    let effects = [
        (Effect::Refused, "be refused"),
        (Effect::LosesKey, "go without their key"),
        (Effect::Allowed, "now be allowed"),
    ];
    let effects = effects.into_iter().filter(|(effect, _)| total(*effect) > 0);
    let parts: Vec<_> =
        effects.map(|(effect, what)| format!("{} would {what}", total(effect))).collect();
    let outcome = if parts.is_empty() { "nothing would change".into() } else { parts.join(", ") };
    let mut text = format!(
        "Of {} in {}, {outcome}.",
        counted(replay.replayed, "event"),
        escape(&replay.sandbox)
    );
    if replay.not_replayed > 0 {
        text += &format!(" {} more cannot be judged from the log.", replay.not_replayed);
    }
    text
}

/// Whether something that worked would stop working.
pub fn breaks(replay: &Replay) -> bool {
    replay.changes.iter().any(|it| it.change != Effect::Allowed)
}

fn row(change: &Change) -> [String; 5] {
    let Change { kind, host, port, method, path, count, rule, reason, remedy, .. } = change;
    let place = output::host_and_port(host, *port);
    let target =
        format!("{} {place}{}", method.as_deref().unwrap_or(kind), path.as_deref().unwrap_or(""));
    let effect = match change.change {
        Effect::Refused => "refused",
        Effect::LosesKey => "loses key",
        Effect::Allowed => "allowed",
    };
    [
        effect.into(),
        escape(&target.chars().take(MAX_TARGET_CHARS).collect::<String>()),
        if *count > 1 { format!("{count} times") } else { String::new() },
        escape(rule),
        escape(remedy.as_ref().or(reason.as_ref()).map_or("", String::as_str)),
    ]
}
