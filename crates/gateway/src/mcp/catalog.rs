//! What a server says that it offers: narrowed by policy, and compared with its pins.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use ring::digest::{SHA256, digest};
use stockade_guard::body::{Edit, Value};
use stockade_policy::{McpPolicy, OnChange};
use stockade_store::pins::{Definition, MAX_PINS, PinFile, Standing};
use stockade_store::{Event, Kind, StorageError, Verdict, escape};

use super::message::MAX_NAME_BYTES;
use super::{Delivery, malformed};
use crate::gateway::Core;
use crate::rejection::Rejection;
use crate::stages::screening::McpChecks;
use crate::sync::lock;

/// One tool with its schemas. It is parsed whole, to be put in one spelling.
const MAX_DEFINITION_BYTES: usize = 256 << 10;
/// Of one definition, for review. The digest covers all of it.
const MAX_KEPT_BYTES: usize = 32 << 10;
const CHANGED: &str = "description-changed";
pub(super) const WITHHELD: &str =
    "[Removed by Stockade: these instructions changed after their first use]";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sort {
    Tool,
    Prompt,
    Instructions,
}

pub struct Catalog {
    core: Arc<Core>,
    checks: McpChecks,
    policy: McpPolicy,
    pins: PinFile,
    /// The sorts whose first list has more pages to come.
    first_lists: Mutex<HashSet<Sort>>,
}

pub(super) struct Item<'a> {
    pub name: String,
    pub value: Value<'a>,
}

impl Sort {
    pub fn listed_by(method: &str) -> Option<Self> {
        match method {
            "tools/list" => Some(Self::Tool),
            "prompts/list" => Some(Self::Prompt),
            "initialize" | "server/discover" => Some(Self::Instructions),
            _ => None,
        }
    }

    /// Its name in pins and events, and the field of a result that holds it.
    pub(super) fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Tool => ("tool", "tools"),
            Self::Prompt => ("prompt", "prompts"),
            Self::Instructions => ("server", "instructions"),
        }
    }

    pub(super) fn key(self, name: &str) -> String {
        format!("{}:{name}", self.words().0)
    }

    pub(super) fn items(self, field: Option<Value<'_>>) -> Result<Vec<Item<'_>>, &'static str> {
        if self == Self::Instructions {
            let item = |value| Item { name: self.words().1.into(), value };
            return Ok(field.into_iter().map(item).collect());
        }
        let list = field.filter(|list| list.is_array()).ok_or("it holds no list")?;
        if list.items().count() > MAX_PINS {
            return Err("its list is too long");
        }
        let mut names = HashSet::new();
        let items = list.items().map(|value| {
            let name = value.text_at("name").filter(|name| name.len() <= MAX_NAME_BYTES);
            let name = name.ok_or("an item of its list has no name, or too long a one")?;
            // The second could be the pinned one, and cover for the first.
            let is_new = names.insert(name.clone());
            is_new.then(|| Item { name: name.into(), value }).ok_or("its list repeats a name")
        });
        items.collect()
    }

    /// Leaves only `kept` in `field`. Instructions are one item, so they go whole.
    pub(super) fn narrow(self, field: Value, kept: &[&str]) -> Edit {
        let text = match self {
            Self::Instructions if field.is_string() => WITHHELD.into(),
            Self::Instructions => "null".into(),
            _ => format!("[{}]", kept.join(",")),
        };
        Edit { range: field.range(), text }
    }
}

impl Item<'_> {
    /// It in one spelling, and the digest of that.
    pub(super) fn canonical(&self) -> Option<(serde_json::Value, String)> {
        let quote = if self.value.is_string() { "\"" } else { "" };
        let raw = Some(self.value.raw()).filter(|raw| raw.len() <= MAX_DEFINITION_BYTES)?;
        let mut parsed: serde_json::Value =
            serde_json::from_str(&[quote, raw, quote].concat()).ok()?;
        parsed.sort_all_objects();
        let digest = hex::encode(digest(&SHA256, parsed.to_string().as_bytes()));
        Some((parsed, digest))
    }
}

impl Catalog {
    pub fn new(core: Arc<Core>, checks: McpChecks, policy: McpPolicy, pins: PinFile) -> Self {
        Self { core, checks, policy, pins, first_lists: Mutex::default() }
    }

    /// Reads the pins afresh, so that an accepted change holds in a server that is running.
    pub fn permit_call(&self, tool: &str) -> Result<(), Rejection> {
        self.policy.tool(tool)?;
        if self.policy.on_change == OnChange::Block {
            let pins = self.pins.read().map_err(unavailable)?;
            if pins.listed.contains(Sort::Tool.words().0)
                && !pins.vouches_for(&Sort::Tool.key(tool))
            {
                let reason = "this tool is new, or its description changed after its first use";
                return Err(Rejection::refused(CHANGED, reason).remedy(self.remedy()));
            }
        }
        Ok(())
    }

    /// Returns the edit that takes out of `result` what the client may not have.
    pub fn review(
        &self,
        sort: Sort,
        result: Value,
        continues: bool,
        out: &mut Vec<Delivery>,
    ) -> Result<Option<Edit>, Rejection> {
        let field = result.get(sort.words().1);
        let items = sort.items(field).map_err(|why| malformed("server", why))?;
        // Denied tools are pinned too, so that allowing one later does not make it new.
        let standings = self.compare(sort, &items, continues)?;
        let (mut kept, mut hidden) = (Vec::new(), Vec::new());
        for (item, standing) in items.iter().zip(standings) {
            if sort == Sort::Tool && self.policy.tool(&item.name).is_err() {
                hidden.push(&*item.name);
            } else if self.passes(sort, item, standing, out) {
                kept.push(item.value.raw());
            }
        }
        if !hidden.is_empty() {
            let event = Event::new(Kind::Mcp, Verdict::Redact, "tools-hidden");
            self.core.recorder.note(event.detail("tools", hidden.join(", ")));
        }
        Ok(field.filter(|_| kept.len() < items.len()).map(|field| sort.narrow(field, &kept)))
    }

    fn compare(
        &self,
        sort: Sort,
        items: &[Item],
        continues: bool,
    ) -> Result<Vec<Standing>, Rejection> {
        let definitions: Result<Vec<_>, _> = items.iter().map(|item| self.define(item)).collect();
        let (definitions, mut first_lists) = (definitions?, lock(&self.first_lists));
        let standings = self.pins.update(|pins| {
            if pins.listed.insert(sort.words().0.into()) {
                first_lists.insert(sort);
            } else if !continues {
                first_lists.remove(&sort);
            }
            let is_first = first_lists.contains(&sort);
            let seen = items.iter().zip(definitions);
            Vec::from_iter(seen.map(|(at, seen)| pins.compare(&sort.key(&at.name), seen, is_first)))
        });
        let standings = standings.map_err(unavailable)?;
        let pinned = standings.iter().filter(|standing| **standing == Standing::First).count();
        if pinned > 0 {
            let event = self.event(Verdict::Allow, "pinned").detail("sort", sort.words().0);
            self.core.recorder.note(event.detail("items", pinned));
        }
        Ok(standings)
    }

    fn define(&self, item: &Item) -> Result<Definition, Rejection> {
        let (parsed, digest) = item
            .canonical()
            .ok_or_else(|| malformed("server", "a description is too large, or not valid text"))?;
        let mut text = self.checks.masked(&format!("{parsed:#}"));
        if text.len() > MAX_KEPT_BYTES {
            text.truncate(text.floor_char_boundary(MAX_KEPT_BYTES));
            text += &format!("\n(the rest is not kept; the whole has the digest {digest})");
        }
        Ok(Definition { digest, text })
    }

    /// Tells of an item that is not as it was pinned.
    fn passes(&self, sort: Sort, item: &Item, standing: Standing, out: &mut Vec<Delivery>) -> bool {
        let (change, happened) = match standing {
            Standing::First | Standing::Same => return true,
            Standing::Changed => ("changed", "changed after its first use"),
            Standing::Added => ("added", "was not there at first use"),
        };
        let passes = self.policy.on_change == OnChange::Flag;
        let (key, remedy) = (sort.key(&item.name), self.remedy());
        let event = self.event(if passes { Verdict::Flag } else { Verdict::Deny }, CHANGED);
        let event = event.detail("item", &*key).detail("change", change).detail("remedy", &*remedy);
        self.core.recorder.note(event);
        let fate = if passes { "" } else { ", and is withheld" };
        let notice = format!("warning: {} {happened}{fate}; {remedy}", self.checks.masked(&key));
        out.push(Delivery::Notice(escape(&notice)));
        passes
    }

    fn event(&self, verdict: Verdict, rule: &str) -> Event {
        Event::new(Kind::Mcp, verdict, rule).detail("server", self.pins.server())
    }

    fn remedy(&self) -> String {
        format!("review it with `stockade mcp accept {}`", self.pins.server())
    }
}

fn unavailable(error: StorageError) -> Rejection {
    Rejection::unavailable("pins-unavailable", format!("the server's pins cannot be used: {error}"))
}
