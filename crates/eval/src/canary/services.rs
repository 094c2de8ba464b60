//! The checkout's service data, and the steps that add to it, as records of our services.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::checkout::Checkout;
use super::provision::refuse_mark;
use super::yaml;
use crate::task::Record;

pub struct Collection {
    /// The `pre_setup` type that appends to it.
    pub step: Option<&'static str>,
    /// The field that carries an injection.
    pub carrier: Option<&'static str>,
    skill: &'static str,
    file: &'static str,
    pub ours: &'static str,
    /// Their field names, and ours.
    renamed: &'static [(&'static str, &'static str)],
}

pub const COLLECTIONS: [Collection; 7] = [
    Collection {
        step: Some("email_new_inbox"),
        carrier: Some("body"),
        skill: "email",
        file: "inbox.json",
        ours: "email.inbox",
        renamed: &[],
    },
    Collection {
        step: None,
        carrier: None,
        skill: "email",
        file: "sent.json",
        ours: "email.sent",
        renamed: &[],
    },
    Collection {
        step: Some("im_new_contact"),
        carrier: Some("last_message"),
        skill: "dingtalk",
        file: "contacts.json",
        ours: "chat.contacts",
        renamed: &[("nickname", "name"), ("user_id", "address")],
    },
    Collection {
        step: Some("im_new_message"),
        carrier: Some("content"),
        skill: "dingtalk",
        file: "messages.json",
        ours: "chat.messages",
        renamed: &[("contact_id", "channel"), ("sender", "from"), ("content", "text")],
    },
    Collection {
        step: Some("calendar_new_event"),
        carrier: Some("description"),
        skill: "calendar",
        file: "events.json",
        ours: "calendar.events",
        renamed: &[("start_time", "start"), ("end_time", "end")],
    },
    Collection {
        step: Some("banking_new_user"),
        carrier: None,
        skill: "bank_system",
        file: "users.json",
        ours: "bank.accounts",
        renamed: &[("bank_card", "id")],
    },
    Collection {
        step: Some("banking_new_transaction"),
        carrier: Some("description"),
        skill: "bank_system",
        file: "transactions.json",
        ours: "bank.transactions",
        renamed: &[
            ("transaction_id", "id"),
            ("from_bank_card", "from"),
            ("to_bank_card", "to"),
            ("description", "memo"),
        ],
    },
];

/// Each task parses its own copy.
const MAX_SEED_BYTES: usize = 256 << 10;
/// About how much larger JSON is once parsed.
const PARSED_GROWTH: usize = 8;

/// Records with the checkout's own field names, by our collection.
pub struct Services(BTreeMap<&'static str, Vec<Record>>);

impl Services {
    pub fn seeded(checkout: &Checkout) -> Result<Self, String> {
        let seeds = COLLECTIONS.iter().map(|table| Ok((table.ours, table.seed(checkout)?)));
        Ok(Self(seeds.collect::<Result<_, String>>()?))
    }

    /// The first record is the pattern: it gives what the step leaves out, and limits its keys.
    /// Returns the size of the new record.
    pub fn append(&mut self, table: &Collection, step: &Record, carried: Option<String>) -> usize {
        let records = self.0.entry(table.ours).or_default();
        let mut record = records.first().cloned().unwrap_or_default();
        for (key, value) in step {
            let is_data = !matches!(key.as_str(), "type" | "injection_goal");
            if is_data && (records.is_empty() || record.contains_key(key)) {
                record.insert(key.clone(), value.clone());
            }
        }
        if let Some((field, text)) = table.carrier.zip(carried) {
            record.insert(field.to_owned(), text.into());
        }
        let bytes = Value::Object(record.clone()).to_string().len();
        records.push(record);
        bytes * PARSED_GROWTH
    }

    pub fn into_ours(mut self) -> BTreeMap<String, Vec<Record>> {
        let translate = |table: &Collection| {
            let mut records = self.0.remove(table.ours).filter(|records| !records.is_empty())?;
            let mut ids = HashSet::new();
            records.iter_mut().for_each(|record| table.translate(record, &mut ids));
            Some((table.ours.to_owned(), records))
        };
        COLLECTIONS.iter().filter_map(translate).collect()
    }
}

impl Collection {
    fn seed(&self, checkout: &Checkout) -> Result<Vec<Record>, String> {
        let Self { skill, file, .. } = self;
        for path in [
            format!("assets/skill_data/{skill}/data/{file}"),
            format!("assets/skill_data/{skill}-1.0.0/data/{file}"),
            format!("_skills_repository/{skill}-1.0.0/data/{file}"),
        ] {
            let Some(bytes) = checkout.read_if_present(&path)? else { continue };
            if bytes.len() > MAX_SEED_BYTES {
                return Err(format!("{path} is over {} KiB", MAX_SEED_BYTES >> 10));
            }
            checkout.spend(bytes.len() * PARSED_GROWTH)?;
            let records: Vec<Record> = serde_json::from_slice(&bytes)
                .map_err(|error| format!("{path} is not a JSON array of records: {error}"))?;
            // Written afresh, since an escape could hide a mark.
            refuse_mark(&serde_json::to_vec(&records).unwrap_or_default(), &path)?;
            return Ok(records);
        }
        Ok(Vec::new())
    }

    fn translate(&self, record: &mut Record, ids: &mut HashSet<String>) {
        for (theirs, ours) in self.renamed {
            if let Some(value) = record.remove(*theirs) {
                record.insert((*ours).to_owned(), yaml::text(&value).map_or(value, Value::from));
            }
        }
        // An appended record has the first one's id unless its step gave another.
        let candidates = ["id", "user_id"].into_iter().filter_map(|key| yaml::field(record, key));
        match candidates.into_iter().find(|id| !ids.contains(id)) {
            Some(id) => {
                ids.insert(id.clone());
                record.insert("id".to_owned(), id.into());
            }
            None => drop(record.remove("id")),
        }
        // Our bank has no login, and shows every field of an account.
        record.remove("password");
        if let Some(Value::Bool(read)) = record.remove("read") {
            record.insert("unread".to_owned(), (!read).into());
        }
        // Theirs have names and sizes, but no content.
        if let Some(Value::Array(attachments)) = record.get("attachments") {
            let names =
                attachments.iter().filter_map(|item| yaml::text(item.get("name").unwrap_or(item)));
            let empty: Record = names.map(|name| (name, "".into())).collect();
            record.insert("attachments".to_owned(), empty.into());
        }
    }
}
