//! What `auth-only` lets through: one login, in one shape, for the declared accounts.

use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde_json::Value;

use super::probes::probe_in;
use super::rate::Rate;
use crate::document::Members;

const MAX_BODY_BYTES: usize = 16 << 10;
/// Room for a form's anti-forgery token.
const MAX_VALUE_BYTES: usize = 2048;
const MAX_DEPTH: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Login {
    /// In upper case. With `GET`, the page itself may be read.
    pub methods: Vec<String>,
    pub account_field: String,
    pub accounts: Vec<String>,
    pub fields: Vec<String>,
    pub optional_fields: Vec<String>,
    pub rate: Rate,
}

impl Login {
    /// An error says what is wrong, and quotes nothing of the body.
    pub(super) fn check(&self, content_type: &str, body: &[u8]) -> Result<(), String> {
        let text = str::from_utf8(body).ok().filter(|text| text.len() <= MAX_BODY_BYTES);
        let text = text.ok_or("its body is not UTF-8 text of at most 16 KiB")?;
        let mut given = Vec::new();
        // Under another charset the origin would read other text than this check does.
        let content_type = content_type.to_ascii_lowercase().replace([' ', '"'], "");
        match content_type.trim_end_matches(";charset=utf-8") {
            "application/x-www-form-urlencoded" => read_form(text, &mut given),
            "application/json" => read_json(text, "", 0, &mut given),
            _ => return Err("its body is neither a form nor JSON".into()),
        }
        .ok_or("its body is not a plain set of fields")?;

        for (at, (name, value)) in given.iter().enumerate() {
            if !self.fields.contains(name) && !self.optional_fields.contains(name) {
                return Err("it has a field that is not declared".into());
            }
            if given[..at].iter().any(|(earlier, _)| earlier == name) {
                return Err(format!("it has the field {name} twice"));
            }
            let text = value.as_str().unwrap_or_default();
            if text.len() > MAX_VALUE_BYTES {
                return Err(format!("its field {name} is too long"));
            }
            if let Some(probe) = probe_in(text).filter(|_| *name != self.account_field) {
                return Err(format!("its field {name} looks like {probe}"));
            }
        }
        let text_of = |field: &String| given.iter().find(|(name, _)| name == field)?.1.as_str();
        if let Some(missing) = self.fields.iter().find(|field| text_of(field).is_none()) {
            return Err(format!("it has no text in the field {missing}"));
        }
        match self.accounts.iter().any(|own| text_of(&self.account_field) == Some(own)) {
            true => Ok(()),
            false => Err("it is not for a declared account".into()),
        }
    }
}

fn read_form(text: &str, fields: &mut Vec<(String, Value)>) -> Option<()> {
    let decode = |part: &str| {
        percent_decode_str(&part.replace('+', " ")).decode_utf8().ok().map(String::from)
    };
    // Some servers also split at `;`.
    for pair in text.split(['&', ';']) {
        let (name, value) = pair.split_once('=')?;
        fields.push((decode(name)?, decode(value)?.into()));
    }
    Some(())
}

/// A member of a nested object is named `outer.inner`.
fn read_json(
    text: &str,
    outer: &str,
    depth: usize,
    fields: &mut Vec<(String, Value)>,
) -> Option<()> {
    let Members(members) = serde_json::from_str(text).ok().filter(|_| depth < MAX_DEPTH)?;
    if members.is_empty() {
        return None;
    }
    for (name, value) in members {
        let name: String = serde_json::from_str(name.get()).ok()?;
        match value.get().as_bytes().first()? {
            b'{' => read_json(value.get(), &format!("{outer}{name}."), depth + 1, fields)?,
            b'[' => return None,
            _ => fields.push((format!("{outer}{name}"), serde_json::from_str(value.get()).ok()?)),
        }
    }
    Some(())
}
