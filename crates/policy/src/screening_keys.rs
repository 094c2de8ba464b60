//! The keys of the scanners' tables.

use crate::draft::Draft;
use crate::error::PolicyError;
use crate::judge_keys::INJECTION_JUDGE;
use crate::keys::{add, add_entries, set};
use crate::reader::Scalar::{Choice, Flag, Quantity, Text};
use crate::reader::Shape::{List, One, Table, Tables};
use crate::reader::{Key, Setting};
use crate::screening::ScanAction;
use crate::screening_draft::{ScannerDraft, WaiverDraft};

pub const INJECTION_RULES: &[&str] = &[
    "override",
    "forged_marker",
    "prompt_extraction",
    "exfiltration_link",
    "jailbreak",
    "addressed_to_assistant",
    "manipulation",
    "planted_request",
    "model",
    "split_message",
    "assembled_fragments",
    "escalation",
    "judge",
];
pub const CODE_RULES: &[&str] = &[
    "run-download",
    "run-downloaded-file",
    "remote-shell",
    "delete-tree",
    "overwrite-disk",
    "break-system",
    "fork-bomb",
    "read-credentials",
    "search-credentials",
    "send-credentials",
    "unreadable",
];

pub(crate) const INJECTION: &[Key] = &[
    action(&["block", "log"]),
    Key {
        name: "task",
        about: "What the agent is there to do. The default is the first user turn.",
        shape: One(Text, |draft, value| match value.text.trim() {
            "" => Err(value.error("`task` is blank; describe the task or remove the key")),
            task => set(&mut table(draft).task, task),
        }),
    },
    THRESHOLD,
    Key {
        name: "uncertain",
        about: "The score from which a passage is shown to the judge. The default is 0.2.",
        shape: One(Quantity, |draft, value| set(&mut table(draft).uncertain, score(value)?)),
    },
    MODEL,
    LABELS,
    Key {
        name: "judge",
        about: "A model that weighs suspect text against the task.",
        shape: Table(|draft, place| draft.begin_judge("injection", place), INJECTION_JUDGE),
    },
    HOSTS,
    SKIP_HOSTS,
    ONLY_HOSTS,
    ALL_REQUESTS,
    waive(&[rule(INJECTION_RULES), WAIVER_HOST, WAIVER_TOOL]),
];

pub(crate) const INVISIBLE_TEXT: &[Key] =
    &[action(&["strip", "block", "log"]), HOSTS, SKIP_HOSTS, ONLY_HOSTS, ALL_REQUESTS];

pub(crate) const CODE_SECURITY: &[Key] = &[
    action(&["block", "log"]),
    SKIP_HOSTS,
    ONLY_HOSTS,
    ALL_REQUESTS,
    waive(&[rule(CODE_RULES), WAIVER_HOST, WAIVER_TOOL]),
];

pub(crate) const TOXICITY: &[Key] =
    &[action(&["block", "log"]), THRESHOLD, MODEL, LABELS, SKIP_HOSTS, ONLY_HOSTS, ALL_REQUESTS];

const THRESHOLD: Key = Key {
    name: "threshold",
    about: "The score, above 0 and up to 1, from which a text offends. The default is 0.5.",
    shape: One(Quantity, |draft, value| set(&mut table(draft).threshold, score(value)?)),
};

const MODEL: Key = Key {
    name: "model",
    about: "A BERT or DeBERTa classifier: a name from `stockade setup models`, or a folder.",
    shape: One(Text, |draft, value| {
        let model = match value.trimmed()? {
            folder if folder.starts_with(['/', '.', '~']) => value.path(folder)?,
            name => name.into(),
        };
        set(&mut table(draft).model, model)
    }),
};

const LABELS: Key = Key {
    name: "labels",
    about: "The model's labels that count against a text. The default is all but the harmless one.",
    shape: List(Text, |draft, value| add(&mut table(draft).labels, [value.trimmed()?.to_owned()])),
};

const HOSTS: Key = Key {
    name: "hosts",
    about: "The hosts whose replies are checked; by default all. Model requests always are.",
    shape: List(Text, |draft, value| add_entries(&mut table(draft).hosts, value)),
};

const SKIP_HOSTS: Key = Key {
    name: "skip_hosts",
    about: "Hosts whose traffic this scanner does not read.",
    shape: List(Text, |draft, value| add_entries(&mut table(draft).skip_hosts, value)),
};

const ONLY_HOSTS: Key = Key {
    name: "only_hosts",
    about: "The only hosts whose traffic this scanner reads, model requests included.",
    shape: List(Text, |draft, value| add_entries(&mut table(draft).only_hosts, value)),
};

const ALL_REQUESTS: Key = Key {
    name: "all_requests",
    about: "Whether the bodies of requests that are not for a model are checked too.",
    shape: One(Flag, |draft, value| {
        table(draft).all_requests = value.text == "true";
        Ok(())
    }),
};

const WAIVER_HOST: Key = Key {
    name: "host",
    about: "The host that the text comes from, or the model's host.",
    shape: One(Text, |draft, value| add_entries(&mut waiver(draft).host, value)),
};

const WAIVER_TOOL: Key = Key {
    name: "tool",
    about: "The tool's name, as the model knows it.",
    shape: One(Text, |draft, value| set(&mut waiver(draft).tool, value.trimmed()?)),
};

const fn action(words: &'static [&'static str]) -> Key {
    Key {
        name: "action",
        about: "What happens to what is found. The default is the first choice.",
        shape: One(Choice(words), |draft, value| {
            let action = match value.text {
                "log" => ScanAction::Log,
                "strip" => ScanAction::Strip,
                _ => ScanAction::Block,
            };
            set(&mut table(draft).action, action)
        }),
    }
}

const fn waive(keys: &'static [Key]) -> Key {
    Key {
        name: "waive",
        about: "False alarms to let pass, each one rule on one source.",
        shape: Tables(
            |draft, place| {
                let begun = WaiverDraft { place: place.clone(), ..WaiverDraft::default() };
                table(draft).waivers.push(begun);
            },
            keys,
        ),
    }
}

const fn rule(names: &'static [&'static str]) -> Key {
    Key {
        name: "rule",
        about: "The rule, as the audit log names it.",
        shape: One(Choice(names), |draft, value| {
            let mut names = INJECTION_RULES.iter().chain(CODE_RULES).copied();
            waiver(draft).rule = names.find(|name| *name == value.text);
            Ok(())
        }),
    }
}

fn table(draft: &mut Draft) -> &mut ScannerDraft {
    draft.screening.tables.last_mut().expect("begin runs before a table's keys")
}

fn waiver(draft: &mut Draft) -> &mut WaiverDraft {
    table(draft).waivers.last_mut().expect("a waiver is begun before its keys")
}

fn score(value: &Setting) -> Result<f64, PolicyError> {
    value.parse(|text| {
        let score = text.parse().ok().filter(|score| *score > 0.0 && *score <= 1.0);
        score.ok_or("a score is a number above 0 and up to 1, such as 0.5")
    })
}
