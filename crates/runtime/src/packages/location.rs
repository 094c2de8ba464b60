//! A registry's URL, without whatever in it could be a login.

use stockade_gateway::fetch::Url;

pub(super) struct Location {
    /// With no user name, password, query or fragment.
    pub url: Url,
    pub had_login: bool,
}

impl Location {
    /// `Ok(None)` for a folder of this machine. An error never repeats the text.
    pub fn parse(text: &str) -> Result<Option<Self>, &'static str> {
        let text = text.trim();
        if text.starts_with("file:") || !text.contains("://") {
            return Ok(None);
        }
        let mut url = Url::parse(text).or(Err("it is not a valid URL"))?;
        if !["http", "https"].contains(&url.scheme()) {
            return Err("only over HTTP can reads be told from writes");
        }
        // With a bare `/`, `?` or `#` in a password, the user name would pass for the host.
        let after_host = [Some(url.path()), url.query(), url.fragment()];
        if after_host.into_iter().flatten().any(|part| part.replace("/@", "").contains('@')) {
            return Err("its login has a character that must be percent-encoded");
        }
        let had_login =
            !url.username().is_empty() || url.password().is_some() || url.query().is_some();
        url.set_username("").and(url.set_password(None)).or(Err("it has no host"))?;
        url.set_query(None);
        url.set_fragment(None);
        Ok(Some(Self { url, had_login }))
    }

    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    /// The same host, up to and without the first segment that `ends` picks.
    pub fn up_to(&self, ends: impl Fn(&str) -> bool) -> String {
        let segments = self.url.path().split('/').filter(|segment| !segment.is_empty());
        let path: String =
            segments.take_while(|name| !ends(name)).flat_map(|name| ["/", name]).collect();
        format!("{}{path}", self.url.origin().ascii_serialization())
    }
}

/// A settings file with the logins taken out of its URLs, and without npm's login lines.
pub(super) fn without_logins(text: &str) -> String {
    let is_login = |line: &&str| {
        let key = line.split('=').next().unwrap_or_default().trim();
        ["_auth", "_authToken", "_password"].iter().any(|name| key.ends_with(name))
    };
    let lines = text.split_inclusive('\n').filter(|line| !is_login(line));
    lines.flat_map(|line| line.split_inclusive(char::is_whitespace)).map(bare_urls).collect()
}

fn bare_urls(word: &str) -> String {
    let mut pieces = word.split("://");
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |text, piece| {
        let login_end = piece.rmatch_indices('@').find(|(at, _)| !piece[..*at].ends_with('/'));
        let rest = login_end.map_or(piece, |(at, _)| &piece[at + 1..]);
        let (url, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        let closing = query.find(|c: char| c.is_whitespace() || "\"'".contains(c));
        format!("{text}://{url}{}", closing.map_or("", |at| &query[at..]))
    })
}
