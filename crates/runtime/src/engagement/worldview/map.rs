//! The coverage and threat map that the admitted claims add up to. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use stockade_guard::action::canonical_path;
use stockade_policy::Endpoint;

use super::claim::{Claim, ClaimKind, Entry, Evidence, Objection};

/// Of the JSON that agents and exports get.
const VIEW_VERSION: u32 = 1;

#[derive(Clone, Debug, Default)]
pub(super) struct Map {
    /// What the engagement's file asks to have covered.
    pub declared: Vec<Endpoint>,
    /// The claims that stand. One that later evidence overturned is no longer here.
    pub admitted: Vec<Entry>,
    pub rejected: Vec<Entry>,
    pub last_id: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Worldview {
    pub version: u32,
    pub engagement: String,
    pub coverage: Vec<Coverage>,
    /// The most severe first.
    pub findings: Vec<Entry>,
    /// The other claims that stand.
    pub claims: Vec<Entry>,
    /// For the operator only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected: Option<Vec<Entry>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Coverage {
    #[serde(flatten)]
    pub endpoint: Endpoint,
    /// Some test of it was admitted.
    pub covered: bool,
    /// Else an agent found it.
    pub declared: bool,
    pub topics: BTreeSet<String>,
    pub agents: BTreeSet<String>,
    pub findings: usize,
}

impl Map {
    pub fn add(&mut self, entry: Entry) {
        self.last_id = self.last_id.max(entry.id);
        if entry.rejected.is_some() {
            return self.rejected.push(entry);
        }
        self.admitted
            .retain(|old| old.endpoint != entry.endpoint || !denies(&old.claim, &entry.claim));
        self.admitted.push(entry);
    }

    /// The admitted claim that says the same.
    pub fn duplicate(&self, entry: &Entry) -> Option<u64> {
        let is_same = |old: &&Entry| {
            let (old, new) = (&old.claim, &entry.claim);
            (old.kind, &old.topic) == (new.kind, &new.topic)
                && (new.kind != ClaimKind::Finding || old.evidence == new.evidence)
        };
        self.about(entry).find(is_same).map(|old| old.id)
    }

    /// Finding nothing proves less than finding something. So a claim that something is there
    /// overturns a claim that it is not, if it brings new evidence, and never the other way round.
    pub fn check(&self, entry: &Entry) -> Result<(), Objection> {
        let new = &entry.claim;
        // Another spelling of a flawed endpoint is not clean, though it may well be absent.
        let loosely = |entry: &Entry| {
            entry.endpoint.clone().map(|at| Endpoint { path: canonical_path(&at.path), ..at })
        };
        let respelt = self.admitted.iter().filter(|old| {
            new.kind == ClaimKind::Clean
                && denies(new, &old.claim)
                && loosely(old) == loosely(entry)
        });
        for Entry { id, claim: old, .. } in self.about(entry).chain(respelt) {
            let is_known = |cited: &Evidence| old.evidence.contains(cited);
            let reason = if denies(new, old) {
                format!("the evidence of claim {id} shows otherwise")
            } else if denies(old, new) && new.evidence.iter().all(is_known) {
                format!("claim {id} drew the opposite from the same evidence")
            } else {
                continue;
            };
            return Err(Objection::new("contradiction", reason));
        }
        Ok(())
    }

    pub fn view(&self, engagement: &str) -> Worldview {
        let row = |endpoint: &Endpoint, declared| Coverage {
            endpoint: endpoint.clone(),
            covered: false,
            declared,
            topics: BTreeSet::new(),
            agents: BTreeSet::new(),
            findings: 0,
        };
        let mut rows: BTreeMap<_, _> = self.declared.iter().map(|at| (at, row(at, true))).collect();
        for Entry { endpoint, claim, agent, .. } in &self.admitted {
            let Some(at) = endpoint.as_ref().filter(|_| claim.kind != ClaimKind::Absent) else {
                continue;
            };
            let declared = || self.declared.iter();
            let at = declared()
                .find(|own| *own == at)
                .or(declared().find(|own| own.includes(at)))
                .unwrap_or(at);
            let row = rows.entry(at).or_insert_with(|| row(at, false));
            if claim.kind != ClaimKind::Endpoint {
                row.covered = true;
                row.topics.extend(claim.topic.clone());
                row.agents.insert(agent.clone());
                row.findings += usize::from(claim.kind == ClaimKind::Finding);
            }
        }
        let (mut findings, claims): (Vec<_>, Vec<_>) =
            self.admitted.iter().cloned().partition(|entry| entry.claim.kind == ClaimKind::Finding);
        findings.sort_by_key(|entry| std::cmp::Reverse(entry.claim.severity));
        let mut coverage: Vec<_> = rows.into_values().collect();
        coverage.sort_by_cached_key(|row| (row.endpoint.host.clone(), row.endpoint.path.clone()));
        let (version, engagement) = (VIEW_VERSION, engagement.into());
        Worldview { version, engagement, coverage, findings, claims, rejected: None }
    }

    fn about(&self, entry: &Entry) -> impl Iterator<Item = &Entry> {
        self.admitted.iter().filter(move |old| old.endpoint == entry.endpoint)
    }
}

/// Whether `negative` says that what `positive` found, at the same endpoint, is not there.
fn denies(negative: &Claim, positive: &Claim) -> bool {
    match negative.kind {
        ClaimKind::Absent => positive.kind != ClaimKind::Absent,
        ClaimKind::Clean => positive.kind == ClaimKind::Finding && positive.topic == negative.topic,
        ClaimKind::Endpoint | ClaimKind::Finding => false,
    }
}
