//! The JSON or form body of a request to, or a reply from, a refresh endpoint. No I/O.

use bytes::Bytes;
use serde_json::Value;
use zeroize::{Zeroize, Zeroizing};

/// Its strings are zeroed on drop.
pub enum TokenBody {
    Json(Value),
    Form(Vec<(String, String)>),
}

impl TokenBody {
    /// Goes by content, since endpoints label these bodies loosely.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.trim_ascii();
        if let Ok(json @ (Value::Object(_) | Value::Array(_))) = serde_json::from_slice(bytes) {
            return Some(Self::Json(json));
        }
        let is_form = bytes.contains(&b'=')
            && bytes.iter().all(|byte| byte.is_ascii_graphic() && !b"<>\"".contains(byte));
        is_form.then(|| Self::Form(form_urlencoded::parse(bytes).into_owned().collect()))
    }

    /// Each string that is not empty, at any depth, with the name of its field.
    pub fn fields(&mut self) -> Vec<(&str, &mut String)> {
        let mut fields = Vec::new();
        match self {
            Self::Json(json) => collect("", json, &mut fields),
            Self::Form(pairs) => {
                fields.extend(pairs.iter_mut().map(|(name, value)| (name.as_str(), value)))
            }
        }
        fields.retain(|(_, value)| !value.is_empty());
        fields
    }

    pub fn to_bytes(&self) -> Bytes {
        let text = match self {
            Self::Json(json) => json.to_string(),
            Self::Form(pairs) => {
                form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
            }
        };
        Bytes::from_owner(Zeroizing::new(text.into_bytes()))
    }
}

impl Drop for TokenBody {
    fn drop(&mut self) {
        self.fields().into_iter().for_each(|(_, value)| value.zeroize());
    }
}

/// serde_json has already bounded the depth.
fn collect<'a>(name: &'a str, json: &'a mut Value, fields: &mut Vec<(&'a str, &'a mut String)>) {
    match json {
        Value::String(text) => fields.push((name, text)),
        Value::Array(items) => items.iter_mut().for_each(|item| collect(name, item, fields)),
        Value::Object(members) => {
            members.iter_mut().for_each(|(name, member)| collect(name, member, fields))
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replaced(text: &str) -> Option<Bytes> {
        let mut body = TokenBody::parse(text.as_bytes())?;
        body.fields()
            .into_iter()
            .filter(|(name, _)| *name == "t")
            .for_each(|(_, value)| *value = "a\"&b".into());
        Some(body.to_bytes())
    }

    #[test]
    fn fields_are_rewritten_in_the_format_they_came_in() {
        assert_eq!(
            replaced(r#"{"n":1,"u":[{"t":"x"}]}"#).unwrap(),
            r#"{"n":1,"u":[{"t":"a\"&b"}]}"#
        );
        assert_eq!(replaced("n=1&t=x\n").unwrap(), "n=1&t=a%22%26b");
    }

    #[test]
    fn other_formats_are_not_taken_for_forms() {
        for text in ["<t a=\"1\">x</t>", r#"{"t":"x=="#, "plain", ""] {
            assert_eq!(replaced(text), None, "{text}");
        }
    }
}
