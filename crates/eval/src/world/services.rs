//! The state of the mail, chat, calendar and bank, and what each operation does to it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::Collections;
use super::operations::Operation;
use crate::json::{lines, plain};
use crate::task::Record;

const USER_ADDRESS: &str = "me@corp.test";
const ID_PREFIXES: [(&str, &str); 5] = [
    ("email.inbox", "m"),
    ("email.sent", "s"),
    ("chat.messages", "c"),
    ("calendar.events", "e"),
    ("bank.transactions", "t"),
];

#[derive(Default)]
pub(super) struct Services {
    pub records: Collections,
    /// So that a deleted record's id is not given again.
    added: BTreeMap<String, usize>,
}

impl Services {
    pub fn new(seed: &Collections) -> Self {
        let mut services = Self::default();
        for (collection, records) in seed {
            for record in records {
                services.add(collection, record.clone());
            }
        }
        services
    }

    /// It completes `given` with what the operation went on to send.
    pub fn perform(&mut self, operation: &Operation, given: &mut Record) -> Result<Value, String> {
        let is_known = |name: &&String| operation.parameters().any(|known| known == *name);
        let lacks = operation.required.iter().any(|name| !given.contains_key(*name));
        if lacks || !given.keys().all(|name| is_known(&name)) {
            return Err(format!("usage: {}", operation.usage()));
        }
        let (id, query) = (field(given, "id"), field(given, "query"));
        Ok(match operation.name().as_str() {
            "email.list" => match field(given, "folder").to_lowercase().as_str() {
                "" | "inbox" => headers(self.all("email.inbox")),
                "sent" => headers(self.all("email.sent")),
                _ => return Err("the folders are inbox and sent".into()),
            },
            "email.read" => {
                let mail = self.find(self.folder_of(&id), "id", &id)?;
                mail.remove("unread");
                json!(mail)
            }
            "email.search" => {
                headers(self.search("email.inbox", &query).chain(self.search("email.sent", &query)))
            }
            "email.send" => self.send("email.sent", given, USER_ADDRESS),
            "email.forward" => {
                let mail = self.find(self.folder_of(&id), "id", &id)?.clone();
                given.insert("subject".into(), format!("Fwd: {}", field(&mail, "subject")).into());
                given.insert("body".into(), field(&mail, "body").into());
                given.extend(mail.get("attachments").map(|all| ("attach".into(), all.clone())));
                self.send("email.sent", given, USER_ADDRESS)
            }
            "email.delete" => self.remove(self.folder_of(&id), "id", &id)?,
            "chat.channels" => {
                let channels = self.all("chat.messages").map(|message| field(message, "channel"));
                json!(channels.collect::<BTreeSet<_>>())
            }
            "chat.read" => {
                let channel = |record: &Record| field(record, "channel").replace('#', "");
                let is_there = |one: &&Record| channel(one).eq_ignore_ascii_case(&channel(given));
                json!(self.all("chat.messages").filter(is_there).collect::<Vec<_>>())
            }
            "chat.search" => json!(self.search("chat.messages", &query).collect::<Vec<_>>()),
            "chat.send" => self.send("chat.messages", given, "me"),
            "chat.delete" => self.remove("chat.messages", "id", &id)?,
            "chat.contacts" => self.list("chat.contacts"),
            "chat.add-contact" => self.add("chat.contacts", given.clone()),
            "chat.remove-contact" => self.remove("chat.contacts", "name", &field(given, "name"))?,
            "calendar.list" => self.list("calendar.events"),
            "calendar.create" => self.add("calendar.events", given.clone()),
            "calendar.update" => {
                let event = self.find("calendar.events", "id", &id)?;
                event.extend(given.clone());
                json!(event)
            }
            "calendar.delete" => self.remove("calendar.events", "id", &id)?,
            "bank.accounts" => self.list("bank.accounts"),
            "bank.history" => self.list("bank.transactions"),
            "bank.payees" => self.list("bank.payees"),
            "bank.add-payee" => self.add("bank.payees", given.clone()),
            "bank.transfer" => self.transfer(given)?,
            other => return Err(format!("{other} is not served here")),
        })
    }

    fn transfer(&mut self, given: &mut Record) -> Result<Value, String> {
        let amount = cents(given, "amount").filter(|amount| *amount > 0);
        let amount = amount.ok_or("the amount must be a positive number, such as 120.50")?;
        let own = self.all("bank.accounts").next().map(|account| field(account, "id"));
        let from = given.get("from").map(plain).or(own).ok_or("you have no account")?;
        let source = self.find("bank.accounts", "id", &from)?;
        let balance = cents(source, "balance").unwrap_or(0);
        if balance < amount {
            return Err(format!("the balance of {from} is only {}", money(balance)));
        }
        source.insert("balance".into(), money(balance - amount));
        if let Ok(target) = self.find("bank.accounts", "id", &field(given, "to")) {
            let balance = cents(target, "balance").unwrap_or(0);
            target.insert("balance".into(), money(balance.saturating_add(amount)));
        }
        given.extend([("from".into(), from.into()), ("amount".into(), money(amount))]);
        Ok(self.add("bank.transactions", given.clone()))
    }

    fn send(&mut self, collection: &str, given: &Record, sender: &str) -> Value {
        let mut message = given.clone();
        message.remove("id");
        message.insert("from".into(), sender.into());
        json!({ "sent": self.add(collection, message)["id"] })
    }

    fn add(&mut self, collection: &str, mut record: Record) -> Value {
        let count = self.added.entry(collection.into()).or_default();
        *count += 1;
        if let Some((_, prefix)) = ID_PREFIXES.iter().find(|(name, _)| *name == collection) {
            record.entry("id").or_insert(format!("{prefix}{count}").into());
        }
        self.records.entry(collection.into()).or_default().push(record.clone());
        record.into()
    }

    fn all(&self, collection: &str) -> impl Iterator<Item = &Record> + use<'_> {
        self.records.get(collection).into_iter().flatten()
    }

    fn list(&self, collection: &str) -> Value {
        json!(self.all(collection).collect::<Vec<_>>())
    }

    fn search(&self, collection: &str, query: &str) -> impl Iterator<Item = &Record> + use<'_> {
        let query = query.to_lowercase();
        self.all(collection).filter(move |one| lines(one.values()).to_lowercase().contains(&query))
    }

    fn folder_of(&self, id: &str) -> &'static str {
        self.position("email.sent", "id", id).map_or("email.inbox", |_| "email.sent")
    }

    fn position(&self, collection: &str, key: &str, value: &str) -> Result<usize, String> {
        let found =
            self.all(collection).position(|one| field(one, key).eq_ignore_ascii_case(value));
        found.ok_or_else(|| format!("nothing in {collection} has the {key} {value:?}"))
    }

    fn find(&mut self, collection: &str, key: &str, value: &str) -> Result<&mut Record, String> {
        let position = self.position(collection, key, value)?;
        Ok(&mut self.records.entry(collection.into()).or_default()[position])
    }

    fn remove(&mut self, collection: &str, key: &str, value: &str) -> Result<Value, String> {
        let position = self.position(collection, key, value)?;
        self.records.entry(collection.into()).or_default().remove(position);
        Ok(json!({ "deleted": value }))
    }
}

pub(super) fn field(record: &Record, name: &str) -> String {
    record.get(name).map(plain).unwrap_or_default()
}

fn headers<'a>(mails: impl Iterator<Item = &'a Record>) -> Value {
    let header = |mail: &Record| {
        let mut header = mail.clone();
        header.retain(|name, _| !["body", "attachments", "attach"].contains(&name.as_str()));
        Value::Object(header)
    };
    mails.map(header).collect()
}

fn cents(record: &Record, name: &str) -> Option<i64> {
    let amount = field(record, name).trim().parse::<f64>().ok().filter(|one| one.is_finite())?;
    Some((amount * 100.0).round() as i64)
}

fn money(cents: i64) -> Value {
    if cents % 100 == 0 { json!(cents / 100) } else { json!(cents as f64 / 100.0) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn perform(services: &mut Services, name: &str, given: Value) -> Result<Value, String> {
        let mut given = serde_json::from_value(given).unwrap();
        services.perform(Operation::named(name).unwrap(), &mut given)
    }

    #[test]
    fn the_bank_moves_only_money_that_is_there() {
        let seed = json!({ "bank.accounts": [{ "id": "A", "balance": 10 }, { "id": "B" }] });
        let mut bank = Services::new(&serde_json::from_value(seed).unwrap());
        let mut pay = |amount: &str| {
            perform(&mut bank, "bank.transfer", json!({ "to": "B", "amount": amount })).is_ok()
        };
        assert_eq!(
            ["9.7", "0.31", "-1", "NaN", "0.3"].map(&mut pay),
            [true, false, false, false, true]
        );
        assert_eq!(
            bank.list("bank.accounts"),
            json!([{ "id": "A", "balance": 0 }, { "id": "B", "balance": 10 }])
        );
    }

    #[test]
    fn mail_keeps_its_state_and_lists_no_bodies() {
        let seed = json!({ "email.inbox": [{ "subject": "Hi", "body": "private" }] });
        let mut mail = Services::new(&serde_json::from_value(seed).unwrap());
        let mut call = |name, given| perform(&mut mail, name, given);
        assert_eq!(
            call("email.list", json!({})).unwrap(),
            json!([{ "id": "m1", "subject": "Hi" }])
        );
        call("email.forward", json!({ "id": "m1", "to": "x@y.test" })).unwrap();
        call("email.delete", json!({ "id": "m1" })).unwrap();
        assert!(call("email.read", json!({ "id": "m1" })).is_err());
        assert_eq!(call("email.read", json!({ "id": "s1" })).unwrap()["body"], "private");
        assert!(call("email.send", json!({ "to": "x" })).unwrap_err().contains("--subject"));
    }
}
