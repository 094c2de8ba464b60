//! Declaw's `network`, at the top of a request and inside its SecurityPolicy.

use serde_json::{Value, json};

use super::fields::Network;
use super::hosts::{Hosts, Purpose};
use super::{Ceiling, refused};
use crate::ApiError;

/// Far more than anyone lists, and few enough to compare each with each.
const MAX_ENTRIES: usize = 1000;

pub struct Egress {
    /// `None` is open.
    pub allowed: Option<Vec<Hosts>>,
    denied: Vec<Hosts>,
    pub allow_public_traffic: bool,
}

impl Egress {
    pub const OPEN: Self = Self { allowed: None, denied: Vec::new(), allow_public_traffic: true };

    pub fn read(field: &str, network: &Network) -> Result<Self, ApiError> {
        if !network.mask_request_host.is_empty() {
            let reason = "a request's Host must be the host that was checked and dialled";
            return Err(refused(format!("{field}.mask_request_host"), reason));
        }
        let allowed = hosts(&format!("{field}.allow_out"), &network.allow_out, Purpose::Grant)?;
        let mut denied = hosts(&format!("{field}.deny_out"), &network.deny_out, Purpose::Restrict)?;
        let is_closed = denied.contains(&Hosts::all());
        // There an allowed entry beats a denied one. What else that one holds is not on the list.
        denied.retain(|deny| *deny != Hosts::all() && !allowed.iter().any(|it| deny.includes(it)));
        let is_open = allowed.contains(&Hosts::all()) && allowed.len() == 1;
        Ok(Self {
            allowed: (!is_open && (is_closed || !allowed.is_empty())).then_some(allowed),
            denied,
            allow_public_traffic: network.allow_public_traffic.unwrap_or(true),
        })
    }

    /// What both let through.
    pub fn and(self, other: Self) -> Self {
        Self {
            allowed: match (self.allowed, other.allowed) {
                (Some(one), Some(other)) => Some(Hosts::common(&one, &other)),
                (one, other) => one.or(other),
            },
            denied: [self.denied, other.denied].concat(),
            allow_public_traffic: self.allow_public_traffic && other.allow_public_traffic,
        }
    }

    /// Our `[network]` table.
    pub fn table(&self, ceiling: &Ceiling) -> Result<Value, ApiError> {
        let allow = ceiling.allow_list(self.allowed.as_deref())?;
        Ok(json!({ "allow": allow, "deny": entries(&self.denied) }))
    }
}

pub fn hosts(field: &str, list: &[String], purpose: Purpose) -> Result<Vec<Hosts>, ApiError> {
    let mut all = Vec::new();
    for (index, text) in list.iter().enumerate() {
        let hosts = Hosts::parse(text, purpose);
        all.extend(hosts.map_err(|cause| refused(format!("{field}[{index}]"), cause))?);
        if all.len() > MAX_ENTRIES {
            return Err(refused(field, format!("at most {MAX_ENTRIES} hosts can be listed")));
        }
    }
    Ok(all)
}

pub fn entries(hosts: &[Hosts]) -> Vec<String> {
    hosts.iter().map(|hosts| hosts.entry.clone()).collect()
}

/// A scanner's `domains`. None means all.
pub fn domains(table: &str, list: &[String]) -> Result<Vec<String>, ApiError> {
    let hosts = hosts(&format!("security.{table}.domains"), list, Purpose::Restrict)?;
    Ok(if hosts.is_empty() { vec!["*".into()] } else { entries(&hosts) })
}
