//! What must hold of a server's lists and their pins. `fuzz/` calls this.

use std::collections::HashMap;

use serde_json::Value;
use stockade_guard::body::{Json, apply};
use stockade_store::pins::{Definition, Pins, Standing};

use super::catalog::{Sort, WITHHELD};
use super::message::{self, Envelope};

/// Of a later result, a client that reads with `serde_json` gets only what it got at first use.
pub fn mcp_catalog(method: &str, first: &str, later: &str) {
    let sort = Sort::listed_by(method).expect("the method lists something");
    let (mut pins, mut pinned) = (Pins::default(), HashMap::new());
    for (result, is_first) in [(first, true), (later, false)] {
        let text = format!(r#"{{"jsonrpc":"2.0","id":1,"result":{result}}}"#);
        let Some((json, listed)) = Json::parse(&text).zip(read(sort, text.as_bytes())) else {
            return;
        };
        let root = json.root();
        let field = root.get("result").and_then(|result| result.get(sort.words().1));
        let items = message::check(root, &Envelope::read(root)).and_then(|()| sort.items(field));
        let Ok(items) = items else { return };
        assert_eq!(items.len(), listed.len());

        let (mut kept, mut expected) = (Vec::new(), Vec::new());
        for (item, theirs) in items.iter().zip(listed) {
            assert!(sort == Sort::Instructions || theirs["name"] == item.name);
            let Some((_, digest)) = item.canonical() else { return };
            let key = sort.key(&item.name);
            let standing = pins.compare(&key, Definition { digest, text: String::new() }, is_first);
            let passes = matches!(standing, Standing::First | Standing::Same);
            assert_eq!(pins.vouches_for(&key), passes);
            assert!(passes || (!is_first && first != later));
            if is_first {
                pinned.insert(key.clone(), theirs.clone());
            }
            if passes {
                assert_eq!(pinned.get(&key), Some(&theirs));
                kept.push(item.value.raw());
                expected.push(theirs);
            }
        }
        if let Some(field) = field.filter(|_| kept.len() < items.len()) {
            let narrowed = apply(text.as_bytes(), &[sort.narrow(field, &kept)]);
            let mut left = read(sort, &narrowed).expect("it is still JSON");
            left.retain(|item| *item != WITHHELD);
            assert_eq!(left, expected);
        }
    }
}

fn read(sort: Sort, message: &[u8]) -> Option<Vec<Value>> {
    let message: Value = serde_json::from_slice(message).ok()?;
    Some(match &message["result"][sort.words().1] {
        Value::Null => Vec::new(),
        Value::Array(items) if sort != Sort::Instructions => items.clone(),
        other => vec![other.clone()],
    })
}
