//! One `[[scope.urls]]` rule, and the forms of a URL that it is matched against.

use percent_encoding::percent_decode_str;
use regex::{Regex, RegexBuilder};
use serde::Serialize;

use super::login::Login;
use crate::entry::Written;
use crate::host::{Destination, Host, Ports};
use crate::path::{CanonicalPath, MAX_DECODINGS};
use crate::pattern::{Hosts, Pattern};
use crate::text::narrow;

/// Of one compiled expression.
const MAX_REGEX_BYTES: usize = 1 << 20;
/// Frameworks route `/delete.json` as `/delete`.
const FORMAT_SUFFIX: &str = r"(\.[^/]*)?";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct UrlRule {
    /// As it was written, or the name of a ready-made rule.
    #[serde(rename = "match")]
    pub text: String,
    pub kind: UrlKind,
    /// In upper case. Empty for all.
    pub methods: Vec<String>,
    #[serde(flatten)]
    pub access: Access,
    #[serde(skip)]
    pub(super) place: Pattern,
    #[serde(skip)]
    path: Expression,
    /// Each must match some `name=value` of the query.
    #[serde(skip)]
    parameters: Vec<Expression>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum UrlKind {
    Exact,
    Prefix,
    Glob,
    Regex,
    ReadyMade,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "access", rename_all = "kebab-case")]
pub enum Access {
    Blocked,
    AuthOnly { login: Login },
}

/// A URL as the most forgiving origin would see it: decoded, in lower case, with no empty segment.
pub(super) struct LooseUrl {
    paths: Vec<String>,
    parameters: Vec<String>,
}

#[derive(Clone, Debug)]
struct Expression(Regex);

impl UrlRule {
    /// It blocks every method, until the caller says otherwise.
    pub(super) fn parse(text: &str, kind: Option<UrlKind>) -> Result<Self, String> {
        let after_scheme = text.split_once("://").filter(|(scheme, _)| !scheme.contains('/'));
        let rest = after_scheme.map_or(text, |(_, rest)| rest);
        let (host, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let place = match host {
            "" => everywhere(),
            _ if host.contains(['\\', '^', '(']) => {
                return Err("the host is not part of the expression; write HOST/EXPRESSION".into());
            }
            _ => Written::parse(host)?.denying(),
        };
        let usual = if target.contains('*') { UrlKind::Glob } else { UrlKind::Prefix };
        let kind = kind.unwrap_or(usual);
        let (path, parameters) = match kind {
            UrlKind::Regex if target.is_empty() => return Err("write HOST/EXPRESSION".into()),
            UrlKind::Regex => (Expression::new(target)?, Vec::new()),
            _ => plain_expressions(target, kind)?,
        };
        let (text, methods) = (text.to_owned(), Vec::new());
        Ok(Self { text, kind, methods, access: Access::Blocked, place, path, parameters })
    }

    pub(super) fn ready_made(name: &str, path: &str, methods: &[&str]) -> Result<Self, String> {
        Ok(Self {
            text: name.to_owned(),
            kind: UrlKind::ReadyMade,
            methods: methods.iter().map(|method| (*method).to_owned()).collect(),
            access: Access::Blocked,
            place: everywhere(),
            path: Expression::new(path)?,
            parameters: Vec::new(),
        })
    }

    /// A bare address may lead to any of the named hosts, so every rule holds there.
    pub(super) fn applies_at(&self, destination: &Destination) -> bool {
        let is_bare = matches!(destination.host, Host::Address(_));
        self.place.matches(destination) || (is_bare && self.place.hosts.network().is_none())
    }

    pub(super) fn matches(&self, url: &LooseUrl) -> bool {
        let has = |wanted: &Expression| url.parameters.iter().any(|pair| wanted.0.is_match(pair));
        let with_query = |path: &String| format!("{path}?{}", url.parameters.join("&"));
        let is_path = |path: &String| {
            self.path.0.is_match(path)
                || (self.kind == UrlKind::Regex && self.path.0.is_match(&with_query(path)))
        };
        url.paths.iter().any(is_path) && self.parameters.iter().all(has)
    }

    /// Origins answer `HEAD` with the code for `GET`.
    pub(super) fn names_method(&self, method: &str) -> bool {
        let method = if method == "HEAD" { &["HEAD", "GET"][..] } else { &[method][..] };
        self.methods.is_empty() || self.methods.iter().any(|own| method.contains(&own.as_str()))
    }
}

impl LooseUrl {
    /// Fails for a path that origins resolve in different ways.
    pub fn of(target: &CanonicalPath) -> Result<Self, &'static str> {
        let whole = target.segments()?;
        let mut readings = vec![whole.loose().to_vec()];
        // An origin that decodes twice ends the path at an encoded `?` or `#`.
        let decoded = decode(target.path());
        if let Some((before, _)) = decoded.split_once(['?', '#']) {
            let before = CanonicalPath::parse(&before.replace(' ', "%20"));
            readings.push(before.or(Err("an encoded `?`"))?.segments()?.loose().to_vec());
        }
        // PHP serves `/index.php/login` as `/login`, and `/drop.php/x` as `/drop.php`.
        if let Some(at) = whole.loose().iter().position(|segment| segment.ends_with(".php")) {
            readings.push([&whole.loose()[..at], &whole.loose()[at + 1..]].concat());
            readings.push(whole.loose()[..=at].to_vec());
        }
        let paths = readings.iter().map(|segments| format!("/{}", segments.join("/")));
        let paths = paths.flat_map(|path| [format!("{path}/"), path]).collect();
        Ok(Self { paths, parameters: parameters_of(target.as_str()) })
    }
}

impl Expression {
    fn new(pattern: &str) -> Result<Self, String> {
        let build = |pattern: &str| {
            let mut builder = RegexBuilder::new(pattern);
            builder.case_insensitive(true).dot_matches_new_line(true);
            builder.size_limit(MAX_REGEX_BYTES).build().map_err(|error| {
                let error = error.to_string();
                format!("this expression is not valid: {}", error.lines().last().unwrap_or(""))
            })
        };
        // Alone first, so that a stray bracket cannot close the group around it.
        build(pattern)?;
        build(&format!("^(?:{pattern})$")).map(Self)
    }
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Eq for Expression {}

/// Decodes as often as a chain of proxies might.
pub(super) fn decode(text: &str) -> String {
    let mut text = text.to_owned();
    for _ in 0..MAX_DECODINGS {
        text = percent_decode_str(&text).decode_utf8_lossy().chars().map(narrow).collect();
        if !text.contains('%') {
            break;
        }
    }
    text
}

/// Each `name=value` of a target's query, decoded.
fn parameters_of(target: &str) -> Vec<String> {
    let query = decode(&target.split_once('?').unwrap_or_default().1.replace('+', " "));
    let pairs = query.split(['&', ';']).map(str::trim);
    pairs.filter(|pair| !pair.is_empty()).map(str::to_owned).collect()
}

fn plain_expressions(target: &str, kind: UrlKind) -> Result<(Expression, Vec<Expression>), String> {
    if kind != UrlKind::Glob && target.contains('*') {
        return Err("only a glob takes `*`; remove it, or the key `kind`".into());
    }
    let rooted = format!("/{}", target.trim_start_matches('/').replace(' ', "%20"));
    let parsed = CanonicalPath::parse(&rooted).map_err(|refusal| refusal.reason)?;
    let segments = parsed.segments().map_err(|cause| format!("a rule cannot have {cause}"))?;
    let glob = |text: &str| text.split('*').map(regex::escape).collect::<Vec<_>>().join(".*");
    let path: String = segments.loose().iter().map(|name| format!("/{}", glob(name))).collect();
    let ending = match (kind, path.is_empty()) {
        (UrlKind::Prefix, true) => "/.*".into(),
        (UrlKind::Prefix, false) => format!("{FORMAT_SUFFIX}(/.*)?"),
        (_, true) => "/".into(),
        (_, false) => FORMAT_SUFFIX.into(),
    };
    let parameters = parameters_of(&rooted).into_iter().map(|pair| {
        Expression::new(&(glob(&pair) + if pair.contains('=') { "" } else { "(=.*)?" }))
    });
    // A server answers for a folder with its index page.
    let folder = path.rsplit_once('/').filter(|(_, name)| name.starts_with(r"index\."));
    let or_folder = folder.map(|(folder, _)| format!("|{folder}/")).unwrap_or_default();
    Ok((
        Expression::new(&format!("{path}{ending}{or_folder}"))?,
        parameters.collect::<Result<_, _>>()?,
    ))
}

fn everywhere() -> Pattern {
    Pattern::whole(Hosts::Any, Ports::Any)
}
