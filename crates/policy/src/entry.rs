//! Reads host entries as people type and paste them.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::error::{Place, PolicyError};
use crate::host::{HostName, Ports, parse_address, parse_port, split_port};
use crate::methods::Methods;
use crate::path::PathPrefix;
use crate::pattern::{Hosts, Pattern};
use crate::text::trim_pasted;

/// One item of a host list.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub target: Target,
    pub methods: Option<Methods>,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub(crate) enum Target {
    Group(String),
    Hosts(Written),
}

/// A pattern whose ports still depend on the list that it is in.
#[derive(Clone, Debug)]
pub(crate) struct Written {
    pub hosts: Hosts,
    pub ports: Option<Ports>,
    pub prefix: Option<PathPrefix>,
    pub scheme: Option<Scheme>,
    /// The path and query as typed.
    pub target: String,
    /// Filled in when an entry is expanded, from its own words and those of its groups.
    pub methods: Option<Methods>,
    pub grant: Grant,
}

/// How a host came to be in a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grant {
    Listed,
    /// By `@packages`, as a public registry or a download host.
    Registry,
    /// By `@packages`, from the user's own settings.
    Mirror,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scheme {
    Http,
    Https,
    /// With its usual port, where that is known.
    Other(Option<u16>),
}

impl Entry {
    /// Reads one entry, or several with commas between them.
    pub fn parse_list(text: &str, place: &Place) -> Result<Vec<Self>, PolicyError> {
        let text = trim_pasted(text);
        let pieces: Vec<&str> = text.strip_suffix(',').unwrap_or(text).split(',').collect();
        // A password may hold any character, so whatever went wrong, such a line is not shown.
        let may_hold_password =
            pieces.iter().any(|piece| without_methods(piece).rfind('@').is_some_and(|at| at > 0));
        let fail = |message: String| place.error(message).without_line_if(may_hold_password);

        if pieces.iter().any(|piece| has_userinfo(without_methods(piece))) {
            return Err(fail(USERINFO.into()));
        }
        let mut entries: Vec<Self> = Vec::new();
        for piece in pieces {
            let follows_path = entries.last().is_some_and(Self::has_path);
            if follows_path && !piece.starts_with(' ') && !piece.contains("://") {
                return Err(fail(COMMA_IN_PATH.into()));
            }
            let (methods, hosts) = Methods::split(trim_pasted(piece)).map_err(fail)?;
            let target = Target::parse(hosts).map_err(fail)?;
            if methods.is_some()
                && matches!(&target, Target::Hosts(Written { scheme: Some(Scheme::Other(_)), .. }))
            {
                return Err(fail(
                    "methods can limit HTTP only; keep just the host and port".into(),
                ));
            }
            entries.push(Self { target, methods, place: place.clone() });
        }
        Ok(entries)
    }

    fn has_path(&self) -> bool {
        matches!(&self.target, Target::Hosts(written) if written.target.len() > 1)
    }
}

impl Target {
    fn parse(text: &str) -> Result<Self, String> {
        match text.strip_prefix('@') {
            Some(name) => group_name(name).map(Self::Group),
            None => Written::parse(text).map(Self::Hosts),
        }
    }
}

impl Written {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Err("an entry is blank; write a host such as example.com, or remove it".into());
        }
        if text.contains(char::is_control) {
            return Err("an entry cannot contain a line break or other control character".into());
        }
        if has_userinfo(text) {
            return Err(USERINFO.into());
        }
        let (scheme, rest) = match text.split_once("://") {
            Some((scheme, rest)) if !scheme.contains('/') => (Some(Scheme::parse(scheme)?), rest),
            _ => (None, text),
        };
        let (authority, target) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (host, port) = split_port(authority);
        if Scheme::is_web(host) && (port == Some("") || target.starts_with("//")) {
            return Err("this looks like a URL with a mistyped `://`".into());
        }
        if scheme.is_none()
            && let Some(range) = Self::parse_range(host, port, target)?
        {
            return Ok(range);
        }
        let hosts = parse_hosts(host)?;
        let ports = port.map(parse_ports).transpose()?;
        let prefix = PathPrefix::parse(target.split(['?', '#']).next().unwrap_or_default())?;
        if let Some(Scheme::Other(usual_port)) = scheme {
            if prefix.is_some() {
                return Err("a path can limit HTTP only; keep just the host and the port".into());
            }
            if usual_port.is_none() && ports.is_none() {
                return Err("this scheme has no known port; write HOST:PORT".into());
            }
        }
        Ok(Self { prefix, scheme, target: target.to_owned(), ..Self::new(hosts, ports) })
    }

    /// What the entry allows.
    pub fn granting(&self) -> Pattern {
        let scheme_port = self.scheme.and_then(Scheme::port).map(|port| Ports::Listed(vec![port]));
        self.on(self.ports.clone().or(scheme_port).unwrap_or_else(Ports::web))
    }

    /// What the entry denies. Whoever pastes `https://ads.example` means port 80 as well.
    pub fn denying(&self) -> Pattern {
        // A registry's methods say what `@packages` grants, and do not soften its denial.
        let methods = self.methods.clone().filter(|_| self.grant == Grant::Listed);
        Pattern { methods, ..self.narrowing() }
    }

    /// What the entry narrows. No other port is left as a way round it.
    pub fn narrowing(&self) -> Pattern {
        self.on(self.ports.clone().unwrap_or(Ports::Any))
    }

    /// Says so when a pasted URL means less or more than it seems to.
    pub fn warning(&self, pattern: &Pattern) -> Option<String> {
        let mut notes = Vec::new();
        if let (Some(_), Some(prefix), None) = (self.scheme, &self.prefix, &self.methods) {
            notes.push(format!(
                "the URL's path is taken as a prefix, so only requests under {} match; write {} \
                 for the whole host",
                prefix.as_str(),
                self.hosts
            ));
        }
        if self.target.contains(['?', '#']) {
            notes
                .push("the URL's query or fragment is dropped, as rules do not match those".into());
        }
        (!notes.is_empty()).then(|| format!("{pattern}: {}", notes.join("; ")))
    }

    fn new(hosts: Hosts, ports: Option<Ports>) -> Self {
        let (target, grant) = (String::new(), Grant::Listed);
        Self { hosts, ports, prefix: None, scheme: None, target, methods: None, grant }
    }

    fn on(&self, ports: Ports) -> Pattern {
        let (prefix, methods) = (self.prefix.clone(), self.methods.clone());
        Pattern { hosts: self.hosts.clone(), ports, prefix, methods }
    }

    /// Reads `address/length[:port]`. Gives `None` for anything else, such as `address/path`.
    fn parse_range(host: &str, port: Option<&str>, target: &str) -> Result<Option<Self>, String> {
        let (Some(address), Some(suffix)) = (parse_address(host), target.strip_prefix('/')) else {
            return Ok(None);
        };
        if !suffix.starts_with(|first: char| first.is_ascii_digit()) {
            return Ok(None);
        }
        let (length, range_port) = split_port(suffix);
        let mapped = address.is_ipv4() && host.contains(':');
        let network = (length.parse::<u8>().ok().filter(|_| port.is_none()))
            .and_then(|length| length.checked_sub(if mapped { 96 } else { 0 }))
            .and_then(|length| IpNet::new(address, length).ok())
            .ok_or(BAD_RANGE)?;
        if network != network.trunc() {
            return Err(format!(
                "{network} has bits set after its prefix; write {} for the range or {address} for \
                 the one address",
                network.trunc()
            ));
        }
        let ports = range_port.map(parse_ports).transpose()?;
        Ok(Some(Self::new(Hosts::Network(network), ports)))
    }
}

impl Scheme {
    pub fn port(self) -> Option<u16> {
        match self {
            Self::Http => Some(80),
            Self::Https => Some(443),
            Self::Other(port) => port,
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        Ok(match text.to_ascii_lowercase().as_str() {
            "http" | "ws" | "git+http" => Self::Http,
            "https" | "wss" | "git+https" => Self::Https,
            "ssh" | "sftp" | "git+ssh" => Self::Other(Some(22)),
            "git" => Self::Other(Some(9418)),
            "postgres" | "postgresql" => Self::Other(Some(5432)),
            "mysql" => Self::Other(Some(3306)),
            "redis" | "rediss" => Self::Other(Some(6379)),
            "mongodb" => Self::Other(Some(27017)),
            "udp" => return Err("only TCP can leave a sandbox".into()),
            other if other.bytes().all(|byte| byte.is_ascii_alphanumeric()) => Self::Other(None),
            _ => return Err("the text before `://` is not a URL scheme".into()),
        })
    }

    fn is_web(text: &str) -> bool {
        text.eq_ignore_ascii_case("http") || text.eq_ignore_ascii_case("https")
    }
}

pub(crate) fn group_name(text: &str) -> Result<String, String> {
    if text.is_empty() || !text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b)) {
        return Err("a group's name is letters, digits, hyphens and underscores, with no port or \
                    path, as in @github"
            .into());
    }
    Ok(text.to_ascii_lowercase())
}

fn without_methods(piece: &str) -> &str {
    let piece = trim_pasted(piece);
    match piece.rsplit_once(' ') {
        Some((words, group)) if group.starts_with('@') && !words.contains([':', '@']) => group,
        _ => piece,
    }
}

fn has_userinfo(text: &str) -> bool {
    let rest = text.split_once("://").map_or(text, |(_, rest)| rest);
    rest.split(['/', '?', '#']).next().and_then(|host| host.rfind('@')).is_some_and(|at| at > 0)
}

fn parse_hosts(text: &str) -> Result<Hosts, String> {
    if text == "*" {
        return Ok(Hosts::Any);
    }
    if let Some(address) = parse_address(text) {
        return Ok(Hosts::Network(IpAddr::into(address)));
    }
    if text.starts_with('.') {
        return Err("a host cannot start with a dot; write *.example.com for subdomains and \
                    example.com for the name itself"
            .into());
    }
    match text.strip_prefix("*.") {
        Some(suffix) => parse_name(suffix).map(Hosts::Below),
        None => parse_name(text).map(Hosts::Name),
    }
}

fn parse_name(text: &str) -> Result<HostName, String> {
    if text.contains('*') {
        return Err("`*` stands alone or for the leading labels, as in *.example.com; for \
                    addresses write a range such as 192.0.2.0/24"
            .into());
    }
    if text.contains(|character: char| character.is_whitespace() || character == ';') {
        return Err("a host name cannot contain a space or `;`; put commas between hosts".into());
    }
    if text.starts_with('-') {
        return Err("a host name cannot start with a hyphen".into());
    }
    if text.is_ascii() {
        return Ok(HostName::checked(text)?);
    }
    let ascii = idna::domain_to_ascii(text).or(Err("this is not a valid international name"))?;
    Ok(HostName::checked(&ascii)?)
}

fn parse_ports(text: &str) -> Result<Ports, String> {
    if text == "*" {
        return Ok(Ports::Any);
    }
    let port = parse_port(text).map_err(|cause| format!("{cause}, or `*` for all ports"))?;
    Ok(Ports::Listed(vec![port]))
}

const USERINFO: &str = "an entry cannot hold a user name or password; keep only the host after the \
    `@` (HOST:22 for git over SSH), and broker a credential with --secret NAME@HOST";
const COMMA_IN_PATH: &str = "this comma could be part of the path or start another entry; write \
    %2C for the first, or give the entries separately";
const BAD_RANGE: &str = "a range is ADDRESS/LENGTH[:PORT], with a length up to 32 (128 for IPv6), \
    as in 192.0.2.0/24:22; for a path that starts with a digit, write a URL";
