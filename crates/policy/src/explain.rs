//! Answers "would this be allowed?" by the same checks that the gateway makes.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::action::{Action, GitService};
use crate::entry::{Scheme, Written};
use crate::error::{Place, PolicyError};
use crate::host::{Destination, Host, Ports};
use crate::path::CanonicalPath;
use crate::permit::ConnectPermit;
use crate::policy::Policy;
use crate::redact::{Bound, Treatment};
use crate::refusal::Refusal;
use crate::screening::{ScanAction, ScannerKind};
use crate::text::trim_pasted;

/// One destination or URL, as an operator asks about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub destination: Destination,
    /// Absent when the question is about the connection alone.
    pub path: Option<CanonicalPath>,
    pub tls: bool,
    pub action: Action,
}

impl Question {
    /// Reads `[METHOD] HOST[:PORT][/PATH]` or a URL. The port is 443 unless one is given or
    /// implied, and the method GET.
    pub fn parse(text: &str) -> Result<Self, PolicyError> {
        let text = trim_pasted(text);
        let is_word =
            |(word, _): &(&str, &str)| word.bytes().all(|b| b.is_ascii_alphabetic() || b == b'-');
        let (method, text) = match text.split_once(' ').filter(is_word) {
            Some((word, rest)) => (Some(word.to_ascii_uppercase()), rest.trim_start()),
            None => (None, text),
        };
        let place = Place::flag("explain", text);
        let fail = |cause: String| place.error(cause).without_line_if(text.contains('@'));
        // The path is judged as a guest's would be, so it must not be read as a rule's prefix.
        let start = text.find("://").map_or(0, |at| at + "://".len());
        let end = text[start..].find(['/', '?', '#']).map_or(text.len(), |at| start + at);
        let written = Written::parse(&text[..end]).map_err(fail)?;
        let port = match &written.ports {
            Some(Ports::Listed(ports)) => ports.first().copied(),
            Some(Ports::Any) => None,
            None => written.scheme.and_then(Scheme::port).or(Some(443)),
        };
        let (Some(host), Some(port)) = (written.hosts.single(), port) else {
            return Err(fail("ask about one host and port, with no `*`".into()));
        };
        let target = text[end..].split('#').next().unwrap_or_default();
        let (method, target) = match method.as_deref() {
            Some("READ") => (Some("GET"), target.to_owned()),
            Some("GIT-FETCH") => (Some("POST"), git_endpoint(target, GitService::Fetch)),
            Some("GIT-PUSH") => (Some("POST"), git_endpoint(target, GitService::Push)),
            other => (other, target.to_owned()),
        };
        let path = match written.scheme {
            Some(Scheme::Other(_)) => None,
            None if target.is_empty() && method.is_none() => None,
            _ => Some(format!("/{}", target.strip_prefix('/').unwrap_or(&target))),
        };
        let path = path.map(|path| CanonicalPath::parse(&path)).transpose();
        let path = path.map_err(|refusal| fail(refusal.reason))?;
        let websocket =
            method == Some("WEBSOCKET") || ["ws://", "wss://"].iter().any(|s| text.starts_with(s));
        let method = method.filter(|_| !websocket).unwrap_or("GET");
        let action = match &path {
            Some(path) => Action::of(method, path, std::iter::empty()),
            None => Action::plain(method),
        };
        Ok(Self {
            destination: Destination { host, port },
            action: Action { websocket, ..action },
            path,
            tls: written.scheme.map_or(port != 80, |scheme| scheme == Scheme::Https),
        })
    }
}

fn git_endpoint(repository: &str, service: GitService) -> String {
    format!("{}/{}", repository.trim_end_matches('/'), service.as_str())
}

/// What a policy grants for a [`Question`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Answer {
    pub rule: String,
    pub passthrough: bool,
    pub http_only: bool,
    pub route: Option<std::net::SocketAddr>,
    /// The variables whose real values are attached.
    pub secrets: Vec<String>,
    /// For a request that is not a model request.
    pub redact: Treatment,
    pub redact_model: Treatment,
    /// The action of each scanner that reads a reply, by its table's name.
    pub screen: BTreeMap<&'static str, ScanAction>,
    pub screen_model: BTreeMap<&'static str, ScanAction>,
}

impl Policy {
    /// As the gateway would judge a connection, to a port of the host's loopback too.
    pub(crate) fn connect(&self, to: &Destination) -> Result<ConnectPermit, Refusal> {
        let is_host_port =
            self.sandbox.host_ports.contains(&to.port) && *to == Destination::host_port(to.port);
        if is_host_port { self.host_port(to.port) } else { self.network.connect(to) }
    }

    /// Resolves nothing, so a name that is allowed here may still lead to a refused address.
    pub fn explain(&self, question: &Question) -> Result<Answer, Refusal> {
        let answer = self.explain_grant(question)?;
        if let Some(path) = &question.path {
            self.check_scope(&question.destination, &question.action, path)?;
        }
        Ok(answer)
    }

    /// The same, without what a scope asks of each of the guest's requests.
    pub fn explain_grant(&self, question: &Question) -> Result<Answer, Refusal> {
        let Question { destination, path, tls, action } = question;
        let connection = self.connect(destination)?;
        let bare = match destination.host {
            Host::Address(address) => Some((address, destination.port).into()),
            Host::Name(_) => None,
        };
        if let Some(address) = connection.route.or(bare) {
            self.network.dial(&connection, address)?;
        }
        let (rule, secrets) = match path {
            Some(path) => {
                let request = self.request(&connection, action, path)?;
                let permits = self.credentials_for(&request, *tls);
                (request.rule, permits.iter().map(|permit| permit.binding.env.clone()).collect())
            }
            None => {
                let bound = self.secrets.iter().filter(|secret| *tls && secret.covers(destination));
                (connection.rule, bound.map(|secret| secret.env.clone()).collect())
            }
        };
        let (passthrough, http_only) = (connection.passthrough, connection.http_only);
        let [redact, redact_model] = [false, true].map(|is_model| match passthrough && *tls {
            true => Treatment::default(),
            false => self.redact.treatment(Bound { destination, path: path.as_ref(), is_model }),
        });
        let [screen, screen_model] = [false, true].map(|is_model| {
            let bound = Bound { destination, path: path.as_ref(), is_model };
            let kinds = ScannerKind::ALL.into_iter().filter(|_| !(passthrough && *tls));
            kinds
                .filter_map(|kind| Some((kind.name(), self.screening.at(kind, bound)?.action)))
                .collect()
        });
        let route = connection.route;
        Ok(Answer {
            rule,
            passthrough,
            http_only,
            route,
            secrets,
            redact,
            redact_model,
            screen,
            screen_model,
        })
    }
}
