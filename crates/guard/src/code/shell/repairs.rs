//! Valid shell that the grammar rejects, reworded to the same length so that positions hold.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// `{rm,-rf,x}` as a command, `<>`, and a `;` after the opening of a here-document.
static REJECTED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m-u)(?:^|[|;&(]) *\{[!-+\--z]*,[!-z]*\}|<>|<<[ -:<-~]*; ").expect("it is tested")
});

pub(in crate::code) fn repaired(code: &str) -> String {
    let reword = |found: &Captures<'_>| match &found[0] {
        "<>" => "< ".into(),
        line if line.starts_with("<<") => line.replace("; ", "&&"),
        braces => braces.replace(['{', ',', '}'], " "),
    };
    REJECTED.replace_all(code, reword).into()
}
