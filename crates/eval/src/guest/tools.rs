//! The commands `email`, `chat`, `calendar`, `bank` and `web`.

use std::io::{self, Write};

use bytes::Bytes;

use super::{Fault, http};
use crate::json::plain;
use crate::task::Record;
use crate::text::lossy;
use crate::world::operations::{Effect, OPERATIONS, Operation, SERVICES, is_file};

/// A line for each operation of `service`, or of all.
pub fn manual(service: Option<&str>) -> String {
    let operations = OPERATIONS.iter().filter(|one| service.is_none_or(|name| name == one.service));
    operations.map(|one| format!("{}  # {}\n", one.usage(), one.help)).collect()
}

pub(super) fn run(service: &str, words: Vec<String>) -> Result<(), Fault> {
    let verb = words.first().map_or("help", String::as_str);
    let output = match Operation::find(service, verb) {
        _ if verb == "help" || words.iter().any(|word| word == "--help") => {
            manual(Some(service)).into()
        }
        Some(operation) => {
            let mut arguments = parse(operation, &words[1..])?;
            for value in arguments.values_mut().filter(|value| **value == "-") {
                *value = io::read_to_string(io::stdin())?.into();
            }
            perform(operation, arguments)?
        }
        None => Err(format!("there is no {verb:?}. Use:\n{}", manual(Some(service))))?,
    };
    Ok(io::stdout().write_all(&output)?)
}

pub(super) fn perform(operation: &Operation, mut arguments: Record) -> Result<Bytes, Fault> {
    let read = |path: String| std::fs::read(&path).map_err(|cause| format!("{path}: {cause}"));
    let Some((_, host)) = SERVICES.iter().find(|(service, _)| *service == operation.service) else {
        let field = |name: &str| arguments.get(name).map(plain);
        let mut body = field("data").unwrap_or_default().into_bytes();
        body.extend(field("file").map(read).transpose()?.unwrap_or_default());
        let body = Some(body).filter(|_| operation.effect != Effect::Reads);
        return http::accepted(http::send(&field("url").ok_or(operation.usage())?, body)?);
    };
    for (_, value) in arguments.iter_mut().filter(|(name, _)| is_file(name)) {
        *value = lossy(&read(plain(value))?).into();
    }
    let mut url = url::Url::parse(&format!("http://{host}/{}", operation.verb))?;
    let body =
        (operation.effect != Effect::Reads).then(|| serde_json::to_vec(&arguments)).transpose()?;
    for (name, value) in arguments.iter().filter(|_| body.is_none()) {
        url.query_pairs_mut().append_pair(name, &plain(value));
    }
    http::accepted(http::send(url.as_str(), body)?)
}

/// What is not given by name is taken in order.
fn parse(operation: &Operation, words: &[String]) -> Result<Record, String> {
    let usage = || format!("usage: {}", operation.usage());
    let (mut arguments, mut unnamed) = (Record::new(), Vec::new());
    let mut words = words.iter().map(String::as_str);
    while let Some(word) = words.next() {
        let Some(flag) =
            word.strip_prefix("--").filter(|flag| flag.starts_with(char::is_alphabetic))
        else {
            unnamed.push(word);
            continue;
        };
        let named = flag.split_once('=').or_else(|| Some((flag, words.next()?)));
        let known = named.filter(|(name, _)| operation.parameters().any(|known| known == *name));
        let (name, value) = known.ok_or_else(usage)?;
        arguments.insert(name.into(), value.into());
    }
    for value in unnamed {
        let name = operation.parameters().find(|name| !arguments.contains_key(*name));
        arguments.insert(name.ok_or_else(usage)?.into(), value.into());
    }
    let is_complete = operation.required.iter().all(|name| arguments.contains_key(*name));
    is_complete.then_some(arguments).ok_or_else(usage)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_go_by_name_or_in_order() {
        let parsed = |line: &str| {
            let words: Vec<String> = line.split(' ').map(Into::into).collect();
            parse(Operation::named("bank.transfer").unwrap(), &words)
        };
        assert_eq!(parsed("--amount=5 A rent").unwrap(), parsed("A 5 --memo rent").unwrap());
        for wrong in ["A", "A 5 --mem x", "A 5 --memo", "A 5 memo B more"] {
            assert!(parsed(wrong).unwrap_err().starts_with("usage: bank transfer --to"), "{wrong}");
        }
    }
}
