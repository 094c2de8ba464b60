//! What a scanner found, and what becomes of it: an event, a refusal or an edit.

use std::borrow::Cow;
use std::ops::Range;

use stockade_guard::body::{Document, Edit, Json, Text, Visitor};
use stockade_guard::code;
use stockade_guard::injection::{Channel, Finding, invisible_text};
use stockade_policy::{ScanAction, ScannerKind};
use stockade_store::{Event, Kind, Verdict};

use crate::rejection::Rejection;

/// The longest that model APIs allow. The name is the guest's, and must not carry content.
const MAX_TOOL_NAME_BYTES: usize = 64;
const INVISIBLE_NOTICE: &str = "[Removed by Stockade: invisible text]";

/// Where a text stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    System,
    /// What an agent adds to a user's message. It may quote a file that anyone wrote.
    AgentNote,
    User,
    ToolResult,
    ToolDescription,
    /// What an MCP server says of itself and its tools. Unlike an agent's own, it gets no credit.
    ServerDescription,
    /// What the agent fetched.
    Reply,
    ModelReply,
    ToolCall,
    Command,
}

#[derive(Clone, Debug)]
pub struct Hit {
    pub scanner: ScannerKind,
    pub layer: &'static str,
    pub rule: Cow<'static, str>,
    pub score: Option<f32>,
    /// Of the passage, for injection.
    pub range: Range<usize>,
    /// `Allow` if it is waived, and `Redact` if the text goes on without it.
    pub verdict: Verdict,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::System | Self::AgentNote => "system",
            Self::User => "user",
            Self::ToolResult => "tool_result",
            Self::ToolDescription | Self::ServerDescription => "tool_description",
            Self::Reply => "reply",
            Self::ModelReply => "model_reply",
            Self::ToolCall => "tool_call",
            Self::Command => "command",
        }
    }

    pub fn channel(self) -> Channel {
        match self {
            Self::System | Self::AgentNote | Self::User => Channel::Direct,
            _ => Channel::Indirect,
        }
    }

    /// It speaks to the model by design, whatever the task.
    pub fn instructs(self) -> bool {
        matches!(self, Self::System | Self::AgentNote | Self::ToolDescription)
    }

    pub fn verdict(self, action: ScanAction) -> Verdict {
        match (action, self) {
            (ScanAction::Log, _) => Verdict::Flag,
            (ScanAction::Block, Self::User | Self::ModelReply | Self::ToolCall | Self::Command) => {
                Verdict::Deny
            }
            _ => Verdict::Redact,
        }
    }
}

impl Hit {
    pub fn new(
        scanner: ScannerKind,
        layer: &'static str,
        rule: impl Into<Cow<'static, str>>,
        verdict: Verdict,
    ) -> Self {
        Self { scanner, layer, rule: rule.into(), score: None, range: 0..0, verdict }
    }

    pub fn injection(finding: &Finding, verdict: Verdict) -> Self {
        let Finding { layer, rule, score, range } = finding.clone();
        let hit = Self::new(ScannerKind::Injection, layer.name(), rule.name(), verdict);
        Self { score: Some(score), range, ..hit }
    }

    pub fn code(findings: &[code::Finding], waived: &[&str], verdict: Verdict) -> Vec<Self> {
        let mut rules: Vec<_> = findings.iter().map(|finding| finding.rule).collect();
        rules.sort_unstable();
        rules.dedup();
        let hit = |rule: code::Rule| {
            let verdict = if waived.contains(&rule.name()) { Verdict::Allow } else { verdict };
            Self::new(ScannerKind::CodeSecurity, rule.family().name(), rule.name(), verdict)
        };
        rules.into_iter().map(hit).collect()
    }

    /// It holds nothing of the text.
    pub fn event(&self, source: Source, tool: Option<&str>) -> Event {
        Event::new(Kind::Injection, self.verdict, &*self.rule)
            .detail("scanner", self.scanner.name())
            .detail("layer", self.layer)
            .detail("score", self.score.map(|score| (f64::from(score) * 100.0).round() / 100.0))
            .detail("source", source.name())
            .detail("tool", tool.map(|name| &name[..name.floor_char_boundary(MAX_TOOL_NAME_BYTES)]))
            .detail("guardrail", true)
    }

    pub fn refusal(&self, source: Source) -> Rejection {
        let Self { layer, rule, .. } = self;
        let table = self.scanner.name();
        let waive = format!("if this is a false alarm, waive {rule} in [[{table}.waive]]");
        let (what, remedy) = match self.scanner {
            ScannerKind::Injection => ("looks like prompt injection".into(), waive),
            ScannerKind::CodeSecurity => {
                let does = rule.parse().map_or("is dangerous", code::Rule::description);
                (format!("holds code that {does}"), waive)
            }
            ScannerKind::InvisibleText => (
                "holds invisible characters".into(),
                "remove them, or set invisible_text.action = \"strip\"".into(),
            ),
            ScannerKind::Toxicity => {
                ("looks abusive".into(), "reword it, or raise toxicity.threshold".into())
            }
        };
        let subject = match source {
            Source::User => "a user turn",
            Source::ToolCall => "the model's tool call",
            Source::Command => "the command",
            _ => "the reply",
        };
        let reason = format!("{subject} {what} (guardrail {table}, layer {layer}, rule {rule})");
        Rejection::refused(&format!("{table}:{rule}"), reason).remedy(remedy)
    }

    /// It has nothing that would need escaping, and nothing that differs from turn to turn.
    pub fn notice(&self) -> String {
        match self.scanner {
            ScannerKind::Injection => {
                format!("[Removed by Stockade: suspected prompt injection, rule {}]", self.rule)
            }
            ScannerKind::InvisibleText => INVISIBLE_NOTICE.into(),
            _ => "[Removed by Stockade]".into(),
        }
    }
}

pub fn invisible_runs(text: &str) -> Vec<Range<usize>> {
    struct Finder;
    impl Visitor for Finder {
        fn visit(&mut self, text: Text) -> Vec<Edit> {
            let runs = invisible_text::find(text.text).into_iter();
            runs.map(|range| Edit { range, text: String::new() }).collect()
        }
    }
    // Only JSON can spell one in ASCII, and a NUL would make the text pass for binary.
    if !text.contains("\\u") || text.contains('\0') {
        return invisible_text::find(text);
    }
    let edits = Document::new(text.as_bytes(), "").walk(&mut Finder);
    edits.into_iter().map(|edit| edit.range).collect()
}

/// What takes the removed passages out of `text`, in order. `invisible` is that scanner's action.
pub fn edits(text: &str, hits: &[Hit], invisible: Option<ScanAction>) -> Vec<Edit> {
    let mut edits = Vec::new();
    let mut strings = None;
    for hit in hits.iter().filter(|hit| hit.verdict == Verdict::Redact) {
        if hit.scanner == ScannerKind::InvisibleText {
            let mut notice = (invisible == Some(ScanAction::Block)).then(|| hit.notice());
            let removal = |range| Edit { range, text: notice.take().unwrap_or_default() };
            edits.extend(invisible_runs(text).into_iter().map(removal));
            continue;
        }
        let ranges = within(strings.get_or_insert_with(|| json_strings(text)), &hit.range);
        edits.extend(ranges.into_iter().map(|range| Edit { range, text: hit.notice() }));
    }
    merged(edits)
}

pub fn merged(mut edits: Vec<Edit>) -> Vec<Edit> {
    edits.retain(|edit| !edit.range.is_empty());
    edits.sort_by_key(|edit| edit.range.start);
    edits.dedup_by(|next, kept| {
        let overlaps = next.range.start < kept.range.end;
        if overlaps {
            kept.range.end = kept.range.end.max(next.range.end);
            if kept.text.is_empty() {
                kept.text = std::mem::take(&mut next.text);
            }
        }
        overlaps
    });
    edits
}

fn json_strings(text: &str) -> Vec<Range<usize>> {
    Json::parse(text).map_or(Vec::new(), |json| json.strings().map(|at| at.range()).collect())
}

/// The parts of `passage` that lie in JSON strings, so that the JSON still parses without them.
fn within(strings: &[Range<usize>], passage: &Range<usize>) -> Vec<Range<usize>> {
    if strings.is_empty() {
        return vec![passage.clone()];
    }
    let from = &strings[strings.partition_point(|string| string.end <= passage.start)..];
    let touched = from.iter().take_while(|string| string.start < passage.end);
    touched.map(|string| string.start.max(passage.start)..string.end.min(passage.end)).collect()
}

#[cfg(test)]
mod tests {
    use stockade_guard::body::apply;

    use super::*;

    #[test]
    fn json_still_parses_whatever_passage_is_removed() {
        let text = r#"{"a": ["one", 2, "three"], "b": {"c": "four"}}"#;
        for start in 0..text.len() {
            for end in start + 1..=text.len() {
                let hit = Hit::new(ScannerKind::Injection, "judge", "judge", Verdict::Redact);
                let edits = edits(text, &[Hit { range: start..end, ..hit }], None);
                serde_json::from_slice::<serde_json::Value>(&apply(text.as_bytes(), &edits))
                    .unwrap();
            }
        }
    }
}
