//! The policy file's tables, and the keys of `[sandbox]` and `[network]`: for each its name, its
//! description, its shape and where it is stored.

use crate::audit::AUDIT;
use crate::draft::Draft;
use crate::entry::Entry;
use crate::error::PolicyError;
use crate::host::parse_port;
use crate::reader::Scalar::{Choice, Flag, Quantity, Text};
use crate::reader::Shape::{List, Map, One, Table, Tables};
use crate::reader::{Key, Setting};
use crate::redact_keys::{REDACT, TRANSFORM, begin_transform};
use crate::sandbox::{
    self, EnvSetting, GuestUser, Isolation, Mount, Publish, ReviewLayer, WorkspaceMode,
};
use crate::screening::ScannerKind;
use crate::screening_keys::{CODE_SECURITY, INJECTION, INVISIBLE_TEXT, TOXICITY};
use crate::secret_keys::{SECRET, begin_secret};
use crate::{guardian, scope, units};

/// The newest format that this build reads.
pub(crate) const VERSION: u32 = 1;

pub(crate) const POLICY: &[Key] = &[
    Key {
        name: "version",
        about: "The version of this format: 1.",
        shape: One(Quantity, |_, value| value.parse(check_version)),
    },
    Key {
        name: "sandbox",
        about: "What the sandbox is made of, and its limits.",
        shape: Table(|_, _| {}, SANDBOX),
    },
    Key {
        name: "network",
        about: "What may be reached. Nothing is allowed unless listed.",
        shape: Table(|_, _| {}, NETWORK),
    },
    Key {
        name: "secrets",
        about: "Credentials that the gateway attaches, and that the guest never holds.",
        shape: Tables(begin_secret, SECRET),
    },
    Key {
        name: "audit",
        about: "What is recorded of programs, files and packets.",
        shape: Table(|_, _| {}, AUDIT),
    },
    Key {
        name: "mcp",
        about: "For `stockade mcp`: which of the server's tools the client gets.",
        shape: Table(|draft, _| _ = crate::mcp::table(draft), crate::mcp::MCP),
    },
    Key {
        name: "redact",
        about: "What becomes of secrets and personal data on their way out.",
        shape: Table(|_, _| {}, REDACT),
    },
    Key {
        name: "transform",
        about: "Replacements in requests or replies, applied in order.",
        shape: Tables(begin_transform, TRANSFORM),
    },
    Key {
        name: "injection",
        about: "The guardrail against prompt injection. Off without this table.",
        shape: Table(
            |draft, place| draft.screening.begin(ScannerKind::Injection, place),
            INJECTION,
        ),
    },
    Key {
        name: "invisible_text",
        about: "The guardrail against characters that only a model reads. Off without this table.",
        shape: Table(
            |draft, place| draft.screening.begin(ScannerKind::InvisibleText, place),
            INVISIBLE_TEXT,
        ),
    },
    Key {
        name: "code_security",
        about: "The guardrail against dangerous commands and code. Off without this table.",
        shape: Table(
            |draft, place| draft.screening.begin(ScannerKind::CodeSecurity, place),
            CODE_SECURITY,
        ),
    },
    Key {
        name: "toxicity",
        about: "The guardrail against abusive text. Off without this table.",
        shape: Table(|draft, place| draft.screening.begin(ScannerKind::Toxicity, place), TOXICITY),
    },
    Key {
        name: "scope",
        about: "What may be tested and what may only be read. All else is blocked.",
        shape: Table(scope::keys::begin, scope::keys::SCOPE),
    },
    Key {
        name: "guardian",
        about: "Judges each request, command and tool call first. Off without this table.",
        shape: Table(guardian::begin, guardian::GUARDIAN),
    },
];

pub(crate) const SANDBOX: &[Key] = &[
    Key {
        name: "isolation",
        about: "The kind of boundary.",
        shape: One(Choice(&["auto", "vm", "namespace"]), |draft, value| {
            draft.sandbox.isolation = match value.text {
                "vm" => Isolation::Vm,
                "namespace" => Isolation::Namespace,
                _ => Isolation::Auto,
            };
            Ok(())
        }),
    },
    Key {
        name: "emulate",
        about: "Whether a VM may run without KVM. Emulation is no security boundary.",
        shape: One(Flag, |draft, value| {
            draft.sandbox.emulate = value.text == "true";
            Ok(())
        }),
    },
    Key {
        name: "image",
        about: "The root filesystem. `host` is the host's system folders, read-only.",
        shape: One(Text, |draft, value| set(&mut draft.sandbox.image, value.trimmed()?)),
    },
    Key {
        name: "user",
        about: "Who the command runs as inside.",
        shape: One(Choice(&["user", "root"]), |draft, value| {
            draft.sandbox.user =
                if value.text == "root" { GuestUser::Root } else { GuestUser::User };
            Ok(())
        }),
    },
    Key {
        name: "workspace",
        about: "The folder to work in. The default is the current folder.",
        shape: One(Text, |draft, value| {
            set(&mut draft.sandbox.workspace, value.path(value.trimmed()?)?)
        }),
    },
    Key {
        name: "workspace_mode",
        about: "What becomes of writes to the workspace. The default is `review`.",
        shape: One(Choice(&["review", "direct", "readonly", "none"]), |draft, value| {
            let mode = match value.text {
                "review" => WorkspaceMode::Review,
                "direct" => WorkspaceMode::Direct,
                "none" => WorkspaceMode::None,
                _ => WorkspaceMode::Readonly,
            };
            set(&mut draft.sandbox.workspace_mode, mode)
        }),
    },
    Key {
        name: "apply",
        about: "Whether a review's changes are applied when the command succeeds.",
        shape: One(Flag, |draft, value| {
            draft.sandbox.apply = value.text == "true";
            Ok(())
        }),
    },
    Key {
        name: "continue",
        about: "Whether the run starts on top of the workspace's pending changes.",
        shape: One(Flag, |draft, value| {
            draft.sandbox.continues = value.text == "true";
            Ok(())
        }),
    },
    Key {
        name: "review_layer",
        about: "What takes the writes in review mode. `auto` is an overlay where one works.",
        shape: One(Choice(&["auto", "copy"]), |draft, value| {
            draft.sandbox.review_layer =
                if value.text == "copy" { ReviewLayer::Copy } else { ReviewLayer::Auto };
            Ok(())
        }),
    },
    Key {
        name: "home",
        about: "The name of a home folder that persists between runs.",
        shape: One(Text, |draft, value| set(&mut draft.sandbox.home, value.parse(sandbox::label)?)),
    },
    Key {
        name: "home_files",
        about: "Files for the named home, each \"PATH\" = \"TEXT\". One that exists is left alone.",
        shape: Map(crate::home_files::add),
    },
    Key {
        name: "name",
        about: "The sandbox's name.",
        shape: One(Text, |draft, value| set(&mut draft.sandbox.name, value.parse(sandbox::label)?)),
    },
    Key {
        name: "mounts",
        about: "Host paths to show inside, each SRC[:DST][:rw]. Read-only without :rw.",
        shape: List(Text, |draft, value| add(&mut draft.sandbox.mounts, [Mount::parse(value)?])),
    },
    Key {
        name: "volumes",
        about: "Volumes of `stockade serve` to show inside, each ID[/FOLDER]:DST[:rw].",
        shape: List(Text, |draft, value| {
            add(&mut draft.sandbox.volumes, [Mount::parse_volume(value)?])
        }),
    },
    Key {
        name: "folders",
        about: "Full paths at which the guest's user gets a folder of its own to write in.",
        shape: List(Text, |draft, value| {
            add(&mut draft.sandbox.folders, [sandbox::folder(value)?])
        }),
    },
    Key {
        name: "env",
        about: "Variables for the guest: NAME=value, or NAME to copy the host's.",
        shape: List(Text, |draft, value| {
            let setting = EnvSetting::parse(value)?;
            draft.sandbox.env.retain(|earlier| earlier.name != setting.name);
            add(&mut draft.sandbox.env, [setting])
        }),
    },
    Key {
        name: "tools",
        about: "Further programs whose install folders are mounted, read-only.",
        shape: List(Text, |draft, value| add(&mut draft.sandbox.tools, sandbox::tools(value)?)),
    },
    Key {
        name: "publish",
        about: "Sandbox ports to open on the host's loopback, each [HOST_PORT:]PORT.",
        shape: List(Quantity, |draft, value| {
            add(&mut draft.sandbox.publish, value.parse_each(Publish::parse)?)?;
            draft.sandbox.check_ports().map_err(|cause| value.error(cause))
        }),
    },
    Key {
        name: "host_ports",
        about: "Ports of the host's loopback that the sandbox may reach.",
        shape: List(Quantity, |draft, value| {
            add(&mut draft.sandbox.host_ports, value.parse_each(parse_port)?)?;
            draft.sandbox.check_ports().map_err(|cause| value.error(cause))
        }),
    },
    Key {
        name: "timeout",
        about: "How long the command may run, such as 10m or 1h30m. A bare number is seconds.",
        shape: One(Quantity, |draft, value| {
            set(&mut draft.sandbox.timeout, value.parse(units::duration)?)
        }),
    },
    Key {
        name: "memory",
        about: "The memory limit, such as 512MiB or 2GiB.",
        shape: One(Quantity, |draft, value| {
            set(&mut draft.sandbox.memory, value.parse(units::memory)?)
        }),
    },
    Key {
        name: "cpus",
        about: "How many CPUs' worth of time the sandbox may use, such as 2 or 0.5.",
        shape: One(Quantity, |draft, value| {
            set(&mut draft.sandbox.cpus, value.parse(units::cpus)?)
        }),
    },
    Key {
        name: "disk",
        about: "The most that the sandbox may write, such as 20GiB. In a VM, the size of its disk.",
        shape: One(Quantity, |draft, value| {
            set(&mut draft.sandbox.disk, value.parse(units::disk)?)
        }),
    },
    Key {
        name: "processes",
        about: "The most processes and threads at one time.",
        shape: One(Quantity, |draft, value| {
            set(&mut draft.sandbox.processes, value.parse(units::processes)?)
        }),
    },
];

pub(crate) const NETWORK: &[Key] = &[
    Key {
        name: "allow",
        about: "Hosts, *.suffixes, addresses, ranges and @groups, with an optional :port and \
                /path. The default ports are 80 and 443. In front may stand HTTP methods, read, \
                git-fetch, git-push or websocket, as in \"read example.com/docs\".",
        shape: List(Text, |draft, value| add_rules(&mut draft.allow, value)),
    },
    Key {
        name: "deny",
        about: "Entries that win over every grant. With no port, all ports are denied.",
        shape: List(Text, |draft, value| add_rules(&mut draft.deny, value)),
    },
    Key {
        name: "only",
        about: "Entries with methods or a path. A host named here gets these requests and no \
                others, whatever allows it. They allow nothing by themselves.",
        shape: List(Text, |draft, value| add_rules(&mut draft.only, value)),
    },
    Key {
        name: "learn",
        about: "For a trusted run: open every public host, and propose a policy at the end.",
        shape: One(Flag, |draft, value| {
            draft.learn = value.text == "true";
            Ok(())
        }),
    },
    Key {
        name: "passthrough",
        about: "Hosts whose TLS is not opened. They are allowed too.",
        shape: List(Text, |draft, value| add_entries(&mut draft.passthrough, value)),
    },
    Key {
        name: "trust",
        about: "PEM files with further roots for verifying origins.",
        shape: List(Text, |draft, value| add(&mut draft.trust, [value.path(value.trimmed()?)?])),
    },
    Key {
        name: "routes",
        about: "Where the gateway dials for a name: \"NAME:PORT\" = \"ADDRESS:PORT\". A route \
                allows nothing by itself.",
        shape: Map(Draft::add_route),
    },
    Key {
        name: "synthetic_range",
        about: "The IPv4 range in which the guest sees allowed names. The default is 11.254.0.0/16.",
        shape: One(Text, Draft::set_synthetic_range),
    },
];

pub(crate) fn check_version(text: &str) -> Result<(), String> {
    match text.trim().parse::<f64>() {
        Ok(version) if version == f64::from(VERSION) => Ok(()),
        Ok(version) if version > f64::from(VERSION) => Err(format!(
            "this file is version {version}, and this Stockade reads version {VERSION}; upgrade it"
        )),
        _ => Err(format!("`version` must be {VERSION}")),
    }
}

pub(crate) fn set<T>(slot: &mut Option<T>, value: impl Into<T>) -> Result<(), PolicyError> {
    *slot = Some(value.into());
    Ok(())
}

pub(crate) fn add<T: PartialEq>(
    list: &mut Vec<T>,
    items: impl IntoIterator<Item = T>,
) -> Result<(), PolicyError> {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
    Ok(())
}

pub(crate) fn add_entries(list: &mut Vec<Entry>, value: &Setting) -> Result<(), PolicyError> {
    let before = list.len();
    add_rules(list, value)?;
    if list[before..].iter().any(|entry| entry.methods.is_some()) {
        return Err(value.error(format!("`{}` takes no methods; keep only the host", value.key)));
    }
    Ok(())
}

/// Entries that may have methods.
pub(crate) fn add_rules(list: &mut Vec<Entry>, value: &Setting) -> Result<(), PolicyError> {
    list.extend(Entry::parse_list(value.text, value.place)?);
    Ok(())
}
