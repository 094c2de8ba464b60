//! `[guardian]`: the rules and the model that judge each action before it takes effect.

use std::path::{Path, PathBuf};

use ring::digest::{SHA256, digest};
use serde::{Serialize, Serializer};

use crate::draft::Draft;
use crate::entry::Entry;
use crate::error::{Place, PolicyError};
use crate::groups::Groups;
use crate::judge::JudgePolicy;
use crate::judge_draft::JudgeDraft;
use crate::judge_keys;
use crate::keys::{add, add_entries, set};
use crate::pattern::Pattern;
use crate::reader::Key;
use crate::reader::Scalar::{Text, Verbatim};
use crate::reader::Shape::{List, One, Table};
use crate::redact_draft::inspected_hosts;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct GuardianPolicy {
    pub rules: Vec<RegoSource>,
    pub judge: Option<JudgePolicy>,
    pub instructions: Option<String>,
    /// Nothing that goes to these hosts, or comes from them, is judged.
    pub skip_hosts: Vec<Pattern>,
    /// Where the package `declaw.platform.content` is asked.
    pub content_hosts: Vec<Pattern>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RegoSource {
    pub name: String,
    #[serde(rename = "sha256", serialize_with = "serialize_digest")]
    pub text: String,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct GuardianDraft {
    place: Place,
    pub files: Vec<PathBuf>,
    /// The contents of `files`, in order, once they are supplied.
    file_texts: Vec<String>,
    inline: Vec<String>,
    instructions: Option<String>,
    skip_hosts: Vec<Entry>,
    content_hosts: Vec<Entry>,
}

impl Draft {
    /// The files in `guardian.rules`. Their contents are part of the policy.
    pub fn rule_files(&self) -> &[PathBuf] {
        self.guardian.as_ref().map_or(&[], |guardian| &guardian.files)
    }

    /// The contents of [`Self::rule_files`], in order. Without them the draft does not compile.
    pub fn supply_rule_files(&mut self, texts: &[String]) {
        if let Some(guardian) = &mut self.guardian {
            guardian.file_texts = texts.to_vec();
        }
    }
}

impl GuardianDraft {
    pub fn compile(
        &self,
        judge: Option<&JudgeDraft>,
        groups: &Groups,
        unopened: &[Pattern],
    ) -> Result<GuardianPolicy, PolicyError> {
        let problem = if self.files.len() != self.file_texts.len() {
            Some("this policy cannot name files; give the rules' text in `rego`")
        } else if self.files.is_empty() && self.inline.is_empty() && judge.is_none() {
            Some("[guardian] has nothing to judge by; add `rules`, `rego` or `judge`")
        } else if self.instructions.is_some() && judge.is_none() {
            Some("`instructions` are for a `judge`; add one or remove the key")
        } else {
            None
        };
        if let Some(problem) = problem {
            return Err(self.place.error(problem));
        }
        let file_name = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
        let files = self.files.iter().map(|path| file_name(path)).zip(&self.file_texts);
        let inline = (1..).map(|number| format!("guardian.rego[{number}]")).zip(&self.inline);
        let rules = files.chain(inline).map(|(name, text)| RegoSource { name, text: text.clone() });
        Ok(GuardianPolicy {
            rules: rules.collect(),
            judge: judge.map(JudgeDraft::compile).transpose()?,
            instructions: self.instructions.clone(),
            skip_hosts: inspected_hosts(&self.skip_hosts, groups, &[])?,
            content_hosts: inspected_hosts(&self.content_hosts, groups, unopened)?,
        })
    }
}

pub(crate) fn begin(draft: &mut Draft, place: &Place) {
    guardian(draft).place = place.clone();
}

pub(crate) const GUARDIAN: &[Key] = &[
    Key {
        name: "rules",
        about: "Rego files. An action is denied if a `deny` set in them is not empty.",
        shape: List(Text, |draft, value| {
            add(&mut guardian(draft).files, [value.path(value.trimmed()?)?])
        }),
    },
    Key {
        name: "rego",
        about: "The same as text, one module in each item.",
        shape: List(Verbatim, |draft, value| {
            add(&mut guardian(draft).inline, [value.text.to_owned()])
        }),
    },
    Key {
        name: "judge",
        about: "A model that is asked about what the rules let pass. It can only deny.",
        shape: Table(|draft, place| draft.begin_judge("guardian", place), judge_keys::ENDPOINT),
    },
    Key {
        name: "instructions",
        about: "What the judge should deny, beside what is out of scope or destructive.",
        shape: One(Text, |draft, value| match value.text.trim() {
            "" => Err(value.error("`instructions` is blank; write some or remove the key")),
            text => set(&mut guardian(draft).instructions, text),
        }),
    },
    Key {
        name: "skip_hosts",
        about: "Hosts whose traffic is not judged.",
        shape: List(Text, |draft, value| add_entries(&mut guardian(draft).skip_hosts, value)),
    },
    Key {
        name: "content_hosts",
        about: "Hosts whose requests the package declaw.platform.content is asked about.",
        shape: List(Text, |draft, value| add_entries(&mut guardian(draft).content_hosts, value)),
    },
];

fn guardian(draft: &mut Draft) -> &mut GuardianDraft {
    draft.guardian.get_or_insert_default()
}

fn serialize_digest<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&hex::encode(digest(&SHA256, text.as_bytes())))
}
