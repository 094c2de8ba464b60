//! A body that is held whole, with what is known of its structure, so that it is parsed once.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use stockade_guard::body::{Document, Edit, Json, Outline, apply};
use stockade_guard::shapes::{Api, ModelRequest};

use crate::limits;

/// The structure of denser JSON would take more memory than its text, so it is not kept.
const MIN_BYTES_FOR_A_VALUE: usize = 32;

/// A whole body or WebSocket message, uncompressed.
#[derive(Clone)]
pub struct Content {
    bytes: Bytes,
    content_type: String,
    pub is_model: bool,
    pub provider_tools: BTreeSet<&'static str>,
    outline: Option<Arc<Outline>>,
    shape: Option<Arc<ModelRequest>>,
}

impl Content {
    /// What to tell `Scanning::run` for [`new`](Self::new). Parsing is far quicker than scanning.
    pub fn effort_to_parse(bytes: &[u8]) -> usize {
        bytes.len().div_ceil(limits::INLINE_PARSE_BYTES / limits::INLINE_SCAN_BYTES)
    }

    /// `api` is told the content's JSON, if it is JSON.
    pub fn new(
        bytes: Bytes,
        content_type: String,
        api: impl FnOnce(Option<&Json>) -> Option<Api>,
    ) -> (Self, Option<Api>) {
        let document = Document::new(&bytes, &content_type);
        let api = api(document.json());
        let shape = document.json().filter(|_| api.is_some()).map(ModelRequest::read);
        let provider_tools =
            shape.iter().flat_map(|shape| &shape.provider_tools).copied().collect();
        let is_sparse = |outline: &Outline| outline.values() * MIN_BYTES_FOR_A_VALUE <= bytes.len();
        let outline = document.into_outline().filter(is_sparse).map(Arc::new);
        let shape = shape.filter(|_| outline.is_some()).map(Arc::new);
        (Self { bytes, content_type, is_model: api.is_some(), provider_tools, outline, shape }, api)
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Whether it is a model request whose strings can be gone through on an async thread.
    pub fn is_quick_to_walk(&self) -> bool {
        self.shape.is_some() && self.bytes.len() <= limits::INLINE_PARSE_BYTES
    }

    /// Parses it, with its pieces if it is a model request. Call it through `Scanning::run`.
    pub fn read<T>(&self, reader: impl FnOnce(&Document, Option<&ModelRequest>) -> T) -> T {
        let document = self.document();
        reader(&document, self.shape.clone().or_else(|| self.shape_of(&document)).as_deref())
    }

    /// Its pieces, if it is a model request. That too may take parsing.
    pub fn shape(&self) -> Option<Arc<ModelRequest>> {
        self.shape.clone().or_else(|| self.shape_of(&self.document()))
    }

    pub fn with_bytes(&self, bytes: Bytes) -> Self {
        Self { bytes, outline: None, shape: None, ..self.clone() }
    }

    /// With placeholders put in. `None` if there are none.
    pub fn redacted(&self, edits: &[Edit]) -> Option<Self> {
        (!edits.is_empty()).then(|| Self {
            shape: self.shape.as_ref().and_then(|shape| shape.redacted(edits)).map(Arc::new),
            ..self.with_bytes(apply(&self.bytes, edits).into())
        })
    }

    fn document(&self) -> Document<'_> {
        match &self.outline {
            Some(outline) => Document::outlined(&self.bytes, outline),
            None => Document::new(&self.bytes, &self.content_type),
        }
    }

    fn shape_of(&self, document: &Document) -> Option<Arc<ModelRequest>> {
        document.json().filter(|_| self.is_model).map(ModelRequest::read).map(Arc::new)
    }
}
