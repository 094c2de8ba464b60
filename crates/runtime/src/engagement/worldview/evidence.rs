//! Holds cited requests against the agent's audit log, and quotes against what it was sent.

use std::collections::{HashMap, VecDeque};
use std::fmt::Write;

use stockade_gateway::{Gateway, REPLY_RULE, Seen};
use stockade_store::audit::{Filter, Reader};
use stockade_store::{AuditError, Home, Kind};

use super::claim::{Claim, ClaimKind, Evidence, Objection};

/// For one run of one agent. The log holds no bodies, so quotes are checked against memory.
const MAX_EXCERPT_BYTES: usize = 16 << 20;
/// Of the replies to one request that was made again and again, the latest count.
const MAX_REPEATS: usize = 256;
/// What the adjudicating model is shown of each cited reply.
const SHOWN_BYTES: usize = 4096;

/// The headers and the start of the body of an agent's latest replies, by number.
#[derive(Default)]
pub struct Excerpts {
    replies: HashMap<u64, String>,
    order: VecDeque<u64>,
    bytes: usize,
}

impl Excerpts {
    pub fn keep(&mut self, reply: &Seen) {
        let mut text = String::new();
        for (name, value) in &reply.headers {
            let _ = writeln!(text, "{name}: {}", String::from_utf8_lossy(value.as_bytes()));
        }
        let _ = write!(text, "\n{}", reply.text);
        self.bytes += text.len() + size_of::<(u64, u64, String)>();
        self.replies.insert(reply.number, text);
        self.order.push_back(reply.number);
        while self.bytes > MAX_EXCERPT_BYTES
            && let Some(oldest) = self.order.pop_front().and_then(|old| self.replies.remove(&old))
        {
            self.bytes -= oldest.len() + size_of::<(u64, u64, String)>();
        }
    }
}

/// Method, host, port and fingerprint.
type Request = (String, String, u16, String);

/// What the log holds about the requests that one debrief cites.
pub(super) struct Logged<'a> {
    gateway: &'a Gateway,
    replies: HashMap<Request, HashMap<u16, VecDeque<Reply>>>,
}

#[derive(Clone, Copy)]
struct Reply {
    seq: i64,
    number: u64,
}

/// A cited reply that was found.
pub(super) struct Proof {
    pub seq: i64,
    /// Around the quote, if there is one.
    pub excerpt: Option<String>,
}

impl<'a> Logged<'a> {
    pub fn read(
        home: &Home,
        sandbox_id: &str,
        gateway: &'a Gateway,
        claims: &[Claim],
    ) -> Result<Self, AuditError> {
        let cited = claims.iter().flat_map(|claim| &claim.evidence);
        let cited = cited.filter_map(|evidence| request(gateway, evidence));
        let mut replies: HashMap<_, HashMap<_, VecDeque<_>>> =
            cited.map(|request| (request, HashMap::new())).collect();
        let filter = Filter {
            sandbox: Some(sandbox_id.into()),
            kind: Some(Kind::Http),
            ..Filter::default()
        };
        let mut reader = Reader::new(home, filter)?;
        while let Some(page) = reader.next_page()? {
            for event in page.into_iter().filter(|event| event.rule == REPLY_RULE) {
                let keep = || {
                    let number = |key| event.detail.get(key)?.as_u64();
                    let fingerprint = event.detail.get("fingerprint")?.as_str()?.to_owned();
                    let request = (event.method?, event.host?, event.port?, fingerprint);
                    let status = u16::try_from(number("status")?).ok()?;
                    let same = replies.get_mut(&request)?.entry(status).or_default();
                    same.truncate(MAX_REPEATS - 1);
                    same.push_front(Reply { seq: event.seq, number: number("reply")? });
                    Some(())
                };
                keep();
            }
        }
        Ok(Self { gateway, replies })
    }

    pub fn verify(&self, claim: &Claim, excerpts: &Excerpts) -> Result<Vec<Proof>, Objection> {
        let Some(first) = claim.evidence.first() else {
            return Err(Objection::new("no-evidence", "it cites no request"));
        };
        let proofs = claim.evidence.iter().map(|evidence| self.prove(evidence, excerpts));
        let proofs = proofs.collect::<Result<_, _>>()?;
        let is_missing = matches!(first.status, 404 | 410);
        let reason = match claim.kind {
            ClaimKind::Absent if !is_missing => "only status 404 or 410 shows an endpoint absent",
            ClaimKind::Endpoint | ClaimKind::Clean if is_missing => {
                "its first request found no such endpoint"
            }
            _ => return Ok(proofs),
        };
        Err(Objection::new("result-mismatch", reason))
    }

    fn prove(&self, evidence: &Evidence, excerpts: &Excerpts) -> Result<Proof, Objection> {
        let Evidence { method, url, status, quote } = evidence;
        let by_status = request(self.gateway, evidence).and_then(|cited| self.replies.get(&cited));
        let Some(by_status) = by_status.filter(|replies| !replies.is_empty()) else {
            let reason = format!("the audit log shows no reply to {method} {url} for this agent");
            return Err(Objection::new("no-evidence", reason));
        };
        let mismatch = |reason| Objection::new("result-mismatch", reason);
        let replies = by_status.get(status).ok_or_else(|| {
            mismatch(format!("the audit log shows that {method} {url} never gave status {status}"))
        })?;
        let proof = |reply: &Reply| {
            let text = excerpts.replies.get(&reply.number);
            let at = match quote {
                Some(quote) => find_quote(text?, quote)?,
                None => 0,
            };
            let excerpt = text.map(|text| {
                let start = text.floor_char_boundary(at.saturating_sub(SHOWN_BYTES / 2));
                text[start..text.floor_char_boundary(start + SHOWN_BYTES)].to_owned()
            });
            Some(Proof { seq: reply.seq, excerpt })
        };
        replies.iter().find_map(proof).ok_or_else(|| {
            mismatch(format!("the quote is not in what was kept of the replies to {method} {url}"))
        })
    }
}

/// Headers' names are kept in lower case, whatever the agent saw.
fn find_quote(text: &str, quote: &str) -> Option<usize> {
    text.find(quote).or_else(|| {
        let (name, value) = quote.split_once(':')?;
        let head = text.split("\n\n").next()?;
        head.find(&format!("{}:{value}", name.to_ascii_lowercase()))
    })
}

fn request(gateway: &Gateway, evidence: &Evidence) -> Option<Request> {
    let (url, path) = evidence.target()?;
    let (host, port) = (url.destination.host.to_string(), url.destination.port);
    Some((evidence.method.clone(), host, port, gateway.fingerprint(&path)?))
}
