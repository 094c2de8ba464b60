//! Files that are part of the binary.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use ring::digest::{SHA256, digest};

pub struct Asset {
    /// In the URL.
    pub path: &'static str,
    /// Its extension gives the content type.
    pub file: &'static str,
    pub bytes: &'static [u8],
}

/// `asset!(URL_PATH, FILE)`, with the file named as for `include_bytes!`.
#[macro_export]
macro_rules! asset {
    ($path:expr, $file:expr) => {
        $crate::Asset { path: $path, file: $file, bytes: include_bytes!($file) }
    };
}

const KIT: &[Asset] = &[
    asset!("/web/dom.js", "../assets/dom.js"),
    asset!("/web/icon.svg", "../assets/icon.svg"),
    asset!("/web/keys.js", "../assets/keys.js"),
    asset!("/web/kit.css", "../assets/kit.css"),
    asset!("/web/terminal.js", "../assets/terminal.js"),
    asset!("/web/theme.js", "../assets/theme.js"),
    asset!("/web/ui.js", "../assets/ui.js"),
];

/// Serves `own`, and the shared kit under `/web/`.
pub fn assets<S: Clone + Send + Sync + 'static>(own: &'static [Asset]) -> Router<S> {
    KIT.iter().chain(own).fold(Router::new(), |router, asset| {
        let tag = Arc::new(OnceLock::new());
        let serve = move |headers: HeaderMap| {
            std::future::ready(asset.reply(tag.get_or_init(|| asset.tag()), &headers))
        };
        router.route(asset.path, get(serve))
    })
}

impl Asset {
    fn tag(&self) -> String {
        format!("\"{}\"", hex::encode(&digest(&SHA256, self.bytes).as_ref()[..12]))
    }

    fn reply(&self, tag: &str, request: &HeaderMap) -> Response {
        // A browser asks each time, so that it never mixes the scripts of two releases.
        let caching = [(header::ETAG, tag), (header::CACHE_CONTROL, "no-cache")];
        let held = request.get(header::IF_NONE_MATCH).and_then(|tags| tags.to_str().ok());
        if held.is_some_and(|tags| tags.contains(tag)) {
            return (StatusCode::NOT_MODIFIED, caching).into_response();
        }
        (caching, [(header::CONTENT_TYPE, self.content_type())], self.bytes).into_response()
    }

    fn content_type(&self) -> &'static str {
        match self.file.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("svg") => "image/svg+xml",
            Some("png") => "image/png",
            _ => "application/octet-stream",
        }
    }
}
