//! A model request as a list of texts, and the session that they make.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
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
    pub source: Source,
    pub tool: Option<Arc<str>>,
    /// The number of its message.
    number: usize,
    pieces: Vec<Piece>,
    body: Bytes,
    /// With the place of each piece in it. Most of a history is never decoded.
    text: OnceLock<(Arc<str>, Vec<Range<usize>>)>,
}

/// What a text is weighed against.
#[derive(Clone, Default)]
pub struct Session {
    pub task: Option<Arc<str>>,
    pub recent: Vec<Subject>,
}

impl Turn {
    pub fn all(request: &ModelRequest, body: &Bytes) -> Vec<Self> {
        let is_same_result = |one: &Piece, next: &Piece| {
            one.role == Role::ToolResult
                && (one.role, one.turn, &one.tool) == (next.role, next.turn, &next.tool)
        };
        let groups = request.pieces.chunk_by(is_same_result);
        let mut turns: Vec<_> = groups.filter_map(|group| Self::of(group, body)).collect();
        // Some agents add notes of their own to a message, as separate blocks. A person types one.
        let messages = turns.chunk_by_mut(|one, next| one.number == next.number);
        for turn in messages.filter(|blocks| blocks.len() > 1).flatten() {
            turn.mark_note(AGENT_NOTE);
        }
        let users = turns.iter_mut().filter(|turn| turn.source == Source::User);
        users.skip(1).for_each(|turn| turn.mark_note(OPENCLAW_NOTE));
        turns
    }

    pub fn text(&self) -> &Arc<str> {
        &self.decoded().0
    }

    pub fn subject(&self) -> Subject {
        Subject { source: self.source, tool: self.tool.clone(), text: self.text().clone() }
    }

    /// Its strings as the body spells them.
    pub fn spelling(&self) -> Vec<&[u8]> {
        self.pieces.iter().map(|piece| &self.body[piece.range.clone()]).collect()
    }

    /// Turns edits of the text, which are in order, into edits of the body.
    pub fn lift(&self, mut edits: Vec<Edit>) -> Vec<Edit> {
        let mut lifted = Vec::new();
        for (piece, place) in self.pieces.iter().zip(&self.decoded().1) {
            let from = edits.partition_point(|edit| edit.range.end <= place.start);
            let touching = edits[from..].iter_mut().take_while(|edit| edit.range.start < place.end);
            let inside = touching.map(|Edit { range, text }| Edit {
                range: range.start.saturating_sub(place.start)
                    ..range.end.min(place.end) - place.start,
                text: std::mem::take(text),
            });
            lifted.extend(piece.lift(&self.body, inside.collect()));
        }
        lifted
    }

    fn of(group: &[Piece], body: &Bytes) -> Option<Self> {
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
        let (tool, pieces, body) = (first.tool.clone(), group.to_vec(), body.clone());
        Some(Self { source, tool, number: first.turn, pieces, body, text: OnceLock::new() })
    }

    fn decoded(&self) -> &(Arc<str>, Vec<Range<usize>>) {
        self.text.get_or_init(|| {
            let (mut text, mut places) = (String::new(), Vec::new());
            for piece in &self.pieces {
                text.push_str(if places.is_empty() { "" } else { JOINT });
                let start = text.len();
                text.push_str(&piece.text(&self.body));
                places.push(start..text.len());
            }
            (text.into(), places)
        })
    }

    fn mark_note(&mut self, [opening, closing]: [&str; 2]) {
        let is_note = |text: &str| text.starts_with(opening) && text.ends_with(closing);
        if self.source == Source::User && is_note(self.text().trim()) {
            self.source = Source::AgentNote;
        }
    }
}

impl Session {
    /// With no `task` from policy, the first user turn stands for it.
    pub fn begin(task: Option<&str>, turns: &[Turn]) -> Self {
        let mut users = turns.iter().filter(|turn| turn.source == Source::User).peekable();
        let task = task.map(Arc::from).or_else(|| {
            let first = users.peek()?.number;
            let texts = users.take_while(|turn| turn.number == first).map(|turn| &**turn.text());
            Some(texts.collect::<Vec<_>>().join(JOINT).into())
        });
        Self { task, recent: Vec::new() }
    }

    /// The same task, once `turns` have passed.
    pub fn after(&self, turns: &[&Turn]) -> Self {
        let spoken = turns.iter().rev().filter(|turn| !turn.source.instructs());
        let mut recent: Vec<_> = spoken.take(RECENT_TURNS).map(|turn| turn.subject()).collect();
        recent.reverse();
        Self { task: self.task.clone(), recent }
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
