//! The subscriptions that can be logged in to, and where their own programs keep a login.

/// A refresh token goes to the endpoint named here, and no policy or vault entry can name another.
#[derive(Debug, PartialEq, Eq)]
pub struct Service {
    pub name: &'static str,
    /// The vault entry that a login is kept under, unless another is named.
    pub entry: &'static str,
    /// The provider's own program logs in with this.
    pub command: &'static [&'static str],
    /// Names the folder in which it then leaves `file`.
    pub folder_variable: &'static str,
    pub file: &'static str,
    /// Where the tokens are, in that file and in those of other agents.
    pub(super) places: &'static [&'static str],
    pub(super) token_host: &'static str,
    pub(super) token_path: &'static str,
    /// Of the program that the tokens were issued to. It is public.
    pub(super) client_id: &'static str,
    pub(crate) account_header: Option<&'static str>,
}

pub const SERVICES: [Service; 2] = [
    Service {
        name: "claude",
        entry: "CLAUDE_CODE_OAUTH_TOKEN",
        command: &["claude", "auth", "login"],
        folder_variable: "CLAUDE_CONFIG_DIR",
        file: ".credentials.json",
        places: &["/claudeAiOauth"],
        token_host: "platform.claude.com",
        token_path: "/v1/oauth/token",
        client_id: "9d1c250a-e61b-44d9-88ed-5944d1962f5e",
        account_header: None,
    },
    Service {
        name: "chatgpt",
        entry: "CHATGPT_LOGIN",
        command: &["codex", "login"],
        folder_variable: "CODEX_HOME",
        file: "auth.json",
        places: &["/tokens", "/openai", "/providers/openai-codex/tokens"],
        token_host: "auth.openai.com",
        token_path: "/oauth/token",
        client_id: "app_EMoamEEZ73f0CkXaXp7hrann",
        account_header: Some("chatgpt-account-id"),
    },
];

impl Service {
    pub fn named(name: &str) -> Option<&'static Self> {
        SERVICES.iter().find(|service| service.name.eq_ignore_ascii_case(name))
    }
}
