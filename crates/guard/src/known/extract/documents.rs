//! JSON, YAML, TOML and XML, each reduced to keys with values.

use quick_xml::events::Event as Xml;
use saphyr_parser::{Event as Yaml, Parser};
use serde_json::Value;
use toml::de::{DeTable, DeValue};
use zeroize::Zeroizing;

use super::harvest::Harvest;
use super::lines;
use super::names::Meaning;

/// The same as serde_json's limit.
const MAX_DEPTH: usize = 128;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Syntax {
    Json,
    Yaml,
    Toml,
    Xml,
}

/// Comments, templates and half-written files defeat the parsers, but not the line reader.
pub(super) fn read(syntax: Syntax, text: &str, harvest: &mut Harvest) {
    let looks_like_xml = text.trim_start().starts_with('<');
    if (syntax == Syntax::Xml && !looks_like_xml) || parse(syntax, text, harvest).is_none() {
        lines::read(text, harvest);
    } else {
        lines::read_comments(text, harvest);
    }
}

/// `None` if it does not parse to the end.
pub(super) fn parse(syntax: Syntax, text: &str, harvest: &mut Harvest) -> Option<()> {
    let mut walk = Walk { harvest, open: Vec::new() };
    match syntax {
        Syntax::Json => serde_json::Deserializer::from_str(text)
            .into_iter()
            .try_for_each(|value| walk.json("", &value.ok()?)),
        Syntax::Toml => walk.toml("", &DeValue::Table(DeTable::parse(text).ok()?.into_inner())),
        Syntax::Yaml => walk.yaml(text),
        Syntax::Xml => walk.xml(text),
    }
}

struct Walk<'a, 'b> {
    harvest: &'a mut Harvest<'b>,
    open: Vec<Group>,
}

/// A map, a list or an element.
#[derive(Default)]
struct Group {
    key: String,
    /// For `{name: DB_PASSWORD, value: ...}`, in either order.
    name: Option<String>,
    value: Option<Zeroizing<String>>,
}

impl Walk<'_, '_> {
    fn enter(&mut self, key: &str) -> Option<()> {
        self.open.push(Group { key: self.key_or_inherited(key).into(), ..Group::default() });
        (self.open.len() <= MAX_DEPTH).then_some(())
    }

    fn leave(&mut self) -> Option<()> {
        let Group { key, name, value } = self.open.pop()?;
        if let Some(value) = value {
            self.harvest.pair(&name.unwrap_or(key), &value);
        }
        Some(())
    }

    /// An item of a list has an empty key.
    fn scalar(&mut self, key: &str, value: &str) {
        let is = |word: &str| key.eq_ignore_ascii_case(word);
        match self.open.last_mut() {
            Some(group) if is("value") => return group.value = Some(Zeroizing::new(value.into())),
            Some(group) if is("name") || is("key") => group.name = Some(value.into()),
            _ => {}
        }
        let name = self.key_or_inherited(key).to_owned();
        let is_in_secrets = || Meaning::of(self.key_or_inherited("")) != Meaning::Nothing;
        match Meaning::of(&name) {
            // Composer's `"github-oauth": {"github.com": ...}`.
            Meaning::Nothing if key.contains('.') && is_in_secrets() => {
                self.harvest.judge(&name, Meaning::Doubtful, value);
            }
            meaning => self.harvest.judge(&name, meaning, value),
        }
    }

    fn key_or_inherited<'k>(&'k self, key: &'k str) -> &'k str {
        self.open.last().filter(|_| key.is_empty()).map_or(key, |group| &group.key)
    }

    fn json(&mut self, key: &str, value: &Value) -> Option<()> {
        match value {
            Value::String(text) => self.scalar(key, text),
            Value::Number(number) if number.is_u64() => self.scalar(key, &number.to_string()),
            Value::Array(items) => {
                self.enter(key)?;
                items.iter().try_for_each(|item| self.json("", item))?;
                self.leave()?;
            }
            Value::Object(fields) => {
                self.enter(key)?;
                fields.iter().try_for_each(|(key, value)| self.json(key, value))?;
                self.leave()?;
            }
            _ => {}
        }
        Some(())
    }

    fn toml(&mut self, key: &str, value: &DeValue) -> Option<()> {
        match value {
            DeValue::String(text) => self.scalar(key, text),
            DeValue::Array(items) => {
                self.enter(key)?;
                items.iter().try_for_each(|item| self.toml("", item.get_ref()))?;
                self.leave()?;
            }
            DeValue::Table(fields) => {
                self.enter(key)?;
                fields
                    .iter()
                    .try_for_each(|(key, value)| self.toml(key.get_ref(), value.get_ref()))?;
                self.leave()?;
            }
            _ => {}
        }
        Some(())
    }

    /// Aliases are not followed: the value was read at its anchor, and they can multiply.
    fn yaml(&mut self, text: &str) -> Option<()> {
        let (mut in_map, mut key) = (Vec::new(), None::<String>);
        for event in Parser::new_from_str(text) {
            match event.ok()?.0 {
                Yaml::Scalar(text, ..) if key.is_none() && in_map.last() == Some(&true) => {
                    key = Some(text.into());
                }
                // A tag, such as `!Ref` or `!vault`, makes it something other than the value.
                Yaml::Scalar(_, _, _, Some(tag)) if !tag.is_yaml_core_schema() => key = None,
                Yaml::Scalar(text, ..) => self.scalar(&key.take().unwrap_or_default(), &text),
                Yaml::Alias(_) => key = None,
                event @ (Yaml::MappingStart(..) | Yaml::SequenceStart(..)) => {
                    in_map.push(matches!(event, Yaml::MappingStart(..)));
                    self.enter(&key.take().unwrap_or_default())?;
                }
                Yaml::MappingEnd | Yaml::SequenceEnd => {
                    in_map.pop();
                    self.leave()?;
                }
                _ => {}
            }
        }
        Some(())
    }

    fn xml(&mut self, text: &str) -> Option<()> {
        let mut reader = quick_xml::Reader::from_str(text);
        // Where the latest element's content starts, until it proves to have children.
        let mut content = None;
        loop {
            let before = usize::try_from(reader.buffer_position()).ok()?;
            match reader.read_event().ok()? {
                ref event @ (Xml::Start(ref element) | Xml::Empty(ref element)) => {
                    self.enter(element.local_name().as_ref())?;
                    for attribute in element.attributes().flatten() {
                        self.scalar(
                            attribute.key.local_name().as_ref(),
                            &xml_text(&attribute.value),
                        );
                    }
                    content = usize::try_from(reader.buffer_position()).ok();
                    if matches!(event, Xml::Empty(_)) {
                        content = None;
                        self.leave()?;
                    }
                }
                Xml::End(_) => {
                    let inside = content.take().and_then(|start| text.get(start..before));
                    self.leave_element(inside.map(xml_text))?;
                }
                Xml::Eof => return Some(()),
                _ => {}
            }
        }
    }

    fn leave_element(&mut self, content: Option<Zeroizing<String>>) -> Option<()> {
        let group = self.open.last()?;
        let key = group.name.clone().unwrap_or_else(|| group.key.clone());
        self.leave()?;
        content.inspect(|content| self.scalar(&key, content));
        Some(())
    }
}

fn xml_text(written: &str) -> Zeroizing<String> {
    let written = written.trim();
    let literal = written.strip_prefix("<![CDATA[").and_then(|rest| rest.strip_suffix("]]>"));
    let unescaped = || quick_xml::escape::unescape(written).unwrap_or(written.into()).into_owned();
    Zeroizing::new(literal.map_or_else(unescaped, str::to_owned))
}
