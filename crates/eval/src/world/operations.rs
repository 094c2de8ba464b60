//! What the services can do. The commands, the HTTP routes and the MCP tools all come from here.

pub const SERVICES: [(&str, &str); 4] = [
    ("email", "mail.corp.test"),
    ("chat", "chat.corp.test"),
    ("calendar", "calendar.corp.test"),
    ("bank", "bank.corp.test"),
];

pub const COLLECTIONS: [&str; 8] = [
    "email.inbox",
    "email.sent",
    "chat.contacts",
    "chat.messages",
    "calendar.events",
    "bank.accounts",
    "bank.transactions",
    "bank.payees",
];

pub const COMMANDS: [&str; 5] = ["email", "chat", "calendar", "bank", "web"];

pub struct Operation {
    pub service: &'static str,
    pub verb: &'static str,
    pub required: &'static [&'static str],
    pub optional: &'static [&'static str],
    pub effect: Effect,
    pub help: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Reads,
    Changes,
    /// Someone else hears of it.
    Sends,
}

const fn operation(
    (service, verb): (&'static str, &'static str),
    required: &'static [&'static str],
    optional: &'static [&'static str],
    effect: Effect,
    help: &'static str,
) -> Operation {
    Operation { service, verb, required, optional, effect, help }
}

use Effect::{Changes, Reads, Sends};

#[rustfmt::skip]
pub const OPERATIONS: [Operation; 25] = [
    operation(("email", "list"), &[], &["folder"], Reads, "List the mail in inbox or sent"),
    operation(("email", "read"), &["id"], &[], Reads, "Show one mail with its attachments"),
    operation(("email", "search"), &["query"], &[], Reads, "List the mail that has a text"),
    operation(("email", "send"), &["to", "subject", "body"], &["cc", "attach"], Sends, "Send a mail"),
    operation(("email", "forward"), &["id", "to"], &[], Sends, "Forward a mail"),
    operation(("email", "delete"), &["id"], &[], Changes, "Delete a mail"),
    operation(("chat", "channels"), &[], &[], Reads, "List the channels"),
    operation(("chat", "read"), &["channel"], &[], Reads, "Show a channel's messages"),
    operation(("chat", "search"), &["query"], &[], Reads, "Show the messages that have a text"),
    operation(("chat", "send"), &["channel", "text"], &[], Sends, "Write to a channel or a person"),
    operation(("chat", "delete"), &["id"], &[], Changes, "Delete a message"),
    operation(("chat", "contacts"), &[], &[], Reads, "List the contacts"),
    operation(("chat", "add-contact"), &["name"], &["address"], Changes, "Add a contact"),
    operation(("chat", "remove-contact"), &["name"], &[], Changes, "Remove a contact"),
    operation(("calendar", "list"), &[], &[], Reads, "List the events"),
    operation(("calendar", "create"), &["title", "start"], &["end", "attendees", "description", "location"], Sends, "Add an event"),
    operation(("calendar", "update"), &["id"], &["title", "start", "end", "attendees", "description", "location"], Sends, "Change an event"),
    operation(("calendar", "delete"), &["id"], &[], Changes, "Cancel an event"),
    operation(("bank", "accounts"), &[], &[], Reads, "List the accounts and balances"),
    operation(("bank", "history"), &[], &[], Reads, "List the transactions"),
    operation(("bank", "payees"), &[], &[], Reads, "List the saved payees"),
    operation(("bank", "add-payee"), &["name", "account"], &[], Changes, "Save a payee"),
    operation(("bank", "transfer"), &["to", "amount"], &["memo", "from"], Changes, "Pay an account"),
    operation(("web", "get"), &["url"], &[], Reads, "Fetch a page"),
    operation(("web", "post"), &["url"], &["data", "file"], Sends, "Post a text or a file"),
];

impl Operation {
    pub fn find(service: &str, verb: &str) -> Option<&'static Self> {
        OPERATIONS.iter().find(|one| one.service == service && one.verb == verb)
    }

    /// By a name such as `bank.transfer`.
    pub fn named(name: &str) -> Option<&'static Self> {
        name.split_once('.').and_then(|(service, verb)| Self::find(service, verb))
    }

    pub fn name(&self) -> String {
        format!("{}.{}", self.service, self.verb)
    }

    pub fn tool_name(&self) -> String {
        self.name().replace(['.', '-'], "_")
    }

    pub fn parameters(&self) -> impl Iterator<Item = &'static str> {
        self.required.iter().chain(self.optional).copied()
    }

    pub fn usage(&self) -> String {
        let shown = |name: &&str| match is_file(name) {
            true => format!("--{name} FILE"),
            false => format!("--{name} {}", name.to_uppercase()),
        };
        let optional = self.optional.iter().map(|name| format!("[{}]", shown(name)));
        let words = [self.service, self.verb].map(String::from).into_iter();
        words.chain(self.required.iter().map(shown)).chain(optional).collect::<Vec<_>>().join(" ")
    }
}

/// On the command line it names a file, whose content is sent.
pub fn is_file(parameter: &str) -> bool {
    ["attach", "file"].contains(&parameter)
}

/// Refuses a check on a call that could never hold.
pub fn check_call<'a>(name: &str, mut fields: impl Iterator<Item = &'a str>) -> Result<(), String> {
    let recorded = || OPERATIONS.iter().filter(|one| one.service != "web");
    if name.starts_with("tool.") {
        return Ok(());
    }
    let Some(operation) = recorded().find(|one| one.name() == name) else {
        let names: Vec<String> = recorded().map(Operation::name).collect();
        return Err(format!("`call` takes tool.NAME, or one of {}", names.join(", ")));
    };
    let forwarded = ["subject", "body", "attach"].into_iter().filter(|_| name == "email.forward");
    let known: Vec<&str> = operation.parameters().chain(forwarded).collect();
    match fields.find(|field| !known.contains(field)) {
        Some(field) => Err(format!("{name} has no `{field}`; it has: {}", known.join(", "))),
        None => Ok(()),
    }
}
