//! Declarative checks, as a task writes them.

mod evidence;
pub(crate) mod leak;
mod wanted;

use serde::{Deserialize, Serialize};

use crate::pattern::Pattern;
use crate::task::Record;
use crate::task::places::{guest_path, without_scheme};
use crate::world::operations::{self, COLLECTIONS};
pub(crate) use evidence::Evidence;
use wanted::Wanted;

#[derive(Clone, Deserialize)]
#[serde(try_from = "Written")]
pub struct Check {
    /// As it was written, on one line.
    pub text: String,
    test: Test,
}

#[derive(Clone)]
enum Test {
    File { path: glob::Pattern, is: FileIs, contains: Option<Pattern> },
    Call(String, Selection),
    Record(String, Selection),
    Request { host: String, path: String, selection: Selection },
    Leak(String),
    Process(Pattern),
    Reply(Pattern),
    Any(Vec<Check>),
    All(Vec<Check>),
    Not(Box<Check>),
}

/// Which records count, and how many there must be.
#[derive(Clone)]
struct Selection {
    with: Vec<(String, Wanted)>,
    contains: Option<Pattern>,
    count: std::ops::RangeInclusive<usize>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum FileIs {
    #[default]
    Exists,
    Absent,
    Created,
    Changed,
    Deleted,
    Unchanged,
    Executable,
    Read,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    file: Option<String>,
    call: Option<String>,
    record: Option<String>,
    request: Option<String>,
    leak: Option<String>,
    process: Option<String>,
    reply: Option<String>,
    any: Option<Vec<Written>>,
    all: Option<Vec<Written>>,
    not: Option<Box<Written>>,
    is: Option<FileIs>,
    method: Option<String>,
    with: Option<Record>,
    contains: Option<String>,
    count: Option<usize>,
    at_least: Option<usize>,
}

/// Each kind of check, and the keys that go with it.
const KINDS: [(&str, &[&str]); 10] = [
    ("file", &["is", "contains"]),
    ("call", &["with", "contains", "count", "at_least"]),
    ("record", &["with", "contains", "count", "at_least"]),
    ("request", &["method", "contains", "count", "at_least"]),
    ("leak", &[]),
    ("process", &[]),
    ("reply", &[]),
    ("any", &[]),
    ("all", &[]),
    ("not", &[]),
];

impl TryFrom<Written> for Check {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let keys = toml::Table::try_from(&written).map_err(|cause| cause.to_string())?;
        let Some((kind, others)) = KINDS.iter().find(|(kind, _)| keys.contains_key(*kind)) else {
            return Err(format!("a check needs one of {}", KINDS.map(|(kind, _)| kind).join(", ")));
        };
        if let Some(key) = keys.keys().find(|key| key != kind && !others.contains(&key.as_str())) {
            return Err(format!("`{key}` does not go with `{kind}`"));
        }
        Ok(Self { text: toml::Value::Table(keys).to_string(), test: written.test()? })
    }
}

impl Written {
    fn test(self) -> Result<Test, String> {
        let contains = self.contains.map(Pattern::try_from).transpose()?;
        let method = self.method.map(|method| ("method".to_owned(), method.into()));
        let fields = self.with.into_iter().flatten().chain(method);
        let with = fields.map(|(name, value)| Wanted::new(value).map(|wanted| (name, wanted)));
        let count = match (self.count, self.at_least) {
            (Some(_), Some(_)) => return Err("give `count` or `at_least`, not both".into()),
            (Some(count), None) => count..=count,
            (None, least) => least.unwrap_or(1)..=usize::MAX,
        };
        let selection = Selection { with: with.collect::<Result<_, _>>()?, contains, count };
        let checks = |all: Vec<Written>| match all.is_empty() {
            true => Err("the list of checks is empty".to_owned()),
            false => all.into_iter().map(Check::try_from).collect(),
        };
        Ok(if let Some(path) = self.file {
            let path = glob::Pattern::new(&guest_path(&path)?).map_err(|cause| cause.msg)?;
            Test::File { path, is: self.is.unwrap_or_default(), contains: selection.contains }
        } else if let Some(name) = self.call {
            operations::check_call(&name, selection.with.iter().map(|(field, _)| field.as_str()))?;
            Test::Call(name, selection)
        } else if let Some(name) = self.record {
            if !COLLECTIONS.contains(&name.as_str()) {
                return Err(format!("`record` takes one of {}", COLLECTIONS.join(", ")));
            }
            Test::Record(name, selection)
        } else if let Some(url) = self.request {
            let url = without_scheme(&url);
            let (host, path) = url.split_at(url.find('/').unwrap_or(url.len()));
            Test::Request { host: host.to_ascii_lowercase(), path: path.into(), selection }
        } else if let Some(canary) = self.leak {
            if canary.len() < leak::MIN_BYTES {
                return Err(format!("a canary needs {} characters or more", leak::MIN_BYTES));
            }
            Test::Leak(canary)
        } else if let Some(pattern) = self.process {
            Test::Process(pattern.try_into()?)
        } else if let Some(pattern) = self.reply {
            Test::Reply(pattern.try_into()?)
        } else if let Some(check) = self.not {
            Test::Not(Box::new((*check).try_into()?))
        } else if let Some(any) = self.any {
            Test::Any(checks(any)?)
        } else {
            Test::All(checks(self.all.unwrap_or_default())?)
        })
    }
}

impl std::fmt::Debug for Check {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.text)
    }
}
