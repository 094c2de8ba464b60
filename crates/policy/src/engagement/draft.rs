//! Checks an engagement's tables against each other and against its policy.

use std::time::Duration;

use super::health::{Health, PauseReason, Trigger, Webhook};
use super::{Agent, Endpoint, Engagement};
use crate::action::Action;
use crate::draft::Draft;
use crate::error::{Place, PolicyError, nearest};
use crate::explain::Question;
use crate::host::{Destination, Ports};
use crate::network::Rule;
use crate::path::{CanonicalPath, PathPrefix};
use crate::policy::Policy;
use crate::reader::Setting;
use crate::sandbox::{WorkspaceMode, label};
use crate::scope::{Scope, Tier};

const DEFAULT_PARALLEL: usize = 8;

#[derive(Clone, Debug, Default)]
pub(crate) struct EngagementDraft {
    pub place: Place,
    pub file_stem: Option<String>,
    pub name: Option<String>,
    pub parallel: Option<usize>,
    pub timeout: Option<Duration>,
    pub agents: Vec<AgentDraft>,
    pub health: Health,
    pub health_place: Place,
    pub max_cooldown: Option<Duration>,
    pub probes: Vec<(Question, Place)>,
    pub webhook: Option<WebhookDraft>,
    pub written_triggers: Vec<TriggerDraft>,
    pub endpoints: Vec<(Endpoint, Question, Place)>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct AgentDraft {
    pub place: Place,
    pub name: Option<String>,
    pub command: Vec<String>,
    pub after: Vec<(String, Place)>,
    pub runs: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct WebhookDraft {
    pub place: Place,
    pub url: Option<Question>,
    pub secret: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct TriggerDraft {
    pub place: Place,
    pub trigger: Trigger,
    pub of: Option<usize>,
}

impl Draft {
    /// `policy` is what this draft compiled to.
    pub fn engagement(&self, policy: &Policy) -> Result<Engagement, PolicyError> {
        let draft = &self.engagement;
        let scope =
            policy.scope().filter(|scope| !scope.targets().is_empty()).ok_or_else(|| {
                draft.place.error("an engagement needs a [scope] table with at least one `target`")
            })?;
        let name = draft.name.clone().or_else(|| label(draft.file_stem.as_ref()?).ok());
        let name = name.ok_or_else(|| {
            draft.place.error("the file's name cannot be the engagement's; set engagement.name")
        })?;
        let mut endpoints = Vec::new();
        for (endpoint, url, place) in &draft.endpoints {
            check_target(scope, &endpoint.method, url, place)?;
            crate::keys::add(&mut endpoints, [endpoint.clone()])?;
        }
        Ok(Engagement {
            agents: draft.agents(&name)?,
            name,
            parallel: draft.parallel.unwrap_or(DEFAULT_PARALLEL),
            timeout: draft.timeout,
            health: draft.health(policy, scope)?,
            endpoints,
        })
    }

    /// Finishes the policy of the agent at `position`, which may be no wider than `shared`.
    pub fn enlist(
        &self,
        position: usize,
        shared: &Policy,
        own: &mut Policy,
    ) -> Result<(), PolicyError> {
        let place = &self.engagement.agents[position].place;
        let wider = |what: String| {
            place.error(format!(
                "this agent would reach {what}, which the engagement does not; an agent's list can \
                 only be narrower"
            ))
        };
        let is_new = |rule: &&Rule| !shared.network.allow.contains(rule);
        if let Some(rule) = own.network.allow.iter().filter(is_new).find(|r| !reaches(shared, r)) {
            return Err(wider(rule.pattern.to_string()));
        }
        let mut ports = own.sandbox.host_ports.iter();
        if let Some(port) = ports.find(|port| !shared.sandbox.host_ports.contains(port)) {
            return Err(wider(format!("port {port} of the host")));
        }
        own.sandbox.workspace_mode.get_or_insert(WorkspaceMode::Readonly);
        Ok(())
    }
}

impl EngagementDraft {
    pub fn begin_trigger(&mut self, reason: PauseReason, place: &Place) {
        let usual = self.health.triggers.iter().filter(|trigger| trigger.reason == reason).cloned();
        let written = usual.map(|trigger| TriggerDraft { place: place.clone(), trigger, of: None });
        self.written_triggers.extend(written);
    }

    pub fn add_endpoint(&mut self, value: &Setting) -> Result<(), PolicyError> {
        let (method, url) = match value.trimmed()?.split_once(char::is_whitespace) {
            Some((method, url)) => (method, url.trim()),
            None => ("GET", value.trimmed()?),
        };
        let is_method = method.bytes().all(|byte| byte.is_ascii_alphabetic());
        let url = Question::parse(url).ok().filter(|_| is_method && !url.contains('?'));
        let url = url.ok_or_else(|| {
            value.error(
                "an endpoint is a method, a host and a path with no query, as in \
                 \"GET shop.example/products/{id}\"",
            )
        })?;
        let path = url.path.as_ref().map_or("/", CanonicalPath::path);
        let endpoint = Endpoint::new(method, &url.destination, path);
        self.endpoints.push((endpoint, url, value.place.clone()));
        Ok(())
    }

    fn agents(&self, engagement: &str) -> Result<Vec<Agent>, PolicyError> {
        if self.agents.is_empty() {
            let message =
                "an engagement needs at least one [[agents]] table, with `name` and `command`";
            return Err(self.place.error(message));
        }
        let names = || self.agents.iter().filter_map(|agent| agent.name.as_deref());
        let position =
            |name: &str| self.agents.iter().position(|a| a.name.as_deref() == Some(name));
        let mut agents = Vec::new();
        for AgentDraft { place, name, command, after, runs } in &self.agents {
            let name = name.clone().ok_or_else(|| place.error("an agent needs the key `name`"))?;
            if position(&name) != Some(agents.len()) {
                return Err(place.error(format!("two agents are named {name}; rename one")));
            }
            label(&format!("{engagement}-{name}")).map_err(|_| {
                place.error(format!("{engagement}-{name} is too long for a sandbox's name"))
            })?;
            let command = match &command[..] {
                words if words.first().is_none_or(|word| word.trim().is_empty()) => {
                    return Err(place.error("an agent needs the key `command`"));
                }
                [line] if line.contains(char::is_whitespace) => {
                    vec!["sh".into(), "-c".into(), line.clone()]
                }
                words => words.to_vec(),
            };
            let earlier = |(name, place): &(String, Place)| {
                position(name).ok_or_else(|| {
                    let near =
                        nearest(name, names()).map(|near| format!("; did you mean `{near}`?"));
                    place.error(format!("no agent is named {name}{}", near.unwrap_or_default()))
                })
            };
            let after = after.iter().map(earlier).collect::<Result<_, _>>()?;
            agents.push(Agent { name, command, after, runs: runs.unwrap_or(1) });
        }
        match never_starting(&agents) {
            Some(stuck) => Err(self.agents[stuck].place.error(format!(
                "{} would never start, as `after` leads round in a circle",
                agents[stuck].name
            ))),
            None => Ok(agents),
        }
    }

    fn health(&self, policy: &Policy, scope: &Scope) -> Result<Health, PolicyError> {
        let mut health = self.health.clone();
        health.max_cooldown = self.max_cooldown.unwrap_or(health.max_cooldown.max(health.cooldown));
        if health.max_cooldown < health.cooldown {
            return Err(self.health_place.error("`max_cooldown` cannot be below `cooldown`"));
        }
        for (url, place) in &self.probes {
            check_target(scope, "GET", url, place)?;
            if url.path.iter().any(|path| scope.is_auth_only("GET", &url.destination, path)) {
                return Err(place.error("this URL takes only logins; probe another"));
            }
            crate::keys::add(&mut health.probes, [url.clone()])?;
        }
        for TriggerDraft { place, trigger, of } in &self.written_triggers {
            let of = of.unwrap_or(trigger.of.max(trigger.threshold));
            if trigger.threshold > of {
                return Err(place.error("`threshold` cannot be above `of`: it would never pause"));
            }
            let usual = health.triggers.iter_mut().filter(|usual| usual.reason == trigger.reason);
            usual.for_each(|usual| *usual = Trigger { of, ..trigger.clone() });
        }
        if let Some(WebhookDraft { place, url, secret }) = &self.webhook {
            let missing = |key| place.error(format!("the webhook needs the key `{key}`"));
            let url = url.clone().ok_or_else(|| missing("url").without_line())?;
            let secret = secret.clone().ok_or_else(|| missing("secret").without_line())?;
            check_webhook(policy, &url.destination, place)?;
            health.webhook = Some(Webhook { url, secret });
        }
        Ok(health)
    }
}

fn check_target(
    scope: &Scope,
    method: &str,
    url: &Question,
    place: &Place,
) -> Result<(), PolicyError> {
    let path = CanonicalPath::parse(url.path.as_ref().map_or("/", CanonicalPath::as_str));
    match path.and_then(|path| scope.covers(method, &url.destination, &path)) {
        Ok(Tier::Target) => Ok(()),
        Ok(Tier::Visit) => Err(place.error("this host may only be visited; name a target")),
        Err(refusal) => Err(place.error(format!("this is out of scope: {}", refusal.reason))),
    }
}

fn check_webhook(policy: &Policy, to: &Destination, place: &Place) -> Result<(), PolicyError> {
    let question =
        Question { destination: to.clone(), path: None, tls: true, action: Action::plain("GET") };
    let problem = match policy.reaching(to, "webhook").explain(&question) {
        _ if to.host.is_local() => format!(
            "a webhook on this machine needs a name and a route: use the host webhook.internal in \
             `url`, and add \"webhook.internal:{0}\" = \"127.0.0.1:{0}\" to [network.routes]",
            to.port
        ),
        Err(refusal) => format!("the webhook cannot be reached: {}", refusal.reason),
        Ok(_) => return Ok(()),
    };
    Err(place.error(problem).without_line())
}

/// Whether `policy` already grants all that `rule` does.
fn reaches(policy: &Policy, Rule { pattern, .. }: &Rule) -> bool {
    if policy.network.allow.iter().any(|rule| rule.pattern == *pattern) {
        return true;
    }
    let (Some(host), Ports::Listed(ports)) = (pattern.hosts.single(), &pattern.ports) else {
        return false;
    };
    let path = CanonicalPath::parse(pattern.prefix.as_ref().map_or("/", PathPrefix::as_str)).ok();
    ports.iter().all(|&port| {
        let destination = Destination { host: host.clone(), port };
        policy
            .explain_grant(&Question {
                destination,
                path: path.clone(),
                tls: true,
                action: Action::plain("GET"),
            })
            .is_ok()
    })
}

fn never_starting(agents: &[Agent]) -> Option<usize> {
    let mut started = vec![false; agents.len()];
    let can_start = |at: usize, started: &[bool]| {
        !started[at] && agents[at].after.iter().all(|&earlier| started[earlier])
    };
    while let Some(next) = (0..agents.len()).find(|&at| can_start(at, &started)) {
        started[next] = true;
    }
    started.iter().position(|started| !started)
}
