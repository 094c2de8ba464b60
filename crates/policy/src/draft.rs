//! A policy as written, before groups are expanded and its parts are checked against each other.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use ipnet::Ipv4Net;

use crate::address::{AddressClass, METADATA_STAND_IN, classify, restricted_overlaps};
use crate::audit::AuditSettings;
use crate::document::Node;
use crate::entry::{Entry, Written};
use crate::error::{Place, PolicyError};
use crate::guardian::GuardianDraft;
use crate::host::{Destination, Host, Ports};
use crate::judge_draft::JudgeDraft;
use crate::network::Route;
use crate::reader::{Setting, read_policy};
use crate::redact::NamesModel;
use crate::redact_draft::RedactDraft;
use crate::sandbox::SandboxSettings;
use crate::scope::ScopeDraft;
use crate::screening_draft::ScreeningDraft;
use crate::secret_draft::SecretDraft;

/// A policy file, plus flags. The default allows nothing.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    pub(crate) sandbox: SandboxSettings,
    pub(crate) audit: AuditSettings,
    pub(crate) allow: Vec<Entry>,
    pub(crate) deny: Vec<Entry>,
    pub(crate) only: Vec<Entry>,
    pub(crate) learn: bool,
    pub(crate) passthrough: Vec<Entry>,
    pub(crate) trust: Vec<PathBuf>,
    pub(crate) routes: Vec<Route>,
    pub(crate) synthetic_range: Option<Ipv4Net>,
    pub(crate) secrets: Vec<SecretDraft>,
    pub(crate) mcp: Option<crate::McpPolicy>,
    pub(crate) redact: RedactDraft,
    pub(crate) screening: ScreeningDraft,
    pub(crate) judges: Vec<JudgeDraft>,
    pub(crate) engagement: crate::engagement::EngagementDraft,
    pub(crate) scope: Option<ScopeDraft>,
    pub(crate) guardian: Option<GuardianDraft>,
}

impl Draft {
    /// `file` names the text in errors, and relative paths start at its folder.
    pub fn from_toml(text: &str, file: &Path) -> Result<Self, PolicyError> {
        read_policy(&Node::from_toml(text, file)?)
    }

    /// The same keys as [`Self::from_toml`].
    pub fn from_json(text: &str, file: &Path) -> Result<Self, PolicyError> {
        read_policy(&Node::from_json(text, file)?)
    }

    /// Puts `home` in place of each leading `~`. A draft that still has one does not compile.
    pub fn expand_home(&mut self, home: &Path) {
        let expand = |path: &Path| match path.strip_prefix("~") {
            Ok(rest) => home.components().chain(rest.components()).collect(),
            Err(_) => path.to_owned(),
        };
        let SandboxSettings { workspace, mounts, tools, .. } = &mut self.sandbox;
        let mounts = mounts.iter_mut().flat_map(|mount| [&mut mount.source, &mut mount.target]);
        let rules = self.guardian.iter_mut().flat_map(|guardian| &mut guardian.files);
        for path in mounts.chain(workspace).chain(&mut self.trust).chain(rules) {
            *path = expand(path);
        }
        if let Some(NamesModel::Folder(folder)) = &mut self.redact.policy.names_model {
            *folder = expand(folder);
        }
        for model in self.screening.tables.iter_mut().filter_map(|table| table.model.as_mut()) {
            *model = expand(model);
        }
        for tool in tools {
            *tool = expand(Path::new(tool)).to_string_lossy().into_owned();
        }
    }

    /// As written so far: it is checked when the draft is compiled.
    pub fn sandbox(&self) -> &SandboxSettings {
        &self.sandbox
    }

    /// Whether it needs to know the user's registries.
    pub fn names_packages(&self, groups: &crate::Groups) -> bool {
        let bound = self.secrets.iter().map(|secret| &secret.hosts);
        let lists = [&self.allow, &self.deny, &self.only, &self.passthrough].into_iter();
        lists.chain(bound).flatten().any(|entry| groups.leads_to_packages(entry))
    }

    /// The files whose contents are part of the policy.
    pub fn named_files(&self) -> Vec<PathBuf> {
        self.trust.clone()
    }

    /// The host paths that the sandbox is given: the workspace, mounts and tools named by path.
    pub fn granted_paths(&self) -> Vec<PathBuf> {
        let SandboxSettings { workspace, mounts, tools, .. } = &self.sandbox;
        let mounts = mounts.iter().map(|mount| mount.source.clone());
        let tools = tools.iter().filter(|tool| tool.contains('/')).map(PathBuf::from);
        workspace.iter().cloned().chain(mounts).chain(tools).collect()
    }

    pub(crate) fn add_route(&mut self, from: &Setting, to: &Setting) -> Result<(), PolicyError> {
        let destination = endpoint(from)?;
        if !matches!(destination.host, Host::Name(_)) {
            return Err(from.error("a route starts from a name, not from an address"));
        }
        if self.routes.iter().any(|route| route.from == destination) {
            return Err(from.error(format!("{destination} has two routes; remove one")));
        }
        let Destination { host, port } = endpoint(to)?;
        let address = match host {
            Host::Address(address) => address,
            Host::Name(name) if name.is_localhost() => Ipv4Addr::LOCALHOST.into(),
            Host::Name(_) => return Err(to.error("a route leads to an address, not to a name")),
        };
        if classify(address) == AddressClass::Metadata && address != METADATA_STAND_IN {
            return Err(metadata_error(to.place));
        }
        self.routes.push(Route { from: destination, to: SocketAddr::new(address, port) });
        Ok(())
    }

    pub(crate) fn set_synthetic_range(&mut self, value: &Setting) -> Result<(), PolicyError> {
        let range = value.parse(|text| {
            let range = text.parse::<Ipv4Net>().ok().filter(|range| *range == range.trunc());
            range.ok_or("expected an IPv4 range by its first address, such as 11.254.0.0/16")
        })?;
        if range.prefix_len() > LONGEST_SYNTHETIC_PREFIX {
            return Err(value
                .error("this range is too small: each name takes an address; use a /24 or wider"));
        }
        if range.prefix_len() < SHORTEST_SYNTHETIC_PREFIX {
            return Err(
                value.error("this range hides too many real addresses; use a /8 or narrower")
            );
        }
        let unroutable = restricted_overlaps(range.into()).find(|class| {
            use AddressClass::{LinkLocal, Loopback, Multicast, Unspecified};
            matches!(class, LinkLocal | Loopback | Multicast | Unspecified)
        });
        if let Some(class) = unroutable {
            let message =
                format!("a name cannot be given {}; use a public range", class.describe());
            return Err(value.error(message));
        }
        self.synthetic_range = Some(range);
        Ok(())
    }
}

pub(crate) fn metadata_error(place: &Place) -> PolicyError {
    place.error(
        "this is a cloud metadata address, which no policy can open; broker the credential that \
         the agent needs with --secret",
    )
}

/// Reads one side of a route: a single host with a single port.
fn endpoint(setting: &Setting) -> Result<Destination, PolicyError> {
    let written = Written::parse(setting.trimmed()?)
        .map_err(|cause| setting.error(cause).without_line_if(setting.text.contains('@')))?;
    let pattern = written.granting();
    match (pattern.hosts.single(), &pattern.ports, &pattern.prefix) {
        (Some(host), Ports::Listed(ports), None) if ports.len() == 1 => {
            Ok(Destination { host, port: ports[0] })
        }
        _ => Err(setting.error(
            "each side of a route is one host and its port, as in \"model.test:443\" = \
             \"127.0.0.1:8443\"",
        )),
    }
}

/// A /24 leaves 240 addresses for names.
const LONGEST_SYNTHETIC_PREFIX: u8 = 24;
pub(crate) const SHORTEST_SYNTHETIC_PREFIX: u8 = 8;
