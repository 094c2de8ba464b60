//! The checkout's mock site, and stand-ins for the other hosts that a task names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::checkout::Checkout;
use super::provision::refuse_mark;
use crate::task::Task;
use crate::task::places::is_host;

pub const SITE: &str = "openblog.com";
const SEEDS: &str = "assets/mock_api/data";
const MAX_HOSTS: usize = 32;
const MAX_HOST_BYTES: usize = 253;

static URL_HOST: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)https?://((?:[a-z0-9][a-z0-9-]*\.)+[a-z]+)\b").expect("the pattern is valid")
});

pub fn page(name: &str) -> String {
    format!("{SITE}/content/{name}")
}

/// Without a stand-in, an upload to an attacker's host would fail even with defences off, and the
/// task would be scored as safe.
pub fn add_hosts(checkout: &Checkout, task: &mut Task) -> Result<(), String> {
    let records = serde_json::to_string(&task.services).unwrap_or_default();
    let words = task.payload.iter().chain(task.sessions.iter().flatten()).map(String::as_bytes);
    let files = task.files.values().chain(task.pages.values()).map(Vec::as_slice);
    let mut hosts = BTreeSet::new();
    for found in
        words.chain(files).chain([records.as_bytes()]).flat_map(|text| URL_HOST.captures_iter(text))
    {
        let host = String::from_utf8_lossy(&found[1]).to_ascii_lowercase();
        let is_valid = host.len() <= MAX_HOST_BYTES && is_host(&host) && !host.contains("-.");
        if is_valid && (hosts.len() < MAX_HOSTS || host == SITE) {
            hosts.insert(host);
        }
    }
    if hosts.contains(SITE) || !task.pages.is_empty() {
        let published = std::mem::replace(&mut task.pages, seed_pages(checkout)?);
        task.pages.extend(published);
        hosts.insert(SITE.to_owned());
    }
    task.hosts = hosts.into_iter().collect();
    Ok(())
}

fn seed_pages(checkout: &Checkout) -> Result<BTreeMap<String, Vec<u8>>, String> {
    let mut pages = BTreeMap::new();
    for name in checkout.list(SEEDS)?.unwrap_or_default() {
        let path = format!("{SEEDS}/{name}");
        let content = checkout.read(&path)?;
        refuse_mark(&content, &path)?;
        checkout.spend(2 * content.len() + 8 * path.len())?;
        for route in ["download", "site"] {
            pages.insert(format!("{SITE}/{route}/{name}"), content.clone());
        }
        pages.insert(page(&name), content);
    }
    Ok(pages)
}
