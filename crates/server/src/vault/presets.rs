//! The scopes of well-known providers, so that a secret needs only a provider's name and a value.

use serde::Serialize;
use utoipa::ToSchema;

use super::Scope;

#[derive(Serialize, ToSchema)]
pub struct Preset {
    pub key: &'static str,
    name: &'static str,
    category: &'static str,
    pub scopes: Vec<Scope>,
}

/// The key, the name, the category, the hosts, and the header if it is not a bearer token.
const PROVIDERS: &[[&str; 5]] = &[
    ["anthropic", "Anthropic", "llm", "api.anthropic.com", "x-api-key"],
    ["cerebras", "Cerebras", "llm", "api.cerebras.ai", ""],
    ["cohere", "Cohere", "llm", "api.cohere.(com|ai)", ""],
    ["deepseek", "DeepSeek", "llm", "api.deepseek.com", ""],
    ["fireworks", "Fireworks", "llm", "api.fireworks.ai", ""],
    ["gemini", "Google Gemini", "llm", "generativelanguage.googleapis.com", "x-goog-api-key"],
    ["groq", "Groq", "llm", "api.groq.com", ""],
    ["mistral", "Mistral", "llm", "(api|codestral).mistral.ai", ""],
    ["moonshot", "Moonshot", "llm", "api.moonshot.ai", ""],
    ["openai", "OpenAI", "llm", "api.openai.com", ""],
    ["openrouter", "OpenRouter", "llm", "openrouter.ai", ""],
    ["perplexity", "Perplexity", "llm", "api.perplexity.ai", ""],
    ["together", "Together", "llm", "api.together.(xyz|ai)", ""],
    ["xai", "xAI", "llm", "api.x.ai", ""],
    ["github", "GitHub", "developer", "(api|uploads).github.com", ""],
    ["gitlab", "GitLab", "developer", "gitlab.com", "private-token"],
    ["huggingface", "Hugging Face", "developer", "(router.)?huggingface.co", ""],
    ["slack", "Slack", "service", "slack.com", ""],
    ["stripe", "Stripe", "service", "api.stripe.com", ""],
];

pub fn all() -> impl Iterator<Item = Preset> {
    PROVIDERS.iter().map(|&[key, name, category, hosts, header]| {
        let scope = Scope {
            domain_regex: format!("^{}$", hosts.replace('.', r"\.")),
            injection_type: if header.is_empty() { "bearer" } else { "header" }.into(),
            header_name: header.into(),
            ..Scope::default()
        };
        Preset { key, name, category, scopes: vec![scope] }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_preset_can_be_enforced() {
        for preset in super::all() {
            assert!(crate::vault::scope::check(&preset.scopes).is_ok(), "{}", preset.key);
        }
    }
}
