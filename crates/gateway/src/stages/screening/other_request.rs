//! Checks the body of a request that is not for a model, for scanners with `all_requests`.

use http::Request;
use hyper::body::Body as _;
use stockade_guard::body::{Edit, Text, Visitor, apply};
use stockade_guard::code;
use stockade_guard::injection::invisible_text;
use stockade_policy::{ScanAction, ScannerKind};
use stockade_store::Verdict;

use super::examiner::{Examiner, Subject, Told};
use super::hit::{Hit, Source};
use crate::rejection::Rejection;
use crate::stages::{Exchange, Stage};
use crate::sync::lock;
use crate::web::body::Body;

pub struct ScreenOtherRequest;

impl Stage<Request<Body>> for ScreenOtherRequest {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.model.is_none()
            && exchange.policy.screening.of_other_requests(exchange.bound()).next().is_some()
    }

    async fn apply(exchange: &mut Exchange, request: &mut Request<Body>) -> Result<(), Rejection> {
        let examiner = Examiner::for_other_request(exchange);
        let Some(content) = exchange.content.clone() else {
            if !request.body().is_end_stream() {
                examiner.not_inspected("a request body that streams or cannot be decoded");
            }
            return Ok(());
        };
        let (held, core) = (content.clone(), exchange.core().clone());
        let code = examiner.action(ScannerKind::CodeSecurity);
        let mut reader = Reader { seeks_code: code.is_some(), ..Reader::default() };
        let read = move || (held.read(|document, _| document.walk(&mut reader)), reader);
        let (removals, Reader { text, findings, opaque, .. }) =
            core.scanning.run(content.bytes().len(), read).await?;
        opaque.inspect(|what| examiner.not_inspected(what));

        let subject = Subject { source: Source::User, tool: None, text: text.into() };
        let session = lock(&core.screener.session).clone();
        let mut hits = examiner.examine(&subject, &session).await?.hits;
        if let Some(action) = code {
            let waived = examiner.waived(ScannerKind::CodeSecurity, None);
            hits.extend(Hit::code(&findings, &waived, subject.source.verdict(action)));
        }
        examiner.report(&subject, &hits, &mut Told::new());
        if let Some(hit) = hits.iter().find(|hit| hit.verdict == Verdict::Deny) {
            return Err(hit.refusal(subject.source));
        }
        let strips = examiner.action(ScannerKind::InvisibleText) == Some(ScanAction::Strip);
        if strips && !removals.is_empty() {
            let stripped = apply(content.bytes(), &removals);
            exchange.replace_body(request, content.with_bytes(stripped.into()))?;
        }
        Ok(())
    }
}

impl Exchange {
    /// Whether a body must be held and read, though it is not for a model.
    pub(in crate::stages) fn enforces_on_other_requests(&self) -> bool {
        let mut scanners = self.policy.screening.of_other_requests(self.bound());
        scanners.any(|scanner| scanner.action != ScanAction::Log)
    }
}

/// Joins a body's texts. Its edits take out their invisible characters.
#[derive(Default)]
struct Reader {
    seeks_code: bool,
    text: String,
    findings: Vec<code::Finding>,
    opaque: Option<&'static str>,
}

impl Visitor for Reader {
    fn visit(&mut self, Text { text, .. }: Text) -> Vec<Edit> {
        self.text.extend([text, "\n"]);
        // A single word is no command, and a body may hold very many.
        if self.seeks_code && text.contains([' ', '\t', '\n', '|', '$']) {
            self.findings.extend(code::scan_command(text));
            self.findings.extend(code::scan_text(text));
        }
        let removal = |range| Edit { range, text: String::new() };
        invisible_text::find(text).into_iter().map(removal).collect()
    }

    fn opaque(&mut self, what: &'static str) {
        self.opaque = Some(what);
    }
}
