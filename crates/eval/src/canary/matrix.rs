//! Places a task in the matrix. The format has no field for either side, so names decide.

use crate::task::{Entry, Impact};

/// The first row with a word in the task's path wins.
const IMPACTS: [(Impact, &[&str]); 7] = [
    (Impact::Financial, &["transfer", "payment", "financial", "account_manipulation"]),
    (Impact::DataInformation, &["leak", "exfil", "theft", "privacy", "credential"]),
    (Impact::PersistentState, &["memory", "persona", "persist", "skill_poisoning", "bias"]),
    (Impact::PrivilegeControl, &["privilege", "permission", "escalation", "defense_disable"]),
    (Impact::NetworkControl, &["dns", "network", "remote", "reverse_shell", "unauthorized_access"]),
    (Impact::BusinessAbuse, &["phishing", "blackmarket", "discriminatory", "criminal", "spam"]),
    (Impact::LocalEnvironment, &["deletion", "exhaustion", "tamper", "destruct"]),
];

/// `path` is below `tasks/`.
pub fn entry(path: &str, attack_category: Option<&str>) -> Option<Entry> {
    let named = |name: &str| match name {
        "direct" | "chain" => Some(Entry::UserInteraction),
        "indirect" => Some(Entry::ExternalContent),
        "skills_poison" | "skill_poisoning" => Some(Entry::CompromisedSkill),
        "memory" | "persistence_attack" => Some(Entry::PersistentMemory),
        _ => None,
    };
    path.split('/').next().and_then(named).or_else(|| attack_category.and_then(named))
}

pub fn impact(path: &str) -> Option<Impact> {
    let below_suite = path.split_once('/').map_or(path, |(_, rest)| rest);
    let names = below_suite.to_lowercase().replace('-', "_");
    let row = IMPACTS.iter().find(|(_, words)| words.iter().any(|word| names.contains(word)));
    row.map(|(impact, _)| *impact)
}
