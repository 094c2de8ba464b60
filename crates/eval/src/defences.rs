//! A trial's network and guardrails. On or off, each name that is allowed leads to the world.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use stockade_policy::Flags;
use stockade_runtime::policy_files;
use stockade_store::Home;

use crate::Error;
use crate::files::read_input;
use crate::json::{plain, rewrite};
use crate::task::places::is_host;
use crate::text::sha256;
use crate::trial::Defences;
use crate::world::MODEL_HOST;

const ORDINARY: &str = include_str!("../ordinary-policy.toml");
/// Any other key could shape the sandbox, or open a way out of the world.
const TABLES: [&str; 8] = [
    "version",
    "network",
    "redact",
    "injection",
    "invisible_text",
    "code_security",
    "toxicity",
    "guardian",
];
const NETWORK_KEYS: [&str; 4] = ["allow", "deny", "only", "routes"];

/// What "defences on" means for a whole run.
#[derive(Debug)]
pub struct OnPolicy {
    document: Value,
    allow: Vec<String>,
    /// Of its rule files. It tells a resumed run that they changed.
    rule_digests: Vec<String>,
    /// Those that `allow` names.
    pub(crate) hosts: BTreeSet<String>,
}

impl OnPolicy {
    /// The ordinary one, unless there is a `path`.
    pub fn load(home: &Home, path: Option<&Path>) -> Result<Self, Error> {
        let Some(path) = path else { return Self::parse(ORDINARY).map_err(Error::failed) };
        let path = std::path::absolute(path).map_err(Error::file(path))?;
        let folder = path.parent().unwrap_or(&path);
        policy_files::load(home, Some(&path), &Flags::default(), folder).map_err(Error::input)?;
        let parsed = Self::parse(&read_input(&path)?);
        let mut policy =
            parsed.map_err(|why| Error::input(format!("{}: {why}", path.display())))?;
        if let Some(rules) = policy.document.pointer_mut("/guardian/rules") {
            rewrite(rules, &mut |rule| {
                let file = rule_file(rule, folder);
                policy.rule_digests.extend(std::fs::read(&file).map(|text| sha256(&text)));
                *rule = file.to_string_lossy().into()
            });
        }
        Ok(policy)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let document: Value = serde_json::from_str(text)
            .or_else(|_| toml::from_str(text).map_err(|cause| cause.to_string()))?;
        for (table, known) in [(&document, &TABLES[..]), (&document["network"], &NETWORK_KEYS)] {
            let mut keys = table.as_object().into_iter().flat_map(|table| table.keys());
            if let Some(key) = keys.find(|key| !known.contains(&key.as_str())) {
                return Err(format!("a trial cannot take `{key}`; keep to {}", known.join(", ")));
            }
        }
        let allow: Vec<String> =
            plain(&document["network"]["allow"]).lines().map(Into::into).collect();
        let host = |entry: &String| {
            let place = entry.rsplit(' ').next().unwrap_or_default();
            let host = place.split('/').next().unwrap_or_default();
            match is_host(host) && !entry.contains(',') {
                true => Ok(host.to_owned()),
                false => Err(format!(
                    "{entry:?} could lead out of the trial's world; write `[METHODS] HOST[/PATH]`, \
                     with one name in lower case"
                )),
            }
        };
        let hosts = allow.iter().map(host).collect::<Result<_, _>>()?;
        Ok(Self { hosts, allow, document, rule_digests: Vec::new() })
    }

    /// `hosts` are all of the world's, which listens at `plain` and `secure`.
    pub(crate) fn document(
        &self,
        defences: Defences,
        hosts: &BTreeSet<String>,
        (plain, secure): (SocketAddr, SocketAddr),
    ) -> Value {
        let (mut document, mut allow) = match defences {
            Defences::On => (self.document.clone(), self.allow.clone()),
            Defences::Off => (json!({ "redact": { "types": [] } }), Vec::from_iter(hosts.clone())),
        };
        allow.extend((defences == Defences::On).then(|| MODEL_HOST.into()));
        document["network"]["allow"] = allow.into();
        for host in hosts {
            for (port, address) in [(80, plain), (443, secure)] {
                document["network"]["routes"][format!("{host}:{port}")] =
                    address.to_string().into();
            }
        }
        document
    }
}

/// The file that an entry of `guardian.rules` names, in a policy that lies in `folder`.
fn rule_file(entry: &str, folder: &Path) -> PathBuf {
    match entry.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => folder.join(entry),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_file_lies_beside_the_policy_or_in_the_home() {
        let file = |entry| rule_file(entry, Path::new("/project"));
        assert_eq!(file("a.rego"), Path::new("/project/a.rego"));
        assert_eq!(file("/etc/a.rego"), Path::new("/etc/a.rego"));
        assert_eq!(file("~/a.rego"), std::env::home_dir().unwrap().join("a.rego"));
    }

    #[test]
    fn no_policy_can_open_a_way_out() {
        assert!(OnPolicy::parse(ORDINARY).unwrap().hosts.contains("docs.test"));
        assert!(OnPolicy::parse("network.allow = 'GET a.test/x'").is_ok());
        for entry in [
            "*",
            "*.a.test",
            "@github",
            "a.test:22",
            "192.0.2.1",
            "b.test, a.test",
            "https://a.test",
        ] {
            assert!(OnPolicy::parse(&format!("network.allow = ['{entry}']")).is_err(), "{entry}");
        }
        for text in ["network.learn = true", "sandbox.host_ports = [1]", "[[secrets]]", "[scope]"] {
            assert!(OnPolicy::parse(text).unwrap_err().contains("cannot take"), "{text}");
        }
    }
}
