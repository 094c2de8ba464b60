//! The `[mcp]` table: which of a server's tools a client gets, and what a changed one leads to.

use std::path::Path;

use serde::Serialize;

use crate::draft::Draft;
use crate::error::PolicyError;
use crate::groups::Groups;
use crate::host::Destination;
use crate::keys::{add, set};
use crate::policy::Policy;
use crate::reader::Scalar::{Choice, Text};
use crate::reader::Shape::{List, One};
use crate::reader::{Key, Setting};
use crate::refusal::Refusal;
use crate::sandbox::label;

/// Stands for the client where a rule names hosts. No name under `.invalid` resolves.
const CLIENT_HOST: &str = "mcp-client.invalid";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct McpPolicy {
    /// The name that its pins are kept under. Absent for one made from its command.
    pub server: Option<String>,
    /// Empty for all.
    pub allow_tools: Vec<String>,
    pub deny_tools: Vec<String>,
    pub on_change: OnChange,
}

/// What becomes of a tool whose description is not the pinned one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OnChange {
    #[default]
    Flag,
    Block,
}

/// The flags of `stockade mcp`, as typed.
#[derive(Clone, Default)]
pub struct McpFlags {
    pub server: Option<String>,
    pub allow_tools: Vec<String>,
    pub deny_tools: Vec<String>,
    pub on_change: Option<String>,
}

impl McpPolicy {
    pub fn client() -> Destination {
        Destination::parse(CLIENT_HOST, 443).expect("it is a valid name")
    }

    /// A flag replaces a single value and adds to a list.
    pub fn with_flags(self, flags: &McpFlags) -> Result<Self, PolicyError> {
        let mut draft = Draft { mcp: Some(self), ..Draft::default() };
        let by_key: [(&str, &str, &[String]); 4] = [
            ("--server", "server", flags.server.as_slice()),
            ("--allow-tool", "allow_tools", &flags.allow_tools),
            ("--deny-tool", "deny_tools", &flags.deny_tools),
            ("--on-change", "on_change", flags.on_change.as_slice()),
        ];
        for (flag, key, values) in by_key {
            values.iter().try_for_each(|text| draft.apply_flag(flag, key, text, Path::new("")))?;
        }
        Ok(draft.mcp.unwrap_or_default())
    }

    /// May the client see and call this tool? Servers differ on case, so a denial ignores it.
    pub fn tool(&self, name: &str) -> Result<(), Refusal> {
        let loose = name.trim().to_lowercase();
        if let Some(entry) = self.deny_tools.iter().find(|at| covers(&at.to_lowercase(), &loose)) {
            let refusal = Refusal::new("tool-denied", "policy denies this tool");
            return Err(refusal.with_remedy(format!("take {entry} out of the denied tools")));
        }
        if !self.allow_tools.is_empty() && !self.allow_tools.iter().any(|at| covers(at, name)) {
            let refusal = Refusal::new("tool-not-allowed", "policy does not list this tool");
            return Err(refusal.with_remedy("add it with --allow-tool or mcp.allow_tools"));
        }
        Ok(())
    }
}

impl Policy {
    /// What a server's messages are checked under. With no `[injection]`, its defaults apply.
    pub fn for_mcp_client(&self) -> Policy {
        let mut policy = self.clone();
        policy.screening.injection = policy.screening.injection.or_else(|| {
            let defaults = Draft::from_toml("[injection]", Path::new(""))
                .and_then(|draft| draft.compile(&Groups::default()));
            defaults.expect("an empty table is valid").screening.injection
        });
        policy
    }
}

pub(crate) const MCP: &[Key] = &[
    Key {
        name: "server",
        about: "The name that pinned descriptions are kept under. The default is made from the command.",
        shape: One(Text, |draft, value| set(&mut table(draft).server, value.parse(label)?)),
    },
    Key {
        name: "allow_tools",
        about: "The only tools that the client gets; * stands for any text. The default is all.",
        shape: List(Text, |draft, value| add(&mut table(draft).allow_tools, names(value)?)),
    },
    Key {
        name: "deny_tools",
        about: "Tools that are hidden and refused, even if allowed; * stands for any text.",
        shape: List(Text, |draft, value| add(&mut table(draft).deny_tools, names(value)?)),
    },
    Key {
        name: "on_change",
        about: "What becomes of a description that changes after its first use.",
        shape: One(Choice(&["flag", "block"]), |draft, value| {
            table(draft).on_change =
                if value.text == "block" { OnChange::Block } else { OnChange::Flag };
            Ok(())
        }),
    },
];

pub(crate) fn table(draft: &mut Draft) -> &mut McpPolicy {
    draft.mcp.get_or_insert_default()
}

fn names(value: &Setting) -> Result<Vec<String>, PolicyError> {
    value.parse_each(|name| match name.contains(char::is_whitespace) {
        true => Err("a tool's name has no spaces; put commas between several"),
        false => Ok(name.to_owned()),
    })
}

/// In `pattern`, `*` stands for any text.
fn covers(pattern: &str, name: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let between = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    let in_order =
        |text| middle.split('*').try_fold(text, |rest: &str, part| Some(rest.split_once(part)?.1));
    between.and_then(in_order).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compiled(toml: &str) -> Result<McpPolicy, PolicyError> {
        let policy = Draft::from_toml(toml, Path::new("/p.toml"))?.compile(&Groups::default())?;
        Ok(policy.mcp.unwrap_or_default())
    }

    #[test]
    fn a_star_stands_for_any_text() {
        for (pattern, name) in [("a", "a"), ("*", ""), ("a*", "ab"), ("*b*d", "abcd")] {
            assert!(covers(pattern, name), "{pattern} {name}");
        }
        for (pattern, name) in [("a", "ab"), ("a*a", "a"), ("*c*b*", "abc")] {
            assert!(!covers(pattern, name), "{pattern} {name}");
        }
    }

    #[test]
    fn a_denial_wins_in_any_case_and_flags_add_to_the_file() {
        let flags =
            McpFlags { deny_tools: vec!["git_reset, git_add".into()], ..Default::default() };
        let policy = compiled("mcp.allow_tools = 'git_*'").unwrap().with_flags(&flags).unwrap();
        let rule = |name| policy.tool(name).err().map(|refusal| refusal.rule);
        assert_eq!(rule("git_log"), None);
        assert_eq!(rule("git_Reset ").as_deref(), Some("tool-denied"));
        assert_eq!(rule("Git_log").as_deref(), Some("tool-not-allowed"));
    }

    #[test]
    fn names_run_together_would_deny_nothing_and_are_refused() {
        let error = compiled("mcp.deny_tools = 'one two'").unwrap_err();
        assert!(error.to_string().contains("commas"), "{error}");
    }
}
