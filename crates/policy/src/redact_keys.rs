//! The keys of `[redact]` and `[[transform]]`.

use crate::draft::Draft;
use crate::error::{Place, PolicyError};
use crate::keys::{add, add_entries, set};
use crate::reader::Scalar::{Choice, Flag, Text, Verbatim};
use crate::reader::Shape::{List, One, Tables};
use crate::reader::{Key, Setting};
use crate::redact::{
    CUSTOM_TYPE, Direction, NamesModel, PII_TYPES, ProviderTools, RedactAction, SECRET_TYPES,
};
use crate::redact_draft::TableDraft;

pub(crate) const REDACT: &[Key] = &[
    Key {
        name: "types",
        about: "What to look for: secrets (the default), pii, single types, or none.",
        shape: List(Choice(TYPE_WORDS), |draft, value| {
            add(draft.redact.types.get_or_insert_default(), types(value))
        }),
    },
    Key {
        name: "action",
        about: "What happens to what is found in a model request.",
        shape: One(Choice(&["redact", "block", "log"]), |draft, value| {
            draft.redact.policy.action = action(value);
            Ok(())
        }),
    },
    Key {
        name: "rehydrate",
        about: "Whether placeholders in replies are turned back into their values.",
        shape: One(Flag, |draft, value| {
            draft.redact.policy.rehydrate = value.text == "true";
            Ok(())
        }),
    },
    Key {
        name: "hosts",
        about: "Hosts whose requests are all treated like model requests.",
        shape: List(Text, |draft, value| add_entries(&mut draft.redact.hosts, value)),
    },
    Key {
        name: "exceptions",
        about: "Regular expressions. A value that one of them matches whole is left alone.",
        shape: List(Verbatim, |draft, value| {
            add(&mut draft.redact.policy.exceptions, [regex(value)?.to_string()])
        }),
    },
    Key {
        name: "names_model",
        about: "Finds names in prose: an installed model, a folder, or `none`. The default is the \
                one from `stockade setup models`, if it is there.",
        shape: One(Text, |draft, value| {
            let model = match value.trimmed()? {
                "none" => NamesModel::None,
                folder if folder.starts_with(['/', '.', '~']) => {
                    NamesModel::Folder(value.path(folder)?)
                }
                name => NamesModel::Installed(name.into()),
            };
            set(&mut draft.redact.policy.names_model, model)
        }),
    },
    Key {
        name: "provider_tools",
        about: "What happens to a model request that switches on a tool which the provider runs.",
        shape: One(Choice(&["log", "refuse", "allow"]), |draft, value| {
            draft.redact.policy.provider_tools = match value.text {
                "refuse" => ProviderTools::Refuse,
                "allow" => ProviderTools::Allow,
                _ => ProviderTools::Log,
            };
            Ok(())
        }),
    },
    Key {
        name: "rules",
        about: "Actions for some hosts only. The first rule that matches decides.",
        shape: Tables(|draft, place| begin(&mut draft.redact.rules, place), RULE),
    },
    Key {
        name: "allow",
        about: "Destinations to which a known secret may go as it is.",
        shape: Tables(|draft, place| begin(&mut draft.redact.allow, place), GRANT),
    },
    Key {
        name: "patterns",
        about: "Further things to look for.",
        shape: Tables(|draft, place| begin(&mut draft.redact.patterns, place), PATTERN),
    },
];

const RULE: &[Key] = &[
    Key {
        name: "hosts",
        about: "The hosts. The rule covers every request to them.",
        shape: List(Text, |draft, value| {
            add_entries(&mut last(&mut draft.redact.rules).hosts, value)
        }),
    },
    Key {
        name: "types",
        about: "The types. The default is redact.types.",
        shape: List(Choice(TYPE_WORDS.split_at(1).1), |draft, value| {
            add(&mut last(&mut draft.redact.rules).types, types(value))
        }),
    },
    Key {
        name: "action",
        about: "What happens to them there. The default is redact.action.",
        shape: One(Choice(&["redact", "block", "log", "allow"]), |draft, value| {
            set(&mut last(&mut draft.redact.rules).action, action(value))
        }),
    },
];

const GRANT: &[Key] = &[
    Key {
        name: "secrets",
        about: "Names of variables or keys, or files in the workspace. Never a value.",
        shape: List(Text, |draft, value| {
            let name = value.trimmed()?.trim_start_matches("./");
            add(&mut last(&mut draft.redact.allow).secrets, [name.to_owned()])
        }),
    },
    Key {
        name: "hosts",
        about: "Where they may go. This allows no connection by itself.",
        shape: List(Text, |draft, value| {
            add_entries(&mut last(&mut draft.redact.allow).hosts, value)
        }),
    },
];

const PATTERN: &[Key] = &[
    Key {
        name: "name",
        about: "The type in the log and, in capitals, in the placeholder.",
        shape: One(Text, |draft, value| {
            set(&mut last(&mut draft.redact.patterns).name, value.parse(type_name)?)
        }),
    },
    Key {
        name: "regex",
        about: "A regular expression for the value.",
        shape: One(Verbatim, |draft, value| {
            let regex = regex(value)?;
            if regex.is_match("") {
                return Err(value.error("this matches empty text; use + in place of *"));
            }
            set(&mut last(&mut draft.redact.patterns).regex, regex)
        }),
    },
];

pub(crate) const TRANSFORM: &[Key] = &[
    Key {
        name: "direction",
        about: "Whether requests (the default) or replies are changed.",
        shape: One(Choice(&["outbound", "inbound"]), |draft, value| {
            last(&mut draft.redact.transforms).direction =
                if value.text == "inbound" { Direction::Inbound } else { Direction::Outbound };
            Ok(())
        }),
    },
    Key {
        name: "regex",
        about: "A regular expression for the text to replace.",
        shape: One(Verbatim, |draft, value| {
            set(&mut last(&mut draft.redact.transforms).regex, regex(value)?)
        }),
    },
    Key {
        name: "replace",
        about: "What takes its place. $1 and ${name} stand for groups.",
        shape: One(Verbatim, |draft, value| {
            set(&mut last(&mut draft.redact.transforms).replace, value.text)
        }),
    },
    Key {
        name: "hosts",
        about: "Where it applies. The default is every model request.",
        shape: List(Text, |draft, value| {
            add_entries(&mut last(&mut draft.redact.transforms).hosts, value)
        }),
    },
];

pub(crate) fn begin_transform(draft: &mut Draft, place: &Place) {
    begin(&mut draft.redact.transforms, place);
}

fn begin(tables: &mut Vec<TableDraft>, place: &Place) {
    tables.push(TableDraft { place: place.clone(), ..TableDraft::default() });
}

fn last(tables: &mut [TableDraft]) -> &mut TableDraft {
    tables.last_mut().expect("begin runs before a table's keys")
}

fn types(value: &Setting) -> Vec<&'static str> {
    match value.text {
        "secrets" => SECRET_TYPES.into(),
        "pii" => PII_TYPES.into(),
        "none" => Vec::new(),
        word => TYPE_WORDS.iter().copied().filter(|name| *name == word).collect(),
    }
}

fn action(value: &Setting) -> RedactAction {
    match value.text {
        "allow" => RedactAction::Allow,
        "log" => RedactAction::Log,
        "block" => RedactAction::Block,
        _ => RedactAction::Redact,
    }
}

fn regex(value: &Setting) -> Result<regex::Regex, PolicyError> {
    if value.text.is_empty() {
        return Err(value.error(format!("`{}` is blank; give a value or remove it", value.key)));
    }
    regex::Regex::new(value.text).map_err(|error| {
        let message = error.to_string();
        let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
        value.error(format!("this is not a usable regular expression: {cause}"))
    })
}

fn type_name(text: &str) -> Result<String, String> {
    let name = text.to_ascii_lowercase().replace(['-', ' '], "_");
    let is_valid = name.len() <= MAX_TYPE_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_valid.then_some(name).ok_or_else(|| {
        format!("a name is a letter, then letters, digits and `_`: {MAX_TYPE_NAME_BYTES} at most")
    })
}

const MAX_TYPE_NAME_BYTES: usize = 32;
/// `none` comes first, since a rule cannot use it.
const TYPE_WORDS: &[&str] = &[
    "none",
    "secrets",
    "pii",
    "api_key",
    "credential",
    "private_key",
    "email",
    "phone",
    "credit_card",
    "ssn",
    "iban",
    "ip_address",
    "person_name",
    "address",
    CUSTOM_TYPE,
];
