//! The redaction and transformation settings, as rows for a person to review.

use stockade_policy::{
    NamesModel, PII_TYPES, Policy, RedactAction, RedactPolicy, SECRET_TYPES, Treatment,
};

use super::rows::{Row, host_path, list, word};

pub fn settings(policy: &Policy) -> Vec<Row> {
    // Taken apart in full, so that a new setting cannot be left out of the review unnoticed.
    let RedactPolicy {
        types,
        action,
        rehydrate,
        hosts,
        rules,
        allow,
        patterns,
        exceptions,
        names_model,
        provider_tools,
    } = &policy.redact;
    let also = if hosts.is_empty() { String::new() } else { format!(" and at {}", list(hosts)) };
    let mut lines = vec![match types.is_empty() {
        true => "NOTHING is looked for by default".into(),
        false => format!("{} {} in model requests{also}", word(action), type_list(types)),
    }];
    lines.extend((!rehydrate).then(|| "placeholders in replies are not restored".into()));
    lines.extend(rules.iter().map(|rule| {
        format!("{} {} at {}", word(&rule.action), type_list(&rule.types), list(&rule.hosts))
    }));
    lines.extend(allow.iter().map(|grant| {
        format!("the real {} may go to {}", grant.secrets.join(", "), list(&grant.hosts))
    }));
    lines.extend(patterns.iter().map(|custom| format!("{} is /{}/", custom.name, custom.regex)));
    lines.extend(exceptions.iter().map(|regex| format!("except /{regex}/")));
    lines.extend(names_model.iter().map(|model| match model {
        NamesModel::None => "no model for names in prose".into(),
        NamesModel::Installed(name) => format!("names in prose, by {name}"),
        NamesModel::Folder(folder) => format!("names in prose, by {}", host_path(folder)),
    }));
    let mut rows: Vec<Row> = lines.into_iter().map(|line| ("redact", line)).collect();
    rows.push(("provider tools", word(provider_tools)));
    rows.extend(policy.transforms.iter().map(|rule| {
        let place = if rule.hosts.is_empty() { "models".into() } else { list(&rule.hosts) };
        let change = format!("/{}/ to {:?}", rule.regex, rule.replace);
        ("transform", format!("{change}, {}, at {place}", word(&rule.direction)))
    }));
    rows
}

/// A row for each different way in which types are treated.
pub fn treatment(label: &'static str, treatment: &Treatment) -> Vec<Row> {
    let mut groups: Vec<((RedactAction, RedactAction), Vec<&str>)> = Vec::new();
    for treated in &treatment.types {
        let is_secret = SECRET_TYPES.contains(&treated.name);
        let actions = (if is_secret { treated.known } else { treated.pattern }, treated.pattern);
        match groups.iter_mut().find(|(seen, _)| *seen == actions) {
            Some((_, names)) => names.push(treated.name),
            None => groups.push((actions, vec![treated.name])),
        }
    }
    let lines = groups.iter().map(|((known, pattern), names)| match type_list(names) {
        names if known == pattern => format!("{} {names}", word(known)),
        names => format!("{} known {names}; {} pattern matches", word(known), word(pattern)),
    });
    let granted = treatment.granted.iter().map(|name| format!("the real {name} may go here"));
    lines.chain(granted).map(|line| (label, line)).collect()
}

fn type_list(types: &[&str]) -> String {
    let mut names = types.to_vec();
    for (group, members) in [("pii", &PII_TYPES[..]), ("secrets", &SECRET_TYPES)] {
        if members.iter().all(|member| names.contains(member)) {
            names.retain(|name| !members.contains(name));
            names.insert(0, group);
        }
    }
    names.join(", ")
}
