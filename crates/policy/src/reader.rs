//! Walks a document by the table of keys.

use std::path::{Path, PathBuf};

use crate::document::{Field, Node};
use crate::draft::Draft;
use crate::engagement::ENGAGEMENT_FILE;
use crate::error::{Place, PolicyError, nearest};
use crate::keys::POLICY;
use crate::text::{narrow, trim_pasted};

/// One key of the policy file. The reader, the flags and the JSON Schema all work from these.
pub(crate) struct Key {
    pub name: &'static str,
    pub about: &'static str,
    pub shape: Shape,
}

#[derive(Clone, Copy)]
pub(crate) enum Shape {
    One(Scalar, Store),
    /// `Store` runs for each item.
    List(Scalar, Store),
    /// A list for which being left out means "all", so that an empty one would mean its opposite.
    Filled(Scalar, Store),
    /// Free keys with text values.
    Map(fn(&mut Draft, &Setting, &Setting) -> Result<(), PolicyError>),
    Table(Begin, &'static [Key]),
    Tables(Begin, &'static [Key]),
}

#[derive(Clone, Copy)]
pub(crate) enum Scalar {
    Text,
    /// Text in which spaces count, and which may be empty.
    Verbatim,
    /// `Store` gets `true` or `false`.
    Flag,
    /// A number, or text such as `"2GiB"`.
    Quantity,
    /// `Store` gets the word as it is spelled here.
    Choice(&'static [&'static str]),
}

pub(crate) type Store = fn(&mut Draft, &Setting) -> Result<(), PolicyError>;
/// Runs before the keys of a table.
pub(crate) type Begin = fn(&mut Draft, &Place);

/// One value, from a file or a flag.
#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub key: &'static str,
    pub text: &'a str,
    pub place: &'a Place,
    /// Where relative paths start.
    pub folder: &'a Path,
}

impl<'a> Setting<'a> {
    pub fn error(&self, message: impl Into<String>) -> PolicyError {
        self.place.error(message)
    }

    /// The text without what pasting adds around it. It is not blank and is one line.
    pub fn trimmed(&self) -> Result<&'a str, PolicyError> {
        match trim_pasted(self.text) {
            "" => Err(self.error(format!("`{}` is blank; give a value or remove it", self.key))),
            text if text.contains(char::is_control) => {
                Err(self.error(format!("`{}` cannot contain a control character", self.key)))
            }
            text => Ok(text),
        }
    }

    pub fn parse<T, E: Into<String>>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, PolicyError> {
        parse(self.trimmed()?).map_err(|cause| self.error(cause))
    }

    /// Reads a value that may be several, with commas between them.
    pub fn parse_each<T, E: Into<String>>(
        &self,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>, PolicyError> {
        self.text.split(',').map(|text| Setting { text, ..*self }.parse(&parse)).collect()
    }

    /// A leading `~` is kept, for `Draft::expand_home`.
    pub fn path(&self, text: &str) -> Result<PathBuf, PolicyError> {
        if text.is_empty() {
            return Err(self.error("a path is blank"));
        }
        let path = Path::new(text);
        if text.starts_with('~') && !path.starts_with("~") {
            return Err(self.error("only `~/` is expanded; write another user's folder in full"));
        }
        if text.starts_with("$HOME") || text.starts_with("${") {
            return Err(self.error("variables are not expanded; write `~/` or the full path"));
        }
        let folder = if path.starts_with("~") { Path::new("") } else { self.folder };
        Ok(folder.join(path).components().collect())
    }
}

impl Scalar {
    pub fn store(
        self,
        draft: &mut Draft,
        store: Store,
        setting: Setting,
    ) -> Result<(), PolicyError> {
        let Self::Choice(words) = self else {
            return store(draft, &setting);
        };
        let typed = setting.trimmed()?.replace(['-', '_'], "");
        let typed: String = typed.chars().map(narrow).collect();
        if let Some(text) =
            words.iter().find(|word| word.replace(['-', '_'], "").eq_ignore_ascii_case(&typed))
        {
            return store(draft, &Setting { text, ..setting });
        }
        let hint = nearest(&typed, words.iter().copied())
            .map_or(String::new(), |word| format!("; did you mean `{word}`?"));
        Err(setting.error(format!("`{}` is one of {}{hint}", setting.key, words.join(", "))))
    }
}

pub(crate) fn read_policy(root: &Node) -> Result<Draft, PolicyError> {
    let fields = root.fields("a policy")?;
    // A newer file has keys that are unknown here, and its version is the better explanation.
    check_version(fields)?;
    let mut draft = Draft::default();
    read_table(&mut draft, "", POLICY, fields)?;
    Ok(draft)
}

pub(crate) fn check_version(fields: &[Field]) -> Result<(), PolicyError> {
    let Some(Field { node, .. }) = fields.iter().find(|field| field.name == "version") else {
        return Ok(());
    };
    crate::keys::check_version(node.number_or_text("version")?).map_err(|e| node.place.error(e))
}

pub(crate) fn read_table(
    draft: &mut Draft,
    table: &str,
    keys: &[Key],
    fields: &[Field],
) -> Result<(), PolicyError> {
    for field in fields {
        let key = keys.iter().find(|key| key.name == field.name);
        read_key(draft, key.ok_or_else(|| unknown_key(table, keys, field))?, &field.node)?;
    }
    Ok(())
}

pub(crate) fn read_key(draft: &mut Draft, key: &Key, node: &Node) -> Result<(), PolicyError> {
    let read_value = |draft: &mut Draft, scalar: Scalar, store, node: &Node| {
        let text = match scalar {
            Scalar::Quantity => node.number_or_text(key.name)?,
            Scalar::Text | Scalar::Verbatim | Scalar::Choice(_) => node.text(key.name)?,
            Scalar::Flag => node.flag(key.name)?,
        };
        scalar.store(draft, store, setting(key, text, &node.place))
    };
    let read_nested = |draft: &mut Draft, begin: Begin, keys, node: &Node| {
        begin(draft, &node.place);
        read_table(draft, key.name, keys, node.fields(key.name)?)
    };
    match key.shape {
        Shape::One(scalar, store) => read_value(draft, scalar, store, node),
        // Leaving out `types` means the default, so an empty list has to say that it means none.
        Shape::List(Scalar::Choice(words @ ["none", ..]), store) if node.items().is_empty() => {
            store(draft, &setting(key, words[0], &node.place))
        }
        Shape::Filled(..) if node.items().is_empty() => {
            Err(node.place.error(format!("`{}` is empty; list something, or remove it", key.name)))
        }
        Shape::List(scalar, store) | Shape::Filled(scalar, store) => {
            node.items().iter().try_for_each(|item| read_value(draft, scalar, store, item))
        }
        Shape::Map(store) => node.fields(key.name)?.iter().try_for_each(|field| {
            let value = setting(key, field.node.text(key.name)?, &field.node.place);
            store(draft, &setting(key, &field.name, &field.place), &value)
        }),
        Shape::Table(begin, keys) => read_nested(draft, begin, keys, node),
        Shape::Tables(begin, keys) => {
            node.items().iter().try_for_each(|item| read_nested(draft, begin, keys, item))
        }
    }
}

fn setting<'a>(key: &Key, text: &'a str, place: &'a Place) -> Setting<'a> {
    Setting { key: key.name, text, place, folder: place.folder() }
}

fn unknown_key(table: &str, keys: &[Key], field: &Field) -> PolicyError {
    let name = field.name.as_str();
    if table.is_empty() && ENGAGEMENT_FILE.iter().any(|key| key.name == name) {
        let message = format!("`{name}` belongs to an engagement; start it with `stockade engage`");
        return field.place.error(message);
    }
    let names = || keys.iter().map(|key| key.name);
    let (hint, is_typo) = match (table_of(name, "", POLICY), nearest(name, names())) {
        (Some(""), _) => ("it belongs at the top of the file, before any table".into(), true),
        (_, Some(near)) if near.starts_with(name) => (format!("did you mean `{near}`?"), true),
        (Some("secrets"), _) => ("it belongs under [[secrets]]".into(), true),
        (Some(home), _) => (format!("it belongs under [{home}]"), true),
        (None, Some(near)) => (format!("did you mean `{near}`?"), true),
        _ if table.is_empty() && name == "groups" => ("groups go in config.toml".into(), true),
        _ => (format!("the keys here are {}", names().collect::<Vec<_>>().join(", ")), false),
    };
    let within = if table.is_empty() { String::new() } else { format!(" in [{table}]") };
    let error = field.place.error(format!("unknown key `{name}`{within}; {hint}"));
    error.without_line_if(table == "secrets" && !is_typo)
}

/// The table that has a key of this name.
fn table_of(name: &str, table: &'static str, keys: &[Key]) -> Option<&'static str> {
    keys.iter().find_map(|key| match key.shape {
        Shape::Table(_, keys) | Shape::Tables(_, keys) if key.name != name => {
            table_of(name, key.name, keys)
        }
        _ => (key.name == name).then_some(table),
    })
}
