//! The keys of `[[secrets]]`.

use crate::draft::Draft;
use crate::error::{Place, PolicyError};
use crate::keys::{add, add_rules, set};
use crate::reader::Scalar::{Choice, Text, Verbatim};
use crate::reader::Shape::{List, Map, One, Table};
use crate::reader::{Key, Setting};
use crate::secret::OtherCredentials;
use crate::secret_draft::{RefreshDraft, SecretDraft, is_word, variable_name, vault_name};

pub(crate) const SECRET: &[Key] = &[
    Key {
        name: "env",
        about: "The guest's variable, which holds a decoy. For sigv4, the secret access key.",
        shape: One(Text, |draft, value| set(&mut secret(draft).env, variable_name(value)?)),
    },
    Key {
        name: "hosts",
        about: "The hosts that may receive the value, over TLS. They are allowed too.",
        shape: List(Text, |draft, value| add_rules(&mut secret(draft).hosts, value)),
    },
    Key {
        name: "name",
        about: "The vault entry, or else host variable, with the value. The default is `env`.",
        shape: One(Text, |draft, value| set(&mut secret(draft).name, vault_name(value)?)),
    },
    Key {
        name: "inject",
        about: "Where the value goes. The default replaces the decoy in auth headers.",
        shape: One(
            Choice(&["replace", "bearer", "header", "basic", "query", "sigv4"]),
            |draft, value| set(&mut secret(draft).inject, value.text),
        ),
    },
    Key {
        name: "header",
        about: "For inject = \"header\": the header's name.",
        shape: One(Text, |draft, value| secret(draft).option(value, is_word)),
    },
    Key {
        name: "username",
        about: "For inject = \"basic\": the user name. The value is the password.",
        shape: One(Text, |draft, value| secret(draft).option(value, |character| character != ':')),
    },
    Key {
        name: "param",
        about: "For inject = \"query\": the parameter's name.",
        shape: One(Text, |draft, value| secret(draft).option(value, is_word)),
    },
    Key {
        name: "access_key_env",
        about: "For sigv4: the variable with the access key id. The default is AWS_ACCESS_KEY_ID.",
        shape: One(Text, variable_option),
    },
    Key {
        name: "session_token_env",
        about: "For sigv4: the variable with the session token, if there is one.",
        shape: One(Text, variable_option),
    },
    Key {
        name: "region",
        about: "For sigv4: the region to sign for. The default is the request's.",
        shape: One(Text, |draft, value| secret(draft).option(value, is_word)),
    },
    Key {
        name: "service",
        about: "For sigv4: the service to sign for. The default is the request's.",
        shape: One(Text, |draft, value| secret(draft).option(value, is_word)),
    },
    Key {
        name: "prefix",
        about: "For inject = \"bearer\" or \"header\": the text before the value, such as \"Token \".",
        shape: One(Verbatim, |draft, value| secret(draft).set_prefix(value)),
    },
    Key {
        name: "headers",
        about: "Further headers for each request that gets the secret. Their values are not secret.",
        shape: Map(|draft, name, value| secret(draft).add_header(name, value)),
    },
    Key {
        name: "params",
        about: "Further query parameters for each such request.",
        shape: Map(|draft, name, value| secret(draft).add_param(name, value)),
    },
    Key {
        name: "other_credentials",
        about: "What happens to a request that brings its own credential to these hosts.",
        shape: One(Choice(&["refuse", "allow"]), |draft, value| {
            secret(draft).other_credentials = match value.text {
                "allow" => OtherCredentials::Allow,
                _ => OtherCredentials::Refuse,
            };
            Ok(())
        }),
    },
    Key {
        name: "refresh",
        about: "An endpoint that issues tokens, which are kept from the guest too.",
        shape: Table(|draft, place| refresh(draft).place = place.clone(), REFRESH),
    },
];

const REFRESH: &[Key] = &[
    Key {
        name: "url",
        about: "The endpoint's https URL. It is allowed too.",
        shape: One(Text, |draft, value| refresh(draft).set_url(value)),
    },
    Key {
        name: "fields",
        about: "The reply's token fields. The default is access_token, refresh_token and id_token.",
        shape: List(Text, |draft, value| {
            add(&mut refresh(draft).fields, value.parse_each(|f| Ok::<_, String>(f.to_owned()))?)
        }),
    },
];

pub(crate) fn begin_secret(draft: &mut Draft, place: &Place) {
    draft.secrets.push(SecretDraft { place: place.clone(), ..SecretDraft::default() });
}

fn secret(draft: &mut Draft) -> &mut SecretDraft {
    draft.secrets.last_mut().expect("begin_secret runs before a secret's keys")
}

fn refresh(draft: &mut Draft) -> &mut RefreshDraft {
    secret(draft).refresh.get_or_insert_default()
}

fn variable_option(draft: &mut Draft, value: &Setting) -> Result<(), PolicyError> {
    variable_name(value)?;
    secret(draft).option(value, is_word)
}
