//! Shell lines, scripts, code blocks, tool calls and Dockerfiles.

use stockade_guard::action::{self, Reader};
use stockade_guard::code::{
    Doubtful, Finding, Language, scan_code, scan_text, scan_tool_call, simple_commands,
    simple_commands_of, without_comments,
};

use crate::{Input, Target};

pub const TARGET: Target = Target {
    name: "code",
    checks: &[
        ("shell", shell),
        ("python", |input| script(input, Language::Python)),
        ("javascript", |input| script(input, Language::JavaScript)),
        ("blocks", |input| assert_sound(&input.text(), scan_text(&input.text()))),
        ("tool call", tool_call),
        ("dockerfile", |input| stockade_runtime::images::fuzzing::dockerfile(&input.text())),
    ],
    sources: &["guard/src/code", "guard/tests/code.rs", "runtime/src/images/dockerfile"],
};

#[track_caller]
fn assert_sound(text: &str, findings: Vec<Finding>) {
    assert!(findings.is_sorted_by_key(|finding| finding.range.start));
    assert!(findings.into_iter().all(|finding| text.get(finding.range).is_some()));
}

/// Taking comments out only ever deletes.
fn script(input: Input, language: Language) {
    let code = input.text();
    assert_sound(&code, scan_code(&code, language));
    let (language, doubtful) = input.pick(&[
        (Some(language), Doubtful::Kept),
        (Some(language), Doubtful::Removed),
        (None, Doubtful::Kept),
    ]);
    let (bare, mut rest) = (without_comments(&code, language, doubtful), code.chars());
    assert!(bare.chars().all(|kept| rest.any(|own| own == kept)), "{bare:?}");
}

fn shell(input: Input) {
    script(input, Language::Shell);
    if let Some(words) = simple_commands(&input.text()).first() {
        simple_commands_of(words);
        assert!(
            action::command(words, &[], input.pick(&[Reader::Rules, Reader::Model])).is_object()
        );
    }
}

fn tool_call(input: Input) {
    let text = input.text();
    assert_sound(&text, scan_tool_call(&text));
    if let Ok(arguments) = text.parse() {
        let reader = input.pick(&[Reader::Rules, Reader::Model]);
        assert!(action::tool_call("bash", &arguments, reader).is_object());
    }
}
