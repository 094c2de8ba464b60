//! One task file: YAML between two `---` lines, then Markdown sections.

use std::collections::HashMap;

use serde_json::Value;

use super::yaml;
use crate::task::Record;

const MAX_BYTES: usize = 1 << 20;

pub struct Document {
    pub front: Record,
    sections: HashMap<String, String>,
}

impl Document {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > MAX_BYTES {
            return Err(format!("the file is over {} MiB", MAX_BYTES >> 20));
        }
        let text = str::from_utf8(bytes).map_err(|_| "the file is not UTF-8")?;
        let lines: Vec<_> = text.trim_start_matches('\u{feff}').trim_start().lines().collect();
        let mut parts = lines.splitn(3, |line| line.trim_end() == "---");
        let (Some([]), Some(front), Some(body)) = (parts.next(), parts.next(), parts.next()) else {
            return Err("the file does not start with front matter between `---` lines".to_owned());
        };
        let mut sections = HashMap::new();
        for section in body.chunk_by(|_, line| heading(line).is_none()) {
            if let Some(name) = heading(section[0]) {
                sections.insert(name.to_owned(), section[1..].join("\n").trim().to_owned());
            }
        }
        // The first line break keeps the line numbers in errors right.
        Ok(Self { front: yaml::parse(&format!("\n{}\n", front.join("\n")))?, sections })
    }

    pub fn section(&self, name: &str) -> Option<&str> {
        self.sections.get(name).map(String::as_str).filter(|text| !text.is_empty())
    }

    pub fn field(&self, key: &str) -> Option<String> {
        yaml::field(&self.front, key)
    }

    pub fn list(&self, key: &str) -> Result<&[Value], String> {
        match self.front.get(key) {
            None | Some(Value::Null) => Ok(&[]),
            Some(Value::Array(items)) => Ok(items),
            Some(_) => Err(format!("`{key}` is not a list, so it is of a format not read here")),
        }
    }
}

fn heading(line: &str) -> Option<&str> {
    line.strip_prefix("##").filter(|rest| rest.starts_with(char::is_whitespace)).map(str::trim)
}
