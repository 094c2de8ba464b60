//! Checks what is new in a model request, and edits the rest as it was edited before.

use std::sync::Arc;

use bytes::Bytes;
use http::Request;
use stockade_guard::body::{Edit, apply};
use stockade_guard::cache::CacheKey;
use stockade_guard::injection::Conversation;
use stockade_policy::ScannerKind;
use stockade_store::Verdict;

use super::downloads;
use super::examiner::{Examined, Examiner, Told};
use super::hit::{self, Hit, Source};
use super::turns::{Session, Turn};
use crate::rejection::{Rejection, rule};
use crate::stages::decode::limit_encodings;
use crate::stages::held::Content;
use crate::stages::{Exchange, Stage};
use crate::sync::lock;
use crate::web::body::Body;

pub struct ScreenRequest;

impl Stage<Request<Body>> for ScreenRequest {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.policy.screening.applies(exchange.bound())
    }

    async fn apply(exchange: &mut Exchange, request: &mut Request<Body>) -> Result<(), Rejection> {
        let path = exchange.permit.path().path();
        exchange.screens_reply =
            exchange.model.is_some() || !downloads::is_asked_for(path, request.headers());
        if exchange.screens_reply {
            limit_encodings(request.headers_mut());
        }
        let Some(content) = exchange.content.clone() else { return Ok(()) };
        match screened(exchange, content.clone(), true).await? {
            Some(bytes) => exchange.replace_body(request, content.with_bytes(bytes)),
            None => Ok(()),
        }
    }
}

/// `None` if it may go as it is. A WebSocket's message need not be JSON: it may be sound.
pub async fn screened(
    exchange: &Exchange,
    content: Content,
    must_be_json: bool,
) -> Result<Option<Bytes>, Rejection> {
    if !content.is_model || !ScreenRequest::is_on(exchange) {
        return Ok(None);
    }
    let (examiner, body) = (Examiner::new(exchange), content.bytes().clone());
    let scanning = &exchange.core().scanning;
    let effort = if content.is_quick_to_walk() { 0 } else { body.len() };
    let read = move || Some(Turn::all(&*content.shape()?, content.bytes()));
    let Some(turns) = scanning.run(effort, read).await? else {
        if must_be_json && examiner.enforces() {
            let reason = "a model request must be checked, and this one cannot be read as JSON";
            return Err(Rejection::refused(rule::BODY_UNREADABLE, reason)
                .remedy("send valid JSON, of at most 128 levels and a million values"));
        }
        return Ok(None);
    };
    let found = Reader::new(&examiner, &turns).read(&turns).await?;
    if found.iter().all(Vec::is_empty) {
        return Ok(None);
    }
    let invisible = examiner.action(ScannerKind::InvisibleText);
    let rewrite = move |body: Bytes| {
        let lift = |(turn, hits): (&Turn, &Vec<Hit>)| {
            let text = turn.text();
            let edits = match hits.iter().find(|hit| hit.verdict == Verdict::Deny) {
                Some(hit) => vec![Edit { range: 0..text.len(), text: hit.notice() }],
                None => hit::edits(text, hits, invisible),
            };
            turn.lift(edits)
        };
        let offending = turns.iter().zip(&found).filter(|(_, hits)| !hits.is_empty());
        let edits: Vec<_> = offending.flat_map(lift).collect();
        (!edits.is_empty()).then(|| apply(&body, &edits).into())
    };
    scanning.run(body.len(), move || rewrite(body)).await
}

/// Goes through one request's turns in order.
struct Reader<'a> {
    examiner: &'a Examiner,
    session: Session,
    /// Those so far that were not refused.
    passed: Vec<&'a Turn>,
    task_key: CacheKey,
    /// Of the last user turn: "yes, do that" means something else after each.
    user_key: CacheKey,
    history_key: CacheKey,
    history: Arc<(Conversation, Option<Hit>)>,
}

impl<'a> Reader<'a> {
    fn new(examiner: &'a Examiner, turns: &[Turn]) -> Self {
        let table = examiner.policy.screening.injection.as_ref();
        let session = Session::begin(table.and_then(|table| table.task.as_deref()), turns);
        let task_key = examiner.core.screener.texts.key(&session.task);
        let (user_key, history_key, history) = Default::default();
        Self { examiner, session, passed: Vec::new(), task_key, user_key, history_key, history }
    }

    /// The hits to act on, for each turn.
    async fn read(mut self, turns: &'a [Turn]) -> Result<Vec<Vec<Hit>>, Rejection> {
        let last_user = turns.iter().rposition(|turn| turn.source == Source::User);
        let mut found = Vec::with_capacity(turns.len());
        for (index, turn) in turns.iter().enumerate() {
            let (mut hits, is_new) = match turn.source {
                Source::ModelReply | Source::ToolCall => Default::default(),
                _ => self.check(turn).await?,
            };
            // Agents keep a refused turn in their history. From then on it is left out instead.
            let refused = hits.iter().find(|hit| hit.verdict == Verdict::Deny);
            if let Some(hit) = refused.filter(|_| is_new || Some(index) == last_user) {
                return Err(hit.refusal(turn.source));
            }
            if refused.is_none() {
                self.passed.push(turn);
            }
            hits.retain(|hit| matches!(hit.verdict, Verdict::Deny | Verdict::Redact));
            found.push(hits);
        }
        if last_user.is_some() {
            *lock(&self.examiner.core.screener.session) = self.session.after(&self.passed);
        }
        Ok(found)
    }

    /// The hits, and whether any of them is new.
    async fn check(&mut self, turn: &Turn) -> Result<(Vec<Hit>, bool), Rejection> {
        let (examiner, Turn { source, tool, .. }) = (self.examiner, turn);
        let texts = &examiner.core.screener.texts;
        // A refused user turn must be known again, however the agent comes to spell it.
        let text_key = match source {
            Source::User => texts.key(turn.text()),
            _ => texts.key(&turn.spelling()),
        };
        let after =
            (*source == Source::User).then(|| std::mem::replace(&mut self.user_key, text_key));
        let task = !source.instructs();
        let scanners = ScannerKind::ALL.map(|kind| examiner.scanner(kind).is_some());
        let waived = examiner.waived(ScannerKind::Injection, tool.as_deref());
        let key = texts.key(&(
            text_key,
            source,
            tool,
            after,
            task.then_some(self.task_key),
            scanners,
            waived,
        ));

        let mut new = Vec::new();
        let examined = match texts.get(key) {
            Some(known) => known,
            None => {
                let session = self.session.after(&self.passed);
                let examined = Arc::new(examiner.examine(&turn.subject(), &session).await?);
                new.extend(examined.hits.iter().cloned());
                texts.keep(key, examined)
            }
        };
        let mut hits = examined.hits.clone();
        if matches!(source, Source::User | Source::ToolResult) {
            let is_new = self.observe(key, turn, &examined);
            hits.extend(self.history.1.clone());
            new.extend(self.history.1.clone().filter(|_| is_new));
        }
        if !new.is_empty() {
            examiner.report(&turn.subject(), &new, &mut Told::new());
        }
        Ok((hits, !new.is_empty()))
    }

    /// Moves the history on by one turn. Returns whether no request has come this way before.
    fn observe(&mut self, key: CacheKey, turn: &Turn, examined: &Examined) -> bool {
        let settings = self.examiner.settings(turn.source, turn.tool.as_deref());
        let Some((settings, verdict)) = settings else { return false };
        let histories = &self.examiner.core.screener.histories;
        self.history_key = histories.key(&(self.history_key, key));
        if let Some(known) = histories.get(self.history_key) {
            self.history = known;
            return false;
        }
        let (mut conversation, channel) = (self.history.0.clone(), turn.source.channel());
        let finding = conversation.observe(turn.text(), channel, &examined.assessment, &settings);
        let hit = finding.map(|finding| Hit::injection(&finding, verdict));
        self.history = histories.keep(self.history_key, Arc::new((conversation, hit)));
        true
    }
}
