//! One spelling for each JSON value, so that a signature survives a formatter.

use std::collections::BTreeMap;

use serde::de::Error;
use serde_json::value::RawValue;

/// Twice what serde_json parses, so whatever a trial holds can be signed.
const MAX_DEPTH: usize = 256;

/// No spaces, keys in order, and strings and numbers written afresh.
pub fn spell(value: &RawValue) -> serde_json::Result<Vec<u8>> {
    let mut spelled = Vec::with_capacity(value.get().len());
    write(value, MAX_DEPTH, &mut spelled)?;
    Ok(spelled)
}

fn write(value: &RawValue, room: usize, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let room = room.checked_sub(1).ok_or_else(|| Error::custom("it is nested too deeply"))?;
    let text = value.get();
    match text.as_bytes().first() {
        Some(b'{') => {
            out.push(b'{');
            let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
            for (index, (key, field)) in fields.into_iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                serde_json::to_writer(&mut *out, &key)?;
                out.push(b':');
                write(field, room, out)?;
            }
            out.push(b'}');
        }
        Some(b'[') => {
            out.push(b'[');
            let items: Vec<&RawValue> = serde_json::from_str(text)?;
            for (index, item) in items.into_iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write(item, room, out)?;
            }
            out.push(b']');
        }
        Some(b'"') => serde_json::to_writer(out, &serde_json::from_str::<String>(text)?)?,
        // The standard library reads a fraction exactly; serde_json may miss by a bit.
        _ => match text.parse::<f64>() {
            Ok(number) if text.contains(['.', 'e', 'E']) => out.extend(number.to_string().bytes()),
            _ => out.extend(text.bytes()),
        },
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelled(text: &str) -> serde_json::Result<String> {
        Ok(String::from_utf8(spell(serde_json::from_str(text)?)?).unwrap())
    }

    #[test]
    fn spellings_of_one_value_agree() {
        let text = "{ \"b\": [1.0, 5e-1, true, null],\r\n \"\\u0061\": \"\\u00e9\\/\\n\" }";
        assert_eq!(spelled(text).unwrap(), r#"{"a":"é/\n","b":[1,0.5,true,null]}"#);
    }

    #[test]
    fn long_integers_stay_apart() {
        assert_eq!(spelled("6217001234567890123").unwrap(), "6217001234567890123");
    }

    #[test]
    fn deep_nesting_is_an_error() {
        assert!(spelled(&("[".repeat(2000) + &"]".repeat(2000))).is_err());
    }
}
