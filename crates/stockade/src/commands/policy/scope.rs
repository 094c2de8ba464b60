//! The scope and the guardian, as rows for a person to review.

use stockade_policy::{Access, GuardianPolicy, JudgePolicy, Policy, Scope, UrlRule};

use super::rows::{Row, list, word};

pub fn settings(policy: &Policy) -> Vec<Row> {
    let scope = policy.scope().into_iter().flat_map(scope).map(|line| ("scope", line));
    let guardian = policy.guardian.iter().flat_map(guardian).map(|line| ("guardian", line));
    scope.chain(guardian).collect()
}

fn scope(scope: &Scope) -> Vec<String> {
    let mut lines = vec!["other allowed names get only calls to a model's API".to_owned()];
    lines.extend((!scope.raw().is_empty()).then(|| format!("raw TCP to {}", list(scope.raw()))));
    lines.extend(scope.urls().iter().map(url_rule));
    lines.dedup();
    lines.extend(scope.rate().map(|rate| format!("{rate} to each entry, from all agents")));
    lines.extend(scope.agent_rate().map(|rate| format!("{rate} from this agent")));
    lines.extend(scope.only().map(|only| format!("this agent reaches only {}", list(only))));
    lines.extend(scope.hours().map(|hours| format!("only during {hours}")));
    lines.push(format!("hash {}", scope.hash()));
    lines
}

fn url_rule(UrlRule { text, kind, methods, access, .. }: &UrlRule) -> String {
    let kind = word(kind);
    match access {
        Access::Blocked if kind.starts_with("ready") => format!("{text} endpoints are blocked"),
        Access::Blocked if methods.is_empty() => format!("{text} ({kind}) is blocked"),
        Access::Blocked => format!("{text} ({kind}) is blocked for {}", methods.join(", ")),
        Access::AuthOnly { login } => format!(
            "{text} ({kind}) takes only logins as {}, at {}",
            login.accounts.join(" or "),
            login.rate
        ),
    }
}

fn guardian(guardian: &GuardianPolicy) -> Vec<String> {
    let GuardianPolicy { rules, judge, instructions, skip_hosts, content_hosts } = guardian;
    let mut lines: Vec<_> = rules.iter().map(|rules| format!("rules in {}", rules.name)).collect();
    if let Some(JudgePolicy { destination, target, model, secret, .. }) = judge {
        let key = secret.as_ref().map_or(String::new(), |name| format!(", with your {name}"));
        lines.push(format!("actions go to {model} at {destination}{target}{key} (a guardrail)"));
    }
    lines.extend(instructions.iter().map(|text| format!("the model is told {text:?}")));
    lines.extend((!skip_hosts.is_empty()).then(|| format!("NOT at {}", list(skip_hosts))));
    lines
        .extend((!content_hosts.is_empty()).then(|| format!("content at {}", list(content_hosts))));
    lines
}
