//! Named lists of hosts: the built-in ones, and the user's own from `config.toml`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::document::{Field, Node};
use crate::entry::{Entry, Target, Written, group_name};
use crate::error::{Place, PolicyError, nearest};
use crate::methods::Methods;
use crate::packages::{PACKAGES, Registry};
use crate::reader::check_version;

/// The groups that `@name` can refer to. The default has the built-in ones only.
#[derive(Clone, Debug, Default)]
pub struct Groups {
    defined: BTreeMap<String, Vec<Entry>>,
    registries: Vec<Registry>,
}

impl Groups {
    /// The built-in groups, plus those under `[groups]` in a config file.
    pub fn from_toml(text: &str, file: &Path) -> Result<Self, PolicyError> {
        let root = Node::from_toml(text, file)?;
        let fields = root.fields("a config file")?;
        check_version(fields)?;
        let mut groups = Self::default();
        for Field { name, place, node } in fields.iter().filter(|field| field.name != "version") {
            if name != "groups" {
                let hint = match nearest(name, ["groups", "version"].into_iter()) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => "this file takes `version` and [groups]".into(),
                };
                return Err(place.error(format!("unknown key `{name}`; {hint}")));
            }
            node.fields(name)?.iter().try_for_each(|group| groups.define(group))?;
        }
        for entry in groups.defined.values().flatten() {
            if let Target::Group(name) = &entry.target {
                groups.members(name, &entry.place)?;
            }
        }
        Ok(groups)
    }

    /// Every group's name, without the `@`.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let built_in = MODEL_PROVIDERS.iter().chain(OTHERS).map(|(name, _)| *name);
        built_in.chain([ALL_MODELS, PACKAGES]).chain(self.defined.keys().map(String::as_str))
    }

    /// Says what `@packages` stands for. Until then it is empty.
    pub fn set_registries(&mut self, registries: Vec<Registry>) {
        self.registries = registries;
    }

    /// The hosts that an entry stands for.
    pub(crate) fn expand(&self, entry: &Entry) -> Result<Vec<Written>, PolicyError> {
        self.walk(entry).map(|(hosts, _)| hosts)
    }

    pub(crate) fn leads_to_packages(&self, entry: &Entry) -> bool {
        matches!(entry.target, Target::Group(_))
            && self.walk(entry).is_ok_and(|(_, has_packages)| has_packages)
    }

    /// A group is visited once for each set of methods, so cycles are harmless.
    fn walk(&self, entry: &Entry) -> Result<(Vec<Written>, bool), PolicyError> {
        let (mut hosts, mut visited) = (Vec::new(), BTreeSet::new());
        let mut pending = vec![entry.clone()];
        while let Some(Entry { target, methods, place }) = pending.pop() {
            match target {
                Target::Hosts(written) => hosts.push(Written { methods, ..written }),
                Target::Group(name) => {
                    if visited.insert((name.clone(), methods.as_ref().map(Methods::to_string))) {
                        let members = self.members(&name, &place)?.into_iter().rev();
                        pending.extend(members.filter_map(|member| within(member, &methods)));
                    }
                }
            }
        }
        // A config file from before `@packages` may have a group of that name, which still holds.
        let is_built_in = !self.defined.contains_key(PACKAGES);
        Ok((hosts, is_built_in && visited.iter().any(|(name, _)| name == PACKAGES)))
    }

    fn define(&mut self, Field { name, place, node }: &Field) -> Result<(), PolicyError> {
        let name =
            group_name(name.strip_prefix('@').unwrap_or(name)).map_err(|e| place.error(e))?;
        if self.defined.contains_key(&name) {
            return Err(place.error(format!("the group @{name} is defined twice")));
        }
        if built_in(&name).is_some() {
            return Err(place.error(format!(
                "@{name} is built in; give your group another name, and list \"@{name}\" in it"
            )));
        }
        let mut entries = Vec::new();
        for item in node.items() {
            entries.extend(Entry::parse_list(item.text(&name)?, &item.place)?);
        }
        self.defined.insert(name, entries);
        Ok(())
    }

    fn members(&self, name: &str, place: &Place) -> Result<Vec<Entry>, PolicyError> {
        if let Some(entries) = self.defined.get(name) {
            return Ok(entries.clone());
        }
        if name == PACKAGES {
            return self.registries.iter().map(|registry| registry.member(place)).collect();
        }
        if let Some(list) = built_in(name) {
            return Entry::parse_list(&list, place);
        }
        let hint = match nearest(name, self.names()) {
            Some(near) => format!("did you mean @{near}?"),
            None => format!(
                "define it under [groups] in config.toml, or use one of @{}",
                self.names().collect::<Vec<_>>().join(", @")
            ),
        };
        Err(place.error(format!("unknown group @{name}; {hint}")))
    }
}

/// Methods in front of a group narrow its members, and never widen them.
fn within(member: Entry, outer: &Option<Methods>) -> Option<Entry> {
    let methods = match (&member.methods, outer) {
        (Some(own), Some(outer)) => Some(own.shared_with(outer)?),
        (own, outer) => own.clone().or(outer.clone()),
    };
    Some(Entry { methods, ..member })
}

fn built_in(name: &str) -> Option<String> {
    if name == ALL_MODELS {
        return Some(MODEL_PROVIDERS.iter().map(|(_, hosts)| *hosts).collect::<Vec<_>>().join(","));
    }
    let mut groups = MODEL_PROVIDERS.iter().chain(OTHERS);
    groups.find(|(known, _)| *known == name).map(|(_, hosts)| (*hosts).to_owned())
}

const ALL_MODELS: &str = "models";

/// Inference endpoints only. No group has a wildcard, which would cover other customers' hosts.
const MODEL_PROVIDERS: &[(&str, &str)] = &[
    ("anthropic", "api.anthropic.com"),
    ("cerebras", "api.cerebras.ai"),
    ("cohere", "api.cohere.com, api.cohere.ai"),
    ("deepseek", "api.deepseek.com"),
    ("fireworks", "api.fireworks.ai"),
    ("gemini", "generativelanguage.googleapis.com"),
    ("groq", "api.groq.com"),
    ("mistral", "api.mistral.ai, codestral.mistral.ai"),
    ("moonshot", "api.moonshot.ai"),
    ("openai", "api.openai.com"),
    ("openrouter", "openrouter.ai"),
    ("perplexity", "api.perplexity.ai"),
    ("together", "api.together.xyz, api.together.ai"),
    ("xai", "api.x.ai"),
];

const OTHERS: &[(&str, &str)] = &[
    ("google", "@gemini"),
    (
        "github",
        "github.com, api.github.com, codeload.github.com, uploads.github.com, lfs.github.com, \
         gist.github.com, raw.githubusercontent.com, gist.githubusercontent.com, \
         objects.githubusercontent.com, release-assets.githubusercontent.com, \
         media.githubusercontent.com, github-cloud.githubusercontent.com",
    ),
];
