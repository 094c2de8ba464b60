//! Tells input that looks like a security test, by a fixed list of shapes.

use std::sync::LazyLock;

use regex::bytes::RegexSet;

use super::url_rule::decode;

const SHAPES: [(&str, &str); 8] = [
    (
        "SQL injection",
        r#"['"`][\s)]*(or|and|xor)\b[\s(]*(\S+\s*([=<>]|like\b)|true\b|false\b|\d)|['"][\s)]*(--|/\*|#\s*$|\|\||;\s*(--|$))|\b(or|and)\s+\d+\s*=\s*\d|\bunion(\s|/\*.*?\*/|\()+(all\s+)?select\b|;\s*(drop|insert|update|delete|select|exec)\s|\b(sleep|benchmark|pg_sleep|extractvalue|updatexml|load_file)\(|\bwaitfor\s+delay\b|information_schema\.|=\d*'(&|$)"#,
    ),
    (
        "script injection",
        r#"<\s*/?(script|img|svg|iframe|body|object|embed|details)\b|\b(java|vb)script:\S|[\s"'/]on(error|load|click|focus|mouseover|toggle)\s*="#,
    ),
    (
        "path traversal",
        r"(^|[/\\=])\.{2,};?[/\\]|/\.\.;?($|\?)|/etc/(passwd|shadow)\b|/proc/self/|\b(win|boot)\.ini\b",
    ),
    (
        "command injection",
        r"\$\(\s*\w[^)]*\)|`\w[^`]*`|([;|]|&&)\s*(id|whoami|uname|cat|ls|curl|wget|nc|sh|bash|sleep|ping)(\s|$|[;|])|\(\)\s*\{\s*:",
    ),
    ("template injection", r"\{\{.+\}\}|[$#]\{.+\}|<%.+%>"),
    (
        "query or entity injection",
        r"\$(ne|gt|gte|lt|regex|where|nin)[\]\x22]|<!(entity|doctype)\b|\*\)\(|__proto__",
    ),
    (
        "request forgery",
        r"\b(file|gopher|dict|ldap|php|expect)://|=https?://(localhost\b|127\.|169\.254\.|0\.0\.0\.0|\[::)",
    ),
    ("a control character", r"[\x00\r\n]"),
];

/// Paths that only a scanner asks for.
const SCANNED_PATH: &str = r"/(\.(git|svn|hg|env|htaccess|htpasswd|aws|ssh|ds_store)|wp-config\.php|phpinfo\.php|server-status|actuator)([/.]|$)";

static PROBES: LazyLock<RegexSet> = LazyLock::new(|| {
    let shapes = SHAPES.iter().map(|(_, shape)| *shape).chain([SCANNED_PATH]);
    RegexSet::new(shapes.map(|shape| format!("(?is-u){shape}"))).expect("the shapes are valid")
});

/// What the text looks like, if it looks like a probe.
pub(super) fn probe_in(text: &str) -> Option<&'static str> {
    let found = PROBES.matches(decode(&text.replace('+', " ")).as_bytes());
    found.iter().find_map(|index| Some(SHAPES.get(index)?.0))
}

pub(super) fn is_scanned_path(path: &str) -> bool {
    PROBES.matches(decode(path).as_bytes()).matched(SHAPES.len())
}
