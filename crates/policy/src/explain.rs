//! Answers "would this be allowed?" by the same checks that the gateway makes.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::entry::{Scheme, Written};
use crate::error::{Place, PolicyError};
use crate::host::{Destination, Host, Ports};
use crate::path::CanonicalPath;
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
}

impl Question {
    /// Reads `HOST[:PORT][/PATH]` or a URL. The port is 443 unless one is given or implied.
    pub fn parse(text: &str) -> Result<Self, PolicyError> {
        let text = trim_pasted(text);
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
        let path = match written.scheme {
            Some(Scheme::Other(_)) => None,
            None if target.is_empty() => None,
            _ => Some(format!("/{}", target.strip_prefix('/').unwrap_or(target))),
        };
        let path = path.map(|path| CanonicalPath::parse(&path)).transpose();
        Ok(Self {
            destination: Destination { host, port },
            path: path.map_err(|refusal| fail(refusal.reason))?,
            tls: written.scheme.map_or(port != 80, |scheme| scheme == Scheme::Https),
        })
    }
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
    /// Resolves nothing, so a name that is allowed here may still lead to a refused address.
    pub fn explain(&self, question: &Question) -> Result<Answer, Refusal> {
        let Question { destination, path, tls } = question;
        let connection = self.network.connect(destination)?;
        let bare = match destination.host {
            Host::Address(address) => Some((address, destination.port).into()),
            Host::Name(_) => None,
        };
        if let Some(address) = connection.route.or(bare) {
            self.network.dial(&connection, address)?;
        }
        let (rule, secrets) = match path {
            Some(path) => {
                let request = self.network.request(&connection, path)?;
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
