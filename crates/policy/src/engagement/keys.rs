//! The keys that an engagement file has beyond a policy's.

use super::draft::{AgentDraft, WebhookDraft};
use super::health::{PauseReason, Trigger};
use crate::draft::Draft;
use crate::entry::{Scheme, Written};
use crate::error::PolicyError;
use crate::explain::Question;
use crate::keys::{add, set};
use crate::reader::Scalar::{Choice, Flag, Quantity, Text, Verbatim};
use crate::reader::Shape::{List, One, Table, Tables};
use crate::reader::{Key, Setting};
use crate::secret_draft::vault_name;
use crate::{judge_keys, sandbox, units};

/// Each agent is a sandbox, with threads and descriptors in this process.
pub(super) const MAX_AGENTS: usize = 256;
const MAX_RUNS: usize = 10_000;
/// How many of a host's replies the monitor remembers.
const MAX_REPLIES: usize = 1000;

pub(crate) const ENGAGEMENT_FILE: &[Key] = &[
    Key {
        name: "engagement",
        about: "The engagement as a whole.",
        shape: Table(|_, _| {}, ENGAGEMENT),
    },
    Key {
        name: "agents",
        about: "One table for each agent.",
        shape: Tables(
            |draft, place| {
                let agent = AgentDraft { place: place.clone(), ..AgentDraft::default() };
                draft.engagement.agents.push(agent);
            },
            AGENT,
        ),
    },
    Key {
        name: "health",
        about: "When all agents are paused, and who is told.",
        shape: Table(|draft, place| draft.engagement.health_place = place.clone(), HEALTH),
    },
    Key {
        name: "worldview",
        about: "The map that agents share.",
        shape: Table(|_, _| {}, WORLDVIEW),
    },
];

const ENGAGEMENT: &[Key] = &[
    Key {
        name: "name",
        about: "Its name, which its worldview is kept under. The default is the file's.",
        shape: One(Text, |draft, value| {
            set(&mut draft.engagement.name, value.parse(sandbox::label)?)
        }),
    },
    Key {
        name: "parallel",
        about: "How many agents run at one time. The default is 8.",
        shape: One(Quantity, |draft, value| {
            set(&mut draft.engagement.parallel, count(value, MAX_AGENTS)?)
        }),
    },
    Key {
        name: "timeout",
        about: "When it is ended, pauses included.",
        shape: One(Quantity, |draft, value| {
            set(&mut draft.engagement.timeout, value.parse(units::duration)?)
        }),
    },
];

/// An agent's table may also hold the policy's tables that `read` lists.
pub(super) const AGENT: &[Key] = &[
    Key {
        name: "name",
        about: "Its name.",
        shape: One(Text, |draft, value| set(&mut agent(draft).name, value.parse(sandbox::label)?)),
    },
    Key {
        name: "command",
        about: "A program and its arguments, or one line for `sh`.",
        shape: List(Verbatim, |draft, value| {
            if value.text.contains('\0') {
                return Err(value.error("a command cannot contain a NUL character"));
            }
            agent(draft).command.push(value.text.into());
            Ok(())
        }),
    },
    Key {
        name: "after",
        about: "The agents that must have ended before it starts.",
        shape: List(Text, |draft, value| {
            let names = value.parse_each(sandbox::label)?.into_iter();
            agent(draft).after.extend(names.map(|name| (name, value.place.clone())));
            Ok(())
        }),
    },
    Key {
        name: "runs",
        about: "How many times it runs, one after another, each in a new sandbox.",
        shape: One(Quantity, |draft, value| {
            set(&mut agent(draft).runs, count(value, MAX_RUNS)? as u32)
        }),
    },
    Key {
        name: "allow",
        about: "The part of the scope that it may reach. The default is all of it.",
        // `read` hands these two to `[scope]`, for that agent's policy alone.
        shape: List(Text, |_, _| Ok(())),
    },
    Key {
        name: "rate",
        about: "Its own limit, such as 5/s, beside the shared one.",
        shape: One(Quantity, |_, _| Ok(())),
    },
];

macro_rules! trigger_table {
    ($reason:ident) => {
        Key {
            name: PauseReason::$reason.as_str(),
            about: "When this reason pauses.",
            shape: Table(
                |draft, place| draft.engagement.begin_trigger(PauseReason::$reason, place),
                TRIGGER,
            ),
        }
    };
}

const HEALTH: &[Key] = &[
    Key {
        name: "probes",
        about: "URLs on targets that are fetched at each interval, paused or not.",
        shape: List(Text, |draft, value| {
            draft.engagement.probes.push((url(value)?, value.place.clone()));
            Ok(())
        }),
    },
    Key {
        name: "interval",
        about: "The time between one probe's requests. The default is 10s.",
        shape: One(Quantity, |draft, value| {
            value.parse(units::duration).map(|time| draft.engagement.health.interval = time)
        }),
    },
    Key {
        name: "timeout",
        about: "How long a probe waits. The default is 5s.",
        shape: One(Quantity, |draft, value| {
            value.parse(units::duration).map(|time| draft.engagement.health.timeout = time)
        }),
    },
    Key {
        name: "failures",
        about: "The bad answers in a row, to one probe, that pause. The default is 3.",
        shape: One(Quantity, |draft, value| {
            count(value, MAX_REPLIES).map(|n| draft.engagement.health.failures = n as u32)
        }),
    },
    Key {
        name: "successes",
        about: "The good answers in a row that let work go on. The default is 2.",
        shape: One(Quantity, |draft, value| {
            count(value, MAX_REPLIES).map(|n| draft.engagement.health.successes = n as u32)
        }),
    },
    Key {
        name: "window",
        about: "How long a reply counts. The default is 5m.",
        shape: One(Quantity, |draft, value| {
            value.parse(units::duration).map(|time| draft.engagement.health.window = time)
        }),
    },
    Key {
        name: "cooldown",
        about: "The shortest pause that ends by itself. The default is 30s.",
        shape: One(Quantity, |draft, value| {
            value.parse(units::duration).map(|time| draft.engagement.health.cooldown = time)
        }),
    },
    Key {
        name: "max_cooldown",
        about: "The longest that relapses and Retry-After can make it. The default is 15m.",
        shape: One(Quantity, |draft, value| {
            set(&mut draft.engagement.max_cooldown, value.parse(units::duration)?)
        }),
    },
    Key {
        name: "webhook",
        about: "Where each pause and resumption is posted, signed.",
        shape: Table(|draft, place| webhook(draft).place = place.clone(), WEBHOOK),
    },
    trigger_table!(TargetUnhealthy),
    trigger_table!(SiteUnavailable),
    trigger_table!(AccountLocked),
    trigger_table!(CaptchaBlocked),
    trigger_table!(WafBlocked),
    trigger_table!(RateLimited),
    trigger_table!(AuthFailed),
];

const WEBHOOK: &[Key] = &[
    Key {
        name: "url",
        about: "The endpoint. Agents are not allowed to reach it.",
        shape: One(Text, |draft, value| set(&mut webhook(draft).url, url(value)?)),
    },
    Key {
        name: "secret",
        about: "The vault entry, or else host variable, with the signing key. Never the key itself.",
        shape: One(Text, |draft, value| set(&mut webhook(draft).secret, vault_name(value)?)),
    },
];

const TRIGGER: &[Key] = &[
    Key {
        name: "enabled",
        about: "Whether it pauses at all.",
        shape: One(Flag, |draft, value| {
            trigger(draft).enabled = value.text == "true";
            Ok(())
        }),
    },
    Key {
        name: "threshold",
        about: "How many replies must show it.",
        shape: One(Quantity, |draft, value| {
            count(value, MAX_REPLIES).map(|n| trigger(draft).threshold = n)
        }),
    },
    Key {
        name: "of",
        about: "Among how many of a host's latest replies.",
        shape: One(Quantity, |draft, value| {
            let of = count(value, MAX_REPLIES)?;
            draft
                .engagement
                .written_triggers
                .last_mut()
                .into_iter()
                .for_each(|at| at.of = Some(of));
            Ok(())
        }),
    },
    Key {
        name: "markers",
        about: "Text that shows it wherever it is in a reply, in any case.",
        shape: List(Text, |draft, value| {
            add(&mut trigger(draft).markers, [value.trimmed()?.to_lowercase()])
        }),
    },
    Key {
        name: "resume",
        about: "Whether the pause ends after the cool-down, or waits for `stockade resume`.",
        shape: One(Choice(&["auto", "manual"]), |draft, value| {
            trigger(draft).waits_for_operator = value.text == "manual";
            Ok(())
        }),
    },
];

const WORLDVIEW: &[Key] = &[
    Key {
        name: "endpoints",
        about: "What is to be covered, each as in \"GET shop.example/products/{id}\".",
        shape: List(Text, |draft, value| draft.engagement.add_endpoint(value)),
    },
    Key {
        name: "judge",
        about: "A model that must agree to each claim.",
        shape: Table(|draft, place| draft.begin_judge("worldview", place), judge_keys::ENDPOINT),
    },
];

fn agent(draft: &mut Draft) -> &mut AgentDraft {
    draft.engagement.agents.last_mut().expect("an agent is begun before its keys")
}

fn webhook(draft: &mut Draft) -> &mut WebhookDraft {
    draft.engagement.webhook.get_or_insert_default()
}

fn trigger(draft: &mut Draft) -> &mut Trigger {
    let written = draft.engagement.written_triggers.last_mut();
    &mut written.expect("a reason's table is begun before its keys").trigger
}

fn count(value: &Setting, most: usize) -> Result<usize, PolicyError> {
    value.parse(|text| {
        let count = text.parse().ok().filter(|count| (1..=most).contains(count));
        count.ok_or_else(|| format!("`{}` is a whole number from 1 to {most}", value.key))
    })
}

/// The path of a webhook is often a secret, so the line is never shown.
fn url(value: &Setting) -> Result<Question, PolicyError> {
    let text = value.trimmed()?;
    let origin = text.match_indices('/').nth(2).map_or(text, |(at, _)| &text[..at]);
    let scheme = Written::parse(origin).ok().and_then(|written| written.scheme);
    let url = Question::parse(text).ok();
    url.filter(|_| matches!(scheme, Some(Scheme::Http | Scheme::Https))).ok_or_else(|| {
        let expected = "expected one URL with its scheme and no password, such as \
                        https://shop.example/health";
        value.error(expected).without_line()
    })
}
