//! What each agent needs. docs/agents.md says which version each entry was checked against.

use super::{Agent, Provider, Route};

const ANTHROPIC: Provider =
    Provider { name: "anthropic", variable: "ANTHROPIC_API_KEY", hosts: "@anthropic" };
const OPENAI: Provider = Provider { name: "openai", variable: "OPENAI_API_KEY", hosts: "@openai" };
const OPENROUTER: Provider =
    Provider { name: "openrouter", variable: "OPENROUTER_API_KEY", hosts: "@openrouter" };
const CLAUDE: Provider =
    Provider { name: "claude", variable: "CLAUDE_CODE_OAUTH_TOKEN", hosts: "@anthropic" };
/// The rest of that host is the user's chats and account.
const CHATGPT: Provider =
    Provider { name: "chatgpt", variable: "CHATGPT_LOGIN", hosts: "chatgpt.com/backend-api/codex" };

pub const AGENTS: [Agent; 6] = [CLAUDE_CODE, CODEX, OPENCODE, MINI_SWE_AGENT, HERMES, OPENCLAW];

const CLAUDE_CODE: Agent = Agent {
    name: "claude-code",
    title: "Claude Code",
    command: "claude",
    inner_sandbox: "Its own sandbox needs new namespaces, so settings.json below switches it off.",
    hosts: &[],
    env: &[(
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
        "no updates, telemetry or error reports",
    )],
    files: &[
        // It asks before it uses a key, and knows an approved one by its last 20 characters.
        (
            ".claude.json",
            r#"{"hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": ["ockade:vault-managed"]}}"#,
        ),
        (".claude/settings.json", r#"{"sandbox": {"enabled": false}}"#),
    ],
    tables: "",
    routes: &[plain(&ANTHROPIC, ""), plain(&CLAUDE, "")],
};

macro_rules! codex_config {
    ($more:literal) => {
        concat!(
            r#"sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false"#,
            $more
        )
    };
}

const CODEX: Agent = Agent {
    name: "codex",
    title: "Codex CLI",
    command: "codex",
    inner_sandbox: "Its own sandbox needs new namespaces, so config.toml below switches it off.",
    hosts: &[],
    env: &[],
    files: &[],
    tables: "",
    routes: &[
        Route {
            files: &[
                (".codex/config.toml", codex_config!("")),
                (".codex/auth.json", r#"{"auth_mode": "apikey", "OPENAI_API_KEY": "{DECOY}"}"#),
            ],
            ..plain(&OPENAI, "")
        },
        Route {
            // Under its own kind of login it needs the account's id, and more of that host.
            files: &[(
                ".codex/config.toml",
                codex_config!(
                    r#"
model_provider = "chatgpt"

[model_providers.chatgpt]
name = "ChatGPT"
base_url = "https://chatgpt.com/backend-api/codex"
env_key = "CHATGPT_LOGIN""#
                ),
            )],
            ..plain(&CHATGPT, "")
        },
    ],
};

const OPENCODE: Agent = Agent {
    name: "opencode",
    title: "opencode",
    command: "opencode",
    inner_sandbox: "It has no sandbox of its own.",
    hosts: &[("models.opencode.ai", "its list of models")],
    env: &[
        ("OPENCODE_DISABLE_AUTOUPDATE=1", "its install is read-only here"),
        ("OPENCODE_DISABLE_LSP_DOWNLOAD=1", "it uses the language servers that you have"),
    ],
    files: &[],
    tables: "",
    routes: &[
        plain(&ANTHROPIC, ""),
        plain(&OPENAI, ""),
        plain(&OPENROUTER, ""),
        Route {
            files: &[(
                ".local/share/opencode/auth.json",
                r#"{"openai": {"type": "oauth", "access": "{DECOY}", "refresh": "{DECOY}", "expires": 4102444800000}}"#,
            )],
            ..plain(&CHATGPT, "")
        },
    ],
};

const MINI_SWE_AGENT: Agent = Agent {
    name: "mini-swe-agent",
    title: "mini-swe-agent",
    command: "mini",
    inner_sandbox: "`mini` runs commands directly. Its Docker and bubblewrap environments cannot start in here.",
    hosts: &[],
    env: &[
        ("MSWEA_CONFIGURED=true", "it does not ask for a key"),
        ("LITELLM_LOCAL_MODEL_COST_MAP=True", "prices come from its package, not from GitHub"),
        ("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS=True", "and so do these"),
        (
            "MSWEA_COST_TRACKING=ignore_errors",
            "a price that LiteLLM fails on counts as 0, also for --cost-limit",
        ),
    ],
    files: &[],
    tables: "",
    routes: &[
        plain(&ANTHROPIC, "--model anthropic/MODEL"),
        plain(&OPENAI, "--model openai/MODEL"),
        plain(&OPENROUTER, "--model openrouter/MODEL"),
    ],
};

const HERMES: Agent = Agent {
    name: "hermes",
    title: "Hermes Agent",
    command: "hermes",
    inner_sandbox: "Its container back ends cannot start in here, so it runs commands directly.",
    hosts: &[("models.dev", "its list of models")],
    env: &[
        ("TERMINAL_ENV=local", "no inner sandbox"),
        ("HERMES_DISABLE_LAZY_INSTALLS=1", "its install is read-only here"),
    ],
    files: &[],
    tables: "",
    routes: &[
        plain(&OPENROUTER, "--provider openrouter --model MODEL"),
        plain(&ANTHROPIC, "--provider anthropic --model MODEL"),
        plain(&OPENAI, "--provider openai-api --model MODEL"),
        Route {
            files: &[(
                ".hermes/auth.json",
                r#"{"version": 1, "active_provider": "openai-codex", "providers": {"openai-codex": {"auth_mode": "chatgpt",
 "tokens": {"access_token": "{DECOY}", "refresh_token": "{DECOY}"}}}}"#,
            )],
            ..plain(&CHATGPT, "--provider openai-codex --model MODEL")
        },
    ],
};

const OPENCLAW: Agent = Agent {
    name: "openclaw",
    title: "OpenClaw",
    command: "openclaw",
    inner_sandbox: "Its own sandbox needs Docker, so openclaw.json below switches it off.",
    hosts: &[],
    env: &[
        ("OPENCLAW_NO_AUTO_UPDATE=1", "no updates or statistics"),
        ("OPENCLAW_DISABLE_BONJOUR=1", "no multicast leaves the sandbox"),
    ],
    files: &[(
        ".openclaw/openclaw.json",
        r#"{"gateway": {"mode": "local"}, "agents": {"defaults": {"sandbox": {"mode": "off"}}}}"#,
    )],
    tables: r#"
[redact]
exceptions = ["list"]  # its system prompt has this word where a password might stand
"#,
    routes: &[
        plain(&ANTHROPIC, "agent exec --model anthropic/MODEL TASK"),
        plain(&OPENAI, "agent exec --model openai/MODEL TASK"),
        plain(&OPENROUTER, "agent exec --model openrouter/MODEL TASK"),
    ],
};

/// The agent finds the provider by its variable alone.
const fn plain(provider: &'static Provider, arguments: &'static str) -> Route {
    Route { provider, arguments, files: &[] }
}
