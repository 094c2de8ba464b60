//! Checks the `[redact]` and `[[transform]]` tables, once all their keys are read.

use crate::entry::Entry;
use crate::error::{Place, PolicyError};
use crate::groups::Groups;
use crate::pattern::Pattern;
use crate::redact::{
    CUSTOM_TYPE, CustomPattern, Direction, NamesModel, PII_TYPES, RedactAction, RedactPolicy,
    RedactRule, SECRET_TYPES, SecretGrant, Transform,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct RedactDraft {
    /// The keys that need no further check.
    pub policy: RedactPolicy,
    pub types: Option<Vec<&'static str>>,
    pub hosts: Vec<Entry>,
    pub rules: Vec<TableDraft>,
    pub allow: Vec<TableDraft>,
    pub patterns: Vec<TableDraft>,
    pub transforms: Vec<TableDraft>,
}

/// One of the repeated tables. Each sort uses some of these keys.
#[derive(Clone, Debug, Default)]
pub(crate) struct TableDraft {
    pub place: Place,
    pub hosts: Vec<Entry>,
    pub types: Vec<&'static str>,
    pub action: Option<RedactAction>,
    pub secrets: Vec<String>,
    pub name: Option<String>,
    pub regex: Option<regex::Regex>,
    pub replace: Option<String>,
    pub direction: Direction,
}

impl RedactDraft {
    pub fn compile(
        &self,
        groups: &Groups,
        passthrough: &[Pattern],
    ) -> Result<(RedactPolicy, Vec<Transform>), PolicyError> {
        let hosts = |entries: &[Entry]| inspected_hosts(entries, groups, passthrough);
        let mut policy = self.policy.clone();
        policy.types = self.types.clone().unwrap_or(policy.types);
        policy.hosts = hosts(&self.hosts)?;
        for table in &self.patterns {
            policy.patterns.push(CustomPattern {
                name: table.required("name", table.name.clone())?,
                regex: table.required("regex", table.regex.as_ref())?.to_string(),
            });
        }
        // A pattern applies everywhere, unless a rule takes its type to some hosts only.
        for pattern in &policy.patterns {
            let built_in = SECRET_TYPES.into_iter().chain(PII_TYPES).find(|t| *t == pattern.name);
            let name = built_in.unwrap_or(CUSTOM_TYPE);
            let seeks = |rule: &TableDraft| {
                rule.types.contains(&name) && rule.action != Some(RedactAction::Allow)
            };
            if !policy.types.contains(&name) && !self.rules.iter().any(seeks) {
                policy.types.push(name);
            }
        }
        for table in &self.rules {
            policy.rules.push(RedactRule {
                hosts: hosts(table.listed("hosts", &table.hosts)?)?,
                types: if table.types.is_empty() { &policy.types } else { &table.types }.clone(),
                action: table.action.unwrap_or(policy.action),
            });
        }
        for table in &self.allow {
            policy.allow.push(SecretGrant {
                secrets: table.listed("secrets", &table.secrets)?.to_vec(),
                hosts: hosts(table.listed("hosts", &table.hosts)?)?,
            });
        }
        let names_a_model = policy.names_model.as_ref().is_some_and(|m| *m != NamesModel::None);
        if names_a_model && !policy.sought().contains(&"person_name") {
            return Err(PolicyError::new(
                "redact.names_model has an effect only when names are looked for; add \"pii\" or \
                 \"person_name\" to redact.types, or remove the key",
            ));
        }
        let transforms = self.transforms.iter().map(|table| table.transform(hosts(&table.hosts)?));
        Ok((policy, transforms.collect::<Result<_, _>>()?))
    }
}

impl TableDraft {
    fn transform(&self, hosts: Vec<Pattern>) -> Result<Transform, PolicyError> {
        let regex = self.required("regex", self.regex.as_ref())?;
        let replace = self.required("replace", self.replace.clone())?;
        if let Some(group) = groups_named(&replace).find(|group| !has_group(regex, group)) {
            return Err(self.place.error(format!(
                "`replace` uses the group `{group}`, which `regex` does not have; write ${{1}} to \
                 end a group's name, and $$ for a dollar sign"
            )));
        }
        Ok(Transform { direction: self.direction, regex: regex.to_string(), replace, hosts })
    }

    fn required<T>(&self, key: &str, value: Option<T>) -> Result<T, PolicyError> {
        value.ok_or_else(|| self.place.error(format!("this table needs the key `{key}`")))
    }

    fn listed<'a, T>(&self, key: &str, items: &'a [T]) -> Result<&'a [T], PolicyError> {
        self.required(key, (!items.is_empty()).then_some(items))
    }
}

/// With no port, an entry here means every port: it grants no connection.
pub(crate) fn inspected_hosts(
    entries: &[Entry],
    groups: &Groups,
    passthrough: &[Pattern],
) -> Result<Vec<Pattern>, PolicyError> {
    let mut patterns = Vec::new();
    for entry in entries {
        for written in groups.expand(entry)? {
            let pattern = written.denying();
            let hides = |other: &&Pattern| {
                pattern.hosts.single().is_some() && other.shares_destination(&pattern)
            };
            if let Some(unopened) = passthrough.iter().find(hides) {
                return Err(entry.place.error(format!(
                    "what goes to {} cannot be read, because the passthrough entry {unopened} \
                     leaves its TLS unopened; remove one of the two",
                    pattern.hosts
                )));
            }
            patterns.push(pattern);
        }
    }
    Ok(patterns)
}

/// The groups that a replacement refers to. An unknown one would silently stand for nothing.
fn groups_named(replace: &str) -> impl Iterator<Item = &str> {
    let references = replace.split("$$").flat_map(|part| part.split('$').skip(1));
    let names = references.filter_map(|rest| match rest.strip_prefix('{') {
        Some(braced) => braced.split_once('}').map(|(name, _)| name),
        None => rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next(),
    });
    names.filter(|name| !name.is_empty())
}

fn has_group(regex: &regex::Regex, group: &str) -> bool {
    group.parse().is_ok_and(|number: usize| number < regex.captures_len())
        || regex.capture_names().any(|name| name == Some(group))
}
