//! Judges one HTTP request, in every way that an origin might read it.

use super::login::Login;
use super::probes::{is_scanned_path, probe_in};
use super::url_rule::{Access, LooseUrl, UrlKind, UrlRule, decode};
use super::{Quota, Scope, Tier, not_this_agents, outside};
use crate::action::{Action, READ_METHODS};
use crate::host::Destination;
use crate::path::CanonicalPath;
use crate::pattern::Pattern;
use crate::redact::Bound;
use crate::refusal::Refusal;

/// A longer one is a body by another name.
const MAX_VISIT_TARGET_BYTES: usize = 4096;

/// Headers from which some framework or proxy takes the URL or the host.
const URL_HEADERS: [&str; 7] = [
    "x-original-url",
    "x-original-uri",
    "x-rewrite-url",
    "x-override-url",
    "x-forwarded-uri",
    "x-forwarded-path",
    "destination",
];
const HOST_HEADERS: [&str; 5] =
    ["x-forwarded-host", "x-forwarded-server", "x-host", "x-original-host", "x-http-host-override"];
/// Fields of a body that override the method. PHP reads a leading `.` as `_`.
const METHOD_FIELDS: [&str; 4] = ["_method", ".method", "x-http-method", "x-method-override"];

pub struct ScopeRequest<'a> {
    pub destination: &'a Destination,
    pub method: &'a str,
    pub target: &'a CanonicalPath,
    /// With names in lower case.
    pub headers: &'a [(String, String)],
    /// `None` for a body that has not been read.
    pub body: Option<&'a [u8]>,
}

/// The scope lets a request go, if these rates do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admission {
    pub tier: Tier,
    pub quotas: Vec<Quota>,
}

type LoginRule<'a> = (&'a UrlRule, &'a Login);

impl Scope {
    /// Whether [`Self::admit`] needs the body, and refuses the request without it.
    pub fn reads_body(&self, request: &ScopeRequest) -> bool {
        let rules = self.rules_at(request).unwrap_or_default();
        rules.iter().any(|rule| !rule.methods.is_empty() || rule.access != Access::Blocked)
    }

    pub fn admit(&self, request: &ScopeRequest) -> Result<Admission, Refusal> {
        let (tier, logins) = self.login_rules(request)?;
        if let Some(only) = self.only()
            && !request.stays_within(only)
        {
            return Err(not_this_agents(format_args!("this path on {}", request.destination)));
        }
        let mut quotas = self.quotas(request.destination);
        for (rule, login) in logins {
            let is_attempt = request.check_login(login).map_err(|cause| {
                let reason = format!("{} takes only a login, and {cause}", rule.text);
                Refusal::new("scope-auth-only", reason).with_remedy(format!(
                    "log in with the fields {} and a declared account, and test elsewhere",
                    login.fields.join(", ")
                ))
            })?;
            let name = format!("logins at {}", rule.text);
            quotas.extend(is_attempt.then_some(Quota { name, rate: login.rate, is_shared: true }));
        }
        Ok(Admission { tier, quotas })
    }

    /// Refuses what is blocked, and gives the `auth-only` rules that are still to be met.
    pub(super) fn login_rules(
        &self,
        request: &ScopeRequest,
    ) -> Result<(Tier, Vec<LoginRule<'_>>), Refusal> {
        let destination = request.destination;
        let tier = self.tier(destination).ok_or_else(|| outside(destination))?;
        if request.may_reach(&self.terms.blocked)
            || (tier == Tier::Target && !request.stays_within(&self.terms.target))
        {
            return Err(outside(format_args!("what this request asks of {destination}")));
        }
        if tier == Tier::Visit {
            request.check_visit().map_err(|cause| {
                let reason = format!("{destination} may only be read, and this request {cause}");
                Refusal::new("scope-visit", reason)
                    .with_remedy("send a plain GET, and test only the targets")
            })?;
        }
        let mut logins = Vec::new();
        for rule in self.rules_at(request)? {
            match &rule.access {
                Access::Blocked if request.may_use_method_of(rule) => return Err(blocked(rule)),
                Access::Blocked => {}
                Access::AuthOnly { login } => logins.push((rule, login)),
            }
        }
        Ok((tier, logins))
    }

    /// The rules whose URL this request might reach, whatever its method.
    fn rules_at(&self, request: &ScopeRequest) -> Result<Vec<&UrlRule>, Refusal> {
        let (hosts, is_target) = (request.hosts(), self.tier(request.destination));
        let applies = |rule: &&UrlRule| {
            (rule.kind != UrlKind::ReadyMade || is_target == Some(Tier::Target))
                && hosts.iter().any(|host| rule.applies_at(host))
        };
        let mut rules: Vec<_> = self.terms.urls.iter().filter(applies).collect();
        if rules.is_empty() {
            return Ok(rules);
        }
        let urls = request
            .targets()
            .into_iter()
            .map(|target| LooseUrl::of(&target.ok_or("an unreadable override in a header")?));
        let urls = urls.collect::<Result<Vec<_>, _>>().map_err(|cause| {
            let reason = format!(
                "{} has URL rules, and this path has {cause}, which origins read in different ways",
                request.destination
            );
            Refusal::new("ambiguous-path", reason).with_remedy("spell the path plainly")
        })?;
        rules.retain(|rule| urls.iter().any(|url| rule.matches(url)));
        Ok(rules)
    }
}

impl ScopeRequest<'_> {
    /// Some servers read `_` in a header's name as `-`.
    fn values<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = &'a str> {
        let is_named = |(name, _): &&(String, String)| names.contains(&&*name.replace('_', "-"));
        self.headers.iter().filter(is_named).map(|(_, value)| value.trim())
    }

    /// Its own, and each that a header puts in its place.
    fn hosts(&self) -> Vec<Destination> {
        let forwarded = self.values(&["forwarded"]).flat_map(|value| value.split([';', ',']));
        let forwarded = forwarded.filter_map(|pair| {
            let (name, host) = pair.split_once('=')?;
            name.trim().eq_ignore_ascii_case("host").then_some(host)
        });
        let named = self.values(&HOST_HEADERS).flat_map(|value| value.split(',')).chain(forwarded);
        let named = named.filter_map(|host| {
            Destination::parse(host.trim().trim_matches('"'), self.destination.port).ok()
        });
        [self.destination.clone()].into_iter().chain(named).collect()
    }

    /// The same for its path and query. `None` is one that cannot be read.
    fn targets(&self) -> Vec<Option<CanonicalPath>> {
        let named = self.values(&URL_HEADERS).map(|url| {
            let absolute = url.split_once("://").filter(|(scheme, _)| !scheme.contains('/'));
            let path = absolute.map_or(url, |(_, rest)| rest.split_once('/').unwrap_or_default().1);
            CanonicalPath::parse(&format!("/{}", path.strip_prefix('/').unwrap_or(path))).ok()
        });
        [Some(self.target.clone())].into_iter().chain(named).collect()
    }

    fn may_reach(&self, patterns: &[Pattern]) -> bool {
        let targets = self.targets();
        self.hosts().iter().any(|destination| {
            targets.iter().any(|path| {
                Bound { destination, path: path.as_ref(), is_model: false }.may_be_in(patterns)
            })
        })
    }

    fn stays_within(&self, patterns: &[Pattern]) -> bool {
        let action = self.action();
        self.targets().iter().all(|target| {
            let segments = target.as_ref().and_then(|target| target.segments().ok());
            let mut here = patterns.iter().filter(|pattern| pattern.matches(self.destination));
            here.any(|pattern| pattern.surely_admits(&action, segments.as_ref()))
        })
    }

    fn action(&self) -> Action {
        let headers = self.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        Action::of(self.method, self.target, headers)
    }

    fn may_use_method_of(&self, rule: &UrlRule) -> bool {
        let Some(body) = self.body else { return true };
        // Forms, multipart and JSON can all carry the field, so no one syntax is assumed.
        let text = decode(&String::from_utf8_lossy(body).replace("\\u00", "%")).to_lowercase();
        let places = METHOD_FIELDS.iter().flat_map(|field| text.match_indices(field));
        let is_whole_name = |at: &usize| !text[..*at].ends_with(|c: char| c.is_ascii_alphabetic());
        let field = places.map(|(at, _)| at).filter(is_whole_name).min();
        let after = field.map_or("", |at| &text[at..]).to_uppercase();
        self.action().methods().any(|method| rule.names_method(&method.to_uppercase()))
            || rule.methods.iter().any(|method| after.contains(method))
    }

    /// What a read and a login have in common. An error completes "this request ...".
    fn check_plain(&self) -> Result<(), String> {
        if !self.action().overrides.is_empty() || self.targets().len() + self.hosts().len() > 2 {
            return Err("overrides its method, URL or host".into());
        }
        if self.values(&["upgrade"]).next().is_some() {
            return Err("opens a WebSocket".into());
        }
        let in_headers = self.headers.iter().map(|(_, value)| value.as_str());
        match [self.target.as_str()].into_iter().chain(in_headers).find_map(probe_in) {
            Some(probe) => Err(format!("has input that looks like {probe}")),
            None => Ok(()),
        }
    }

    fn check_visit(&self) -> Result<(), String> {
        let cause = if !READ_METHODS.contains(&self.method) {
            "has a method other than GET, HEAD or OPTIONS"
        } else if self.body != Some(&[]) {
            "has a body"
        } else if self.target.as_str().len() > MAX_VISIT_TARGET_BYTES {
            "has a URL of more than 4 KiB"
        } else if self.target.segments().is_err() || is_scanned_path(self.target.path()) {
            "has a path that looks like a probe"
        } else {
            return self.check_plain();
        };
        Err(cause.into())
    }

    /// Tells whether it is an attempt to log in, and not a look at the page.
    fn check_login(&self, login: &Login) -> Result<bool, String> {
        self.check_plain().map_err(|cause| format!("this request {cause}"))?;
        let is_basic = |value: &str| value.to_ascii_lowercase().starts_with("basic");
        let content_types: Vec<_> = self.values(&["content-type"]).collect();
        let cause = match (self.body, &content_types[..]) {
            _ if !login.methods.iter().any(|method| method == self.method) => {
                format!("its method is not {}", login.methods.join(" or "))
            }
            _ if self.target.as_str() != self.target.path() => "it has a query".into(),
            _ if self.target.path().contains([';', '%', '\\']) => "its path is encoded".into(),
            _ if self.values(&["authorization"]).any(is_basic) => "it has a second login".into(),
            (Some([]), _) if READ_METHODS.contains(&self.method) => return Ok(false),
            (Some(body), [content_type]) => match login.check(content_type, body) {
                Ok(()) => return Ok(true),
                Err(cause) => cause,
            },
            _ => "its body is neither a form nor JSON".into(),
        };
        Err(format!("this request is not one: {cause}"))
    }
}

fn blocked(rule: &UrlRule) -> Refusal {
    let (name, reason) = match rule.kind {
        UrlKind::ReadyMade => ("scope-protected", format!("{} endpoints are protected", rule.text)),
        _ => ("scope-url", format!("this request is blocked by the rule {}", rule.text)),
    };
    Refusal::new(name, reason).with_remedy("leave this endpoint alone; it is out of scope")
}
