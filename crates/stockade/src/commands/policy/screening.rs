//! The scanners' settings, as rows for a person to review.

use std::collections::BTreeMap;

use stockade_policy::{
    ClassifierChoice, InjectionPolicy, JudgePolicy, ScanAction, Scanner, ScannerKind, Screening,
    Waiver,
};

use super::rows::{Row, list, word};

pub fn settings(screening: &Screening) -> Vec<Row> {
    let mut rows = Vec::new();
    for kind in ScannerKind::ALL {
        let Some(table) = screening.scanner(kind) else { continue };
        let mut lines = scanner(table);
        match (kind, &screening.injection, &screening.toxicity) {
            (ScannerKind::Injection, Some(table), _) => lines.extend(injection(table)),
            (ScannerKind::Toxicity, _, Some(table)) => {
                lines.push(format!("from {}, by {}", table.threshold, model(&table.classifier)));
            }
            _ => {}
        }
        rows.extend(lines.into_iter().map(|line| (kind.name(), line)));
    }
    rows
}

pub fn actions(label: &'static str, actions: &BTreeMap<&str, ScanAction>) -> Option<Row> {
    let parts: Vec<_> =
        actions.iter().map(|(name, does)| format!("{} {name}", word(does))).collect();
    (!parts.is_empty()).then(|| (label, format!("{} (guardrails)", parts.join(", "))))
}

fn scanner(table: &Scanner) -> Vec<String> {
    let Scanner { action, hosts, skip_hosts, only_hosts, all_requests, waivers } = table;
    let mut lines = vec![format!("{} (a guardrail)", word(action))];
    lines.extend((!hosts.is_empty()).then(|| format!("only at models and {}", list(hosts))));
    lines.extend((!skip_hosts.is_empty()).then(|| format!("NOT at {}", list(skip_hosts))));
    lines.extend((!only_hosts.is_empty()).then(|| format!("ONLY at {}", list(only_hosts))));
    lines.extend(all_requests.then(|| "in the body of any request too".to_owned()));
    lines.extend(waivers.iter().map(|Waiver { rule, host, tool }| {
        let at = if host.is_empty() { String::new() } else { format!(" at {}", list(host)) };
        let tool = tool.as_ref().map_or(String::new(), |tool| format!(" for the tool {tool}"));
        format!("{rule} is waived{at}{tool}")
    }));
    lines
}

fn injection(table: &InjectionPolicy) -> Vec<String> {
    let InjectionPolicy { scanner: _, task, threshold, uncertain, classifier, judge } = table;
    let mut lines = vec![format!("from a score of {threshold}; uncertain from {uncertain}")];
    lines.extend(task.iter().map(|task| format!("the task is {task:?}")));
    lines.extend(classifier.iter().map(|choice| format!("also by {}", model(choice))));
    if let Some(JudgePolicy { destination, target, model, secret, always, .. }) = judge {
        let what = if *always { "all new text" } else { "uncertain text" };
        let key = secret.as_ref().map_or(String::new(), |name| format!(", with your {name}"));
        lines.push(format!("{what} goes to the judge {model} at {destination}{target}{key}"));
    }
    lines
}

fn model(ClassifierChoice { model, labels }: &ClassifierChoice) -> String {
    match labels.is_empty() {
        true => format!("the model {}", model.display()),
        false => format!("the model {} ({})", model.display(), labels.join(", ")),
    }
}
