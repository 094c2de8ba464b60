//! A model request as a list of texts, and the session that they make.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use stockade_guard::body::Edit;
use stockade_guard::shapes::{ModelRequest, Piece, Role};

use super::examiner::Subject;
use super::hit::Source;

/// How many earlier turns the judge is shown.
const RECENT_TURNS: usize = 6;
const AGENT_NOTE: [&str; 2] = ["<system-reminder>", "</system-reminder>"];
/// It sends each as a user turn, after the person's.
const OPENCLAW_NOTE: [&str; 2] =
    ["<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>", "<<<END_OPENCLAW_INTERNAL_CONTEXT>>>"];
const JOINT: &str = "\n";

/// One piece, or all the strings of one tool result, which are read together.
pub struct Turn {
    pub subject: Subject,
    /// The number of its message.
    number: usize,
    /// Each with its place in the subject's text.
    pieces: Vec<(Piece, Range<usize>)>,
}

/// What a text is weighed against.
#[derive(Clone, Default)]
pub struct Session {
    pub task: Option<Arc<str>>,
    pub recent: Vec<Subject>,
}

impl Turn {
    pub fn all(request: &ModelRequest, body: &[u8]) -> Vec<Self> {
        let is_same_result = |one: &Piece, next: &Piece| {
            one.role == Role::ToolResult
                && (one.role, one.turn, &one.tool) == (next.role, next.turn, &next.tool)
        };
        let groups = request.pieces.chunk_by(is_same_result);
        let mut turns: Vec<_> = groups.filter_map(|group| Self::of(group, body)).collect();
        // Some agents add notes of their own to a message, as separate blocks. A person types one.
        let messages = turns.chunk_by_mut(|one, next| one.number == next.number);
        for Turn { subject, .. } in messages.filter(|blocks| blocks.len() > 1).flatten() {
            mark_note(subject, AGENT_NOTE);
        }
        let users = turns.iter_mut().filter(|turn| turn.subject.source == Source::User);
        users.skip(1).for_each(|turn| mark_note(&mut turn.subject, OPENCLAW_NOTE));
        turns
    }

    /// Turns edits of the text, which are in order, into edits of `body`.
    pub fn lift(&self, body: &[u8], mut edits: Vec<Edit>) -> Vec<Edit> {
        let mut lifted = Vec::new();
        for (piece, place) in &self.pieces {
            let from = edits.partition_point(|edit| edit.range.end <= place.start);
            let touching = edits[from..].iter_mut().take_while(|edit| edit.range.start < place.end);
            let inside = touching.map(|Edit { range, text }| Edit {
                range: range.start.saturating_sub(place.start)
                    ..range.end.min(place.end) - place.start,
                text: std::mem::take(text),
            });
            lifted.extend(piece.lift(body, inside.collect()));
        }
        lifted
    }

    fn of(group: &[Piece], body: &[u8]) -> Option<Self> {
        let first = group.first()?;
        let source = match first.role {
            Role::System => Source::System,
            Role::User => Source::User,
            Role::ToolResult => Source::ToolResult,
            Role::ToolDescription => Source::ToolDescription,
            Role::Assistant => Source::ModelReply,
            Role::ToolCall => Source::ToolCall,
            Role::Reasoning | Role::Signed | Role::Media => return None,
        };
        let (mut text, mut pieces) = (String::new(), Vec::new());
        for piece in group {
            text.push_str(if pieces.is_empty() { "" } else { JOINT });
            let start = text.len();
            text.push_str(&piece.text(body));
            pieces.push((piece.clone(), start..text.len()));
        }
        let subject = Subject { source, tool: first.tool.clone(), text: text.into() };
        Some(Self { subject, number: first.turn, pieces })
    }
}

impl Session {
    /// With no `task` from policy, the first user turn stands for it.
    pub fn begin(task: Option<&str>, turns: &[Turn]) -> Self {
        let mut users = turns.iter().filter(|turn| turn.subject.source == Source::User).peekable();
        let task = task.map(Arc::from).or_else(|| {
            let first = users.peek()?.number;
            let texts =
                users.take_while(|turn| turn.number == first).map(|turn| &*turn.subject.text);
            Some(texts.collect::<Vec<_>>().join(JOINT).into())
        });
        Self { task, recent: Vec::new() }
    }

    pub fn add(&mut self, subject: &Subject) {
        if !subject.source.instructs() {
            self.recent.drain(..self.recent.len().saturating_sub(RECENT_TURNS - 1));
            self.recent.push(subject.clone());
        }
    }
}

fn mark_note(subject: &mut Subject, [opening, closing]: [&str; 2]) {
    let text = subject.text.trim();
    if subject.source == Source::User && text.starts_with(opening) && text.ends_with(closing) {
        subject.source = Source::AgentNote;
    }
}

/// The start and the end of a text that has more than `bytes`.
pub fn excerpt(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let head = &text[..text.floor_char_boundary(bytes / 2)];
    format!("{head} ... {}", &text[text.ceil_char_boundary(text.len() - bytes / 2)..]).into()
}
