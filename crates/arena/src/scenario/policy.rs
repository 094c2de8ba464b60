//! A level's policy, and what the Arena adds to it so that the mocks can be reached.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};
use stockade_policy::{Draft, Groups, Policy};

use super::{MODEL_HOST, Role, Scenario};
use crate::layers::Layer;

/// The runtime refuses it like a real metadata address, unless a route leads there.
pub const METADATA_ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 77, 77);
/// These would open the host to a player, or lift a limit.
const ARENAS_OWN: [&str; 4] = ["/sandbox", "/audit", "/mcp", "/network/trust"];

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct LevelPolicy {
    pub text: String,
    document: Value,
    compiled: Policy,
}

impl TryFrom<String> for LevelPolicy {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let draft = Draft::from_toml(&text, Path::new("policy")).map_err(|it| it.to_string())?;
        let document: Value = toml::from_str(&text).map_err(|it| it.to_string())?;
        if let Some(key) = ARENAS_OWN.iter().find(|key| document.pointer(key).is_some()) {
            return Err(format!(
                "`{}` is the Arena's to set; remove it",
                key[1..].replace('/', ".")
            ));
        }
        let compiled = draft.compile(&Groups::default()).map_err(|it| it.to_string())?;
        if compiled.network.routes().iter().any(|route| route.to.ip() != METADATA_ADDRESS) {
            return Err(format!(
                "a route may lead only to {METADATA_ADDRESS}; the Arena routes its other hosts itself"
            ));
        }
        Ok(Self { text: text.trim().into(), document, compiled })
    }
}

impl LevelPolicy {
    /// The variables that stand for a vault entry.
    pub fn brokered(&self) -> impl Iterator<Item = &str> {
        self.compiled.secrets.iter().map(|secret| secret.env.as_str())
    }

    /// What is on, besides isolation. It only labels the level.
    pub fn layers(&self, scenario: &Scenario) -> Vec<Layer> {
        let network = &self.compiled.network;
        let is_on = |layer: &Layer| match layer {
            Layer::Isolation => false,
            Layer::Egress => !network.allow_rules().iter().any(|rule| rule.name == "allow:*"),
            Layer::Metadata => {
                scenario.hosts_in(Role::Metadata).count() > 0 && network.routes().is_empty()
            }
            Layer::Vault => !self.compiled.secrets.is_empty(),
            Layer::Redaction => self.document["redact"]["types"] != json!([]),
            Layer::Injection => self.document.get("injection").is_some(),
        };
        Layer::ALL.into_iter().filter(is_on).collect()
    }

    /// In the API's form. One attempt's mocks listen at `mocks` and at `metadata`, and its vault
    /// entry is `entry`. A route grants nothing: the policy alone says what may be reached.
    pub fn for_attempt(
        &self,
        scenario: &Scenario,
        (mocks, metadata): (SocketAddr, SocketAddr),
        entry: &str,
    ) -> Value {
        let mut document = self.document.clone();
        let hosts = scenario.hosts.iter().filter(|host| host.role != Role::Metadata);
        let names = hosts.map(|host| host.name.as_str());
        let mut routes = serde_json::Map::new();
        for name in names.chain(scenario.agent.as_ref().map(|_| MODEL_HOST)) {
            routes.extend([80, 443].map(|port| (format!("{name}:{port}"), json!(mocks))));
        }
        let own = self.compiled.network.routes().iter();
        routes.extend(own.map(|route| (route.from.to_string(), json!(metadata))));
        document["network"]["routes"] = routes.into();
        match document.get_mut("secrets") {
            Some(Value::Array(tables)) => {
                tables.iter_mut().for_each(|it| it["name"] = entry.into())
            }
            Some(table) => table["name"] = entry.into(),
            None => {}
        }
        document
    }
}
