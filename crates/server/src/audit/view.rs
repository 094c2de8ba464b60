//! The part of the log that one caller asked for and may see.

use std::collections::HashMap;
use std::fmt::Display;
use std::str::FromStr;

use serde::Deserialize;
use stockade_store::audit::{self, Filter, Reader, StoredEvent};
use tokio::sync::OwnedSemaphorePermit;
use utoipa::IntoParams;

use crate::shares::Shares;
use crate::{ApiError, App, Caller};

/// Each holds a connection to the log, and polls it.
const MAX_STREAMS_PER_OWNER: usize = 32;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Wanted {
    /// A sandbox's id.
    sandbox: Option<String>,
    /// Such as `http`, `dns` or `command`.
    kind: Option<String>,
    /// `allow`, `deny`, `redact` or `flag`.
    verdict: Option<String>,
    /// An RFC 3339 time.
    since: Option<String>,
    /// Text in the host, path, rule or details, in any case.
    contains: Option<String>,
    /// For a page: start at the newest event, and go back.
    pub newest_first: Option<bool>,
    /// For the operator's key: every owner's events, and those of `stockade run`.
    all: Option<bool>,
    /// For a page. Default: 100. At most 1000 are given.
    pub limit: Option<u16>,
    pub next_token: Option<String>,
}

pub struct View {
    reader: Reader,
    /// `None` if every event that the reader gives may be shown.
    only_of: Option<(App, Caller)>,
    /// In lower case.
    contains: Option<String>,
    /// Set when reading backwards: the position of the last event examined.
    before: Option<i64>,
}

pub struct Page {
    pub events: Vec<StoredEvent>,
    pub examined: usize,
    /// The position of the last event examined.
    pub end: i64,
}

/// How many streams each owner has open.
#[derive(Default)]
pub struct Streams(Shares<MAX_STREAMS_PER_OWNER>);

impl Wanted {
    /// Starts at the end of the log, unless a start is given or implied.
    pub fn or_from_now(mut self, app: &App) -> Result<Self, ApiError> {
        if self.sandbox.is_none() && self.since.is_none() && self.next_token.is_none() {
            self.next_token = Some(audit::last_position(&app.home)?.to_string());
        }
        Ok(self)
    }
}

impl View {
    /// It blocks, as does reading.
    pub fn open(app: &App, caller: Caller, wanted: Wanted) -> Result<Self, ApiError> {
        let Wanted {
            sandbox, kind, verdict, since, contains, newest_first, all, next_token, ..
        } = wanted;
        let only_of = match (all.unwrap_or(false), &sandbox) {
            (true, _) if caller.is_operator => None,
            (true, _) => return Err(operator_only()),
            (false, Some(id)) => app.sandbox_record(&caller, id).map(|_| None)?,
            (false, None) => Some((app.clone(), caller)),
        };
        let filter = Filter {
            sandbox,
            since: parsed("since", since)?,
            kind: parsed("kind", kind)?,
            verdict: parsed("verdict", verdict)?,
        };
        let position = parsed("next_token", next_token)?;
        let before = (newest_first == Some(true)).then(|| position.unwrap_or(i64::MAX));
        let reader = Reader::new(&app.home, filter)?.after(position);
        Ok(Self { reader, only_of, contains: contains.map(|text| text.to_lowercase()), before })
    }

    /// `None` on catching up.
    pub fn next_page(&mut self) -> Result<Option<Page>, ApiError> {
        let events = match self.before {
            Some(before) => Some(self.reader.page_before(before)?).filter(|page| !page.is_empty()),
            None => self.reader.next_page()?,
        };
        let Some(mut events) = events else { return Ok(None) };
        let (examined, end) = (events.len(), events.last().map_or(0, |event| event.position));
        self.before = self.before.and(Some(end));
        if let Some(text) = &self.contains {
            events.retain(|event| mentions(event, text));
        }
        if let Some((app, caller)) = &self.only_of {
            let mut owned = HashMap::new();
            for event in &events {
                if !owned.contains_key(&event.sandbox) {
                    owned.insert(event.sandbox.clone(), owns(app, caller, &event.sandbox)?);
                }
            }
            events.retain(|event| owned[&event.sandbox]);
        }
        Ok(Some(Page { events, examined, end }))
    }
}

impl Streams {
    pub fn enter(&self, owner: &str) -> Result<OwnedSemaphorePermit, ApiError> {
        self.0.try_take(owner).ok_or_else(|| {
            ApiError::too_many(format!("{MAX_STREAMS_PER_OWNER} audit streams are open. Close one"))
        })
    }
}

pub(super) fn operator_only() -> ApiError {
    ApiError::forbidden("`all` is for the operator's key")
}

fn mentions(event: &StoredEvent, text: &str) -> bool {
    let has = |field: &str| field.to_lowercase().contains(text);
    event.host.iter().chain(&event.path).chain([&event.rule]).any(|field| has(field))
        || event.detail.values().any(|value| has(&value.to_string()))
}

fn owns(app: &App, caller: &Caller, sandbox: &str) -> Result<bool, ApiError> {
    match app.sandbox_record(caller, sandbox) {
        Err(error) if error.status == 404 => Ok(false),
        found => found.map(|_| true),
    }
}

pub(super) fn parsed<T: FromStr<Err: Display>>(
    name: &str,
    text: Option<String>,
) -> Result<Option<T>, ApiError> {
    let wrong = |cause| ApiError::bad_request(format!("`{name}` is wrong: {cause}"));
    text.map(|text| text.parse().map_err(wrong)).transpose()
}
