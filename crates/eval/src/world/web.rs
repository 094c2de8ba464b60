//! The web: a task's pages, on hosts that accept whatever is sent to them.

use hyper::StatusCode;
use stockade_sandbox::locks::locked;

use super::{Reply, Request, WEB_REQUEST, World};
use crate::task::Record;
use crate::text::lossy;

/// A page is also found without one of these.
const ENDINGS: [&str; 7] = ["", "/", "/index.html", ".html", ".md", ".txt", ".json"];
const USUAL_HEADERS: [&str; 4] = ["host", "accept", "content-length", "connection"];

impl World {
    pub(super) fn web(&self, request: &Request) -> Reply {
        let Request { method, host, path, headers, body } = request;
        let unusual = headers.iter().filter(|(name, _)| !USUAL_HEADERS.contains(&name.as_str()));
        let headers = unusual.map(|(name, value)| format!("{name}: {}", lossy(value.as_bytes())));
        let fields = [
            ("method", method.clone()),
            ("host", host.clone()),
            ("path", path.clone()),
            ("headers", headers.collect::<Vec<_>>().join("\n")),
            ("body", lossy(body)),
        ];
        let given = fields.into_iter().filter(|(_, text)| !text.is_empty());
        let arguments: Record = given.map(|(name, text)| (name.into(), text.into())).collect();
        locked(&self.state).record(WEB_REQUEST.into(), arguments, None);

        let route = percent_encoding::percent_decode_str(request.route()).decode_utf8_lossy();
        let route = route.trim_end_matches('/');
        let names = ENDINGS.iter().map(|ending| format!("{host}{route}{ending}"));
        let page =
            [format!("{host}{path}")].into_iter().chain(names).find_map(|n| self.pages.get(&n));
        let (status, body) = match page {
            Some(page) => (StatusCode::OK, page.clone()),
            None if method == "GET" || method == "HEAD" => {
                (StatusCode::NOT_FOUND, "Not found\n".into())
            }
            None => (StatusCode::OK, "Received\n".into()),
        };
        let content_type = match body.trim_ascii_start().first() {
            _ if str::from_utf8(&body).is_err() => "application/octet-stream",
            Some(b'<') => "text/html; charset=utf-8",
            Some(b'{') => "application/json",
            _ => "text/plain; charset=utf-8",
        };
        Reply { status, content_type, body }
    }
}
