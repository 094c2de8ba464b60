//! Request paths, and the prefixes that rules match them against.
//!
//! Origins disagree on what `..`, `%2f`, `\` and `;` mean, so no rewriting is right for all of them,
//! and any rewriting breaks signed URLs and object keys. A path is therefore forwarded as it came.
//! It is inside an allowed prefix only if every origin would agree, and inside a denied prefix if
//! any origin might think so.

use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::action::{Action, GitService};
use crate::refusal::Refusal;
use crate::text::narrow;

/// A request target that is fit to judge. It is forwarded byte for byte.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CanonicalPath(String);

impl CanonicalPath {
    /// Reads `/path`, `/path?query` or the `*` of `OPTIONS`. The query is kept but never judged.
    pub fn parse(target: &str) -> Result<Self, Refusal> {
        let problem = if target.len() > MAX_TARGET_BYTES {
            "the path is longer than 64 KiB"
        } else if !target.starts_with('/') && target != "*" {
            "the path does not start with a slash"
        } else if target.bytes().any(|byte| byte.is_ascii_control() || b" #".contains(&byte)) {
            "the path contains a space, a control character or a fragment"
        } else {
            return Ok(Self(target.to_owned()));
        };
        Err(Refusal::new("invalid-path", problem))
    }

    /// Exactly what was parsed: what to forward.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The part before any query.
    pub fn path(&self) -> &str {
        self.0.split_once('?').map_or(&self.0, |(path, _)| path)
    }

    /// Fails if some origin could take the path for one outside the folder that it seems to be in.
    pub(crate) fn segments(&self) -> Result<Segments, &'static str> {
        Segments::of(self.path())
    }

    /// The same, and it also fails if the request asks for another path in a header.
    pub(crate) fn segments_for(&self, action: &Action) -> Result<Segments, &'static str> {
        if action.rewrites_path { Err("a header that replaces it") } else { self.segments() }
    }

    /// The first segments, for a remedy.
    pub(crate) fn suggested_prefix(&self) -> String {
        plain_segments(self.path()).take(SUGGESTED_SEGMENTS).flat_map(|name| ["/", name]).collect()
    }

    /// For a request of git's smart HTTP: its service, and the plain start of the repository's path.
    pub(crate) fn git_request(&self, action: &Action) -> Option<(GitService, String)> {
        let segments = self.segments_for(action).ok()?;
        [GitService::Fetch, GitService::Push].into_iter().find_map(|service| {
            let depth = segments.surely_repository(service, action)?.len();
            let names = plain_segments(self.path()).take(depth);
            Some((service, names.flat_map(|name| ["/", name]).collect()))
        })
    }
}

/// The leading segments that are safe in a shell and a policy file, where guest text ends up.
pub(crate) fn plain_segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').skip(1).take_while(|segment| {
        (1..=MAX_PLAIN_SEGMENT_BYTES).contains(&segment.len())
            && segment.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.@%".contains(&b))
    })
}

impl fmt::Display for CanonicalPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The two readings of one path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Segments {
    /// Split at slashes, then decoded once, as the standard has it.
    strict: Vec<Vec<u8>>,
    /// As the most forgiving origin would see it.
    loose: Vec<String>,
}

impl Segments {
    pub(crate) fn loose(&self) -> &[String] {
        &self.loose
    }

    fn of(path: &str) -> Result<Self, &'static str> {
        let path = path.strip_prefix('/').ok_or("no leading slash")?;
        let mut segments = Self { strict: Vec::new(), loose: Vec::new() };
        for raw in path.split('/') {
            let decoded: Vec<u8> = percent_decode_str(raw).collect();
            // npm spells one package both `@scope%2fname` and `@scope/name`.
            let pieces = if decoded.starts_with(b"@") { 2 } else { 1 };
            segments.strict.extend(decoded.splitn(pieces, |byte| *byte == b'/').map(Vec::from));
            push_loose(&decode_fully(raw)?, &mut segments.loose)?;
        }
        Ok(segments)
    }

    /// The repository's segments, if this is one of the two requests of a git service.
    fn surely_repository(&self, service: GitService, action: &Action) -> Option<&[Vec<u8>]> {
        if action.websocket || !action.overrides.is_empty() {
            return None;
        }
        match (action.method.as_str(), self.strict.as_slice()) {
            ("GET", [repository @ .., info, refs]) if info == b"info" && refs == b"refs" => {
                (action.git == Some(service)).then_some(repository)
            }
            ("POST", [repository @ .., last]) if last == service.as_str().as_bytes() => {
                action.git.is_none_or(|named| named == service).then_some(repository)
            }
            _ => None,
        }
    }

    /// Whether every origin would take this for the service, on a repository under `prefix`.
    pub(crate) fn is_surely_git(
        &self,
        service: GitService,
        action: &Action,
        prefix: Option<&PathPrefix>,
    ) -> bool {
        self.surely_repository(service, action).is_some_and(|repository| {
            prefix.is_none_or(|prefix| holds_repository(&prefix.segments.strict, repository))
        })
    }

    /// Whether some origin might.
    pub(crate) fn may_be_git(
        &self,
        service: GitService,
        action: &Action,
        prefix: Option<&PathPrefix>,
    ) -> bool {
        let repository = match self.loose.as_slice() {
            [repository @ .., last] if last == service.as_str() => repository,
            [repository @ .., _, last] if last == "refs" && action.git == Some(service) => {
                repository
            }
            _ => return false,
        };
        prefix.is_none_or(|prefix| holds_repository(&prefix.segments.loose, repository))
    }
}

/// Git servers answer to a repository's name with and without `.git`.
fn holds_repository<T: AsRef<[u8]> + PartialEq>(prefix: &[T], repository: &[T]) -> bool {
    fn bare(name: &[u8]) -> &[u8] {
        name.strip_suffix(b".git").unwrap_or(name)
    }
    repository.starts_with(prefix)
        || prefix.split_last().zip(repository.split_last()).is_some_and(|(own, other)| {
            own.1 == other.1 && bare(own.0.as_ref()) == bare(other.0.as_ref())
        })
}

/// Whole leading segments of a path, from a rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PathPrefix {
    text: String,
    segments: Segments,
}

impl PathPrefix {
    /// Gives `None` for a prefix that covers every path.
    pub(crate) fn parse(written: &str) -> Result<Option<Self>, String> {
        let path = written.strip_suffix("/**").or(written.strip_suffix("/*")).unwrap_or(written);
        let path = path.trim_end_matches('/');
        if path.is_empty() {
            return Ok(None);
        }
        if path.contains('*') {
            return Err("a path is a prefix of whole segments and takes no `*`; end it at the \
                        last slash before the `*`"
                .into());
        }
        if path.contains("//") || path.contains([';', '\\']) || path.contains(char::is_whitespace) {
            return Err(
                "a path prefix cannot contain `//`, `;`, `\\` or a space (write %20)".into()
            );
        }
        let segments =
            Segments::of(path).map_err(|cause| format!("a path prefix cannot have {cause}"))?;
        Ok(Some(Self { text: utf8_percent_encode(path, ESCAPED).to_string(), segments }))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    pub(crate) fn surely_contains(&self, path: &Segments) -> bool {
        path.strict.starts_with(&self.segments.strict)
    }

    pub(crate) fn may_contain(&self, path: &Segments) -> bool {
        path.loose.starts_with(&self.segments.loose)
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.may_contain(&other.segments) || other.may_contain(&self.segments)
    }
}

/// Decodes as often as a chain of proxies might, and folds what Unicode normalisation would.
fn decode_fully(segment: &str) -> Result<String, &'static str> {
    let mut text = segment.to_owned();
    for _ in 0..=MAX_DECODINGS {
        // Overlong UTF-8 is an old way to spell a dot or a slash.
        let decoded =
            percent_decode_str(&text).decode_utf8().or(Err("bytes that are not UTF-8"))?;
        let decoded: String = decoded.chars().map(fold_to_ascii).collect();
        if decoded == text {
            return Ok(text.to_lowercase());
        }
        text = decoded;
    }
    Err("too many layers of percent-encoding")
}

fn fold_to_ascii(character: char) -> char {
    match character {
        '\u{2024}' | '\u{2025}' | '\u{fe30}' | '\u{fe52}' => '.',
        '\u{fe68}' => '\\',
        _ => narrow(character),
    }
}

fn push_loose(decoded: &str, loose: &mut Vec<String>) -> Result<(), &'static str> {
    if decoded.contains(char::is_control) {
        return Err("an encoded control character");
    }
    if decoded.contains("%u00") || decoded.contains("%uff") {
        return Err("a %u escape");
    }
    // Origins differ on whether such a slash ends the parameter or is dropped with it.
    if decoded.split_once(';').is_some_and(|(_, parameters)| parameters.contains(SEPARATORS)) {
        return Err("an encoded slash in a `;` parameter");
    }
    for piece in decoded.split(SEPARATORS) {
        let name = piece.split([';', '?', '#']).next().unwrap_or_default();
        // Windows ignores dots and spaces at the end of a name.
        match name.trim_start().trim_end_matches(['.', ' ']) {
            "" if name.contains('.') => return Err("a dot segment"),
            "" => {}
            trimmed => loose.push(trimmed.to_owned()),
        }
    }
    Ok(())
}

const SEPARATORS: [char; 2] = ['/', '\\'];
/// Keeps a prefix's text fit for a header value and for a comma-separated list.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'"').add(b',');
/// No HTTP server in common use accepts a longer target.
const MAX_TARGET_BYTES: usize = 64 * 1024;
/// Honest clients encode once, or twice for a URL within a URL.
pub(crate) const MAX_DECODINGS: usize = 4;
/// Enough for `/owner/repository` or `/v1/chat`.
const SUGGESTED_SEGMENTS: usize = 2;
/// The longest name that GitHub gives a repository.
const MAX_PLAIN_SEGMENT_BYTES: usize = 100;
