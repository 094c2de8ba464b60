//! Edits a policy's text, keeping its comments and its order.

use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table, TableLike, Value};

use crate::RuntimeError;

/// The text that it starts from has compiled, so its keys have the right shapes.
pub(super) struct Document(DocumentMut);

impl Document {
    /// JSON is turned into TOML, which can hold comments.
    pub fn parse(text: &str) -> Result<Self, RuntimeError> {
        let text = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}');
        let mut text = text.replace("\r\n", "\n").replace('\r', "\n");
        if text.trim_start().starts_with('{') {
            let json = serde_json::from_str(&text).map_err(RuntimeError::part)?;
            text = toml::to_string(&without_nulls(json)).map_err(RuntimeError::part)?;
        }
        text.parse().map(Self).map_err(RuntimeError::part)
    }

    pub fn set(&mut self, table: &str, key: &str, value: impl Into<Value>) {
        self.table(table).insert(key, toml_edit::value(value));
    }

    pub fn remove(&mut self, table: &str, key: &str) {
        if let Some(table) = self.0.get_mut(table).and_then(Item::as_table_like_mut) {
            table.remove(key);
        }
    }

    pub fn push(&mut self, table: &str, key: &str, item: &str, comment: Option<&str>) {
        push(self.table(table), key, item, comment);
    }

    /// As `--secret ENV@HOSTS` does.
    pub fn add_secret(&mut self, env: &str, hosts: &str) {
        let mut tables = match self.0.remove("secrets").unwrap_or_default().into_array_of_tables() {
            Ok(tables) => tables,
            Err(lone) => ArrayOfTables::from_iter(lone.into_table()),
        };
        let is_it = |table: &Table| table.get("env").and_then(Item::as_str) == Some(env);
        if !tables.iter().any(is_it) {
            let mut table = Table::from_iter([("env", env)]);
            table
                .decor_mut()
                .set_prefix("\n# The agent sees a decoy. These hosts are allowed too.\n");
            tables.push(table);
        }
        if let Some(table) = tables.iter_mut().find(|table| is_it(table)) {
            push(table, "hosts", hosts, None);
        }
        self.0.insert("secrets", Item::ArrayOfTables(tables));
    }

    pub fn text(&self) -> String {
        self.0.to_string()
    }

    fn table(&mut self, name: &str) -> &mut dyn TableLike {
        let item = self.0.entry(name).or_insert_with(toml_edit::table);
        if !item.is_table_like() {
            *item = toml_edit::table();
        }
        item.as_table_like_mut().expect("it was just made a table")
    }
}

fn push(table: &mut dyn TableLike, key: &str, text: &str, comment: Option<&str>) {
    let item = table.entry(key).or_insert(toml_edit::value(Array::new()));
    if !item.is_array() {
        // A lone value stands for a list of one.
        let lone = item.as_value();
        let mut list = Array::from_iter(lone.map(|lone| lone.clone().decorated("", "")));
        *list.decor_mut() = lone.map(|lone| lone.decor().clone()).unwrap_or_default();
        *item = Item::Value(list.into());
    }
    let Some(list) = item.as_array_mut() else { return };
    if list.iter().any(|present| present.as_str() == Some(text)) {
        return;
    }
    let Some(comment) = comment else { return list.push(text) };
    let before = list.trailing().as_str().unwrap_or_default().trim_end().to_owned();
    list.push_formatted(
        Value::from(text).decorated(format!("{before}\n    # {comment}\n    "), ""),
    );
    list.set_trailing_comma(true);
    list.set_trailing("\n");
}

fn without_nulls(mut json: serde_json::Value) -> serde_json::Value {
    match &mut json {
        serde_json::Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(|value| *value = without_nulls(value.take()));
        }
        serde_json::Value::Array(items) => {
            items.iter_mut().for_each(|item| *item = without_nulls(item.take()));
        }
        _ => {}
    }
    json
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use stockade_policy::{Draft, Groups};

    use super::*;

    #[test]
    fn every_way_of_writing_a_policy_can_be_added_to() {
        for text in [
            "[network]\nallow = [\n  'a.test', # mine\n]\n[[secrets]]\nenv = 'K'\nhosts = 'k.test'\n",
            "network.allow = 'a.test' # mine\r\nsecrets = { env = 'K', hosts = ['k.test'] }\r\n",
            "network = { allow = ['a.test' # mine\n] }\nsecrets = [{ env = 'K', hosts = 'k.test' }]",
            "[secrets]\nenv = 'K'\nhosts = ['k.test']\n[network]\nallow = ['a.test']",
            r#"{"version": 1, "network": {"allow": ["a.test"]}, "secrets": [{"env": "K", "hosts": "k.test"}]}"#,
        ] {
            let mut document = Document::parse(text).unwrap();
            document.push("network", "allow", "b.test", Some("new"));
            document.add_secret("K", "l.test");
            document.add_secret("M", "m.test");
            let edited = document.text();
            let draft = Draft::from_toml(&edited, Path::new("/p")).unwrap();
            let policy = draft.compile(&Groups::default()).unwrap();
            let hosts: Vec<_> =
                policy.network.allow_rules().iter().map(|r| r.pattern.to_string()).collect();
            assert_eq!(hosts, ["a.test", "b.test", "k.test", "l.test", "m.test"], "{edited}");
            assert_eq!(edited.contains("# mine"), text.contains("# mine"), "{edited}");
        }
    }
}
