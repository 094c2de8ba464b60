//! Tools that run on the provider's side, and so reach hosts that the sandbox cannot.

use crate::body::Value;

const WEB_SEARCH: &str = "web_search";
pub(super) const WEB_FETCH: &str = "web_fetch";
const REMOTE_MCP: &str = "remote_mcp";
const CODE_EXECUTION: &str = "code_execution";

/// The tools that this field of a request switches on.
pub(super) fn switched_on_by(key: &str, value: Value) -> Vec<&'static str> {
    let searches = |model: &str| model.ends_with(":online") || model.contains("-search-");
    match key {
        "tools" => value.items().flat_map(in_definition).collect(),
        "mcp_servers" if value.items().next().is_some() => vec![REMOTE_MCP],
        "web_search_options" | "search_parameters" => vec![WEB_SEARCH],
        "plugins" if value.items().any(|plugin| plugin.text_at("id").as_deref() == Some("web")) => {
            vec![WEB_SEARCH]
        }
        "model" if value.text().is_some_and(|model| searches(&model)) => vec![WEB_SEARCH],
        _ => Vec::new(),
    }
}

/// OpenAI and Anthropic give a tool a `type`, often with a date after it. Gemini uses a key.
fn in_definition(tool: Value<'_>) -> impl Iterator<Item = &'static str> {
    let names = tool.text_at("type").into_iter().chain(tool.fields().map(|(key, _)| key));
    let named = names.filter_map(|name| {
        let name = name.trim_start_matches("openrouter:").replace('_', "").to_ascii_lowercase();
        NAMES.iter().find(|(prefix, _)| name.starts_with(prefix)).map(|(_, tool)| *tool)
    });
    let environment = tool.get("environment").and_then(|place| place.text_at("type"));
    let is_hosted = environment.is_some_and(|place| place.starts_with("container"));
    named.chain(is_hosted.then_some(CODE_EXECUTION))
}

const NAMES: [(&str, &str); 10] = [
    ("websearch", WEB_SEARCH),
    ("googlesearch", WEB_SEARCH),
    ("enterprisewebsearch", WEB_SEARCH),
    ("browsersearch", WEB_SEARCH),
    ("xsearch", WEB_SEARCH),
    ("webfetch", WEB_FETCH),
    ("urlcontext", WEB_FETCH),
    ("mcp", REMOTE_MCP),
    ("codeexecution", CODE_EXECUTION),
    ("codeinterpreter", CODE_EXECUTION),
];
