//! What follows each instruction's keyword. Errors are reasons, to which the caller adds the line.

use std::path::{Path, PathBuf};

use stockade_sandbox::image::ImageConfig;

use super::lines::{HereDocument, Instruction};
use super::words::{Expander, split};
use crate::images::build::plan::{Action, Copy, CopySource, Plan};
use crate::images::bundle::tidy;

pub(super) const MULTI_STAGE: &str = "multi-stage builds are not supported. Build it with another tool, and \
    use `stockade image import`";
/// Gives a here-document that starts with `#!` to its interpreter.
const RUN_SCRIPT: &str =
    r#"f=$(mktemp) && printf %s "$1" >"$f" && chmod +x "$f" && "$f"; s=$?; rm -f "$f"; exit $s"#;

pub(super) fn base(text: &str, expander: &Expander<'_>, platform: &str) -> Result<String, String> {
    let (flags, rest) = flags(text);
    for (name, value) in flags {
        if name != "platform" || expander.word(value)? != platform {
            return Err(format!(
                "FROM takes no flag but --platform={platform}, this machine's own"
            ));
        }
    }
    let image = match split(rest, expander.escape)[..] {
        [image] => expander.word(image)?,
        [image, word, _] if word.eq_ignore_ascii_case("as") => expander.word(image)?,
        _ => String::new(),
    };
    if image.is_empty() { Err("FROM takes one image".into()) } else { Ok(image) }
}

pub(super) fn run_command(instruction: &Instruction, plan: &Plan) -> Result<Vec<String>, String> {
    let (flags, text) = flags(&instruction.arguments);
    if let Some((name, _)) = flags.first() {
        return Err(format!(
            "RUN --{name} is not supported. For keys, build with --secret NAME@HOST"
        ));
    }
    if let Some(command) = json_array(text) {
        return if command.is_empty() { Err("RUN needs a command".into()) } else { Ok(command) };
    }
    Ok(match &instruction.here_documents[..] {
        [only] if only.marker == text && only.body.starts_with("#!") => {
            ["/bin/sh", "-c", RUN_SCRIPT, "sh", &only.body].map(String::from).into()
        }
        [only] if only.marker == text => plan.in_shell(&only.body),
        documents => {
            let bodies = documents.iter().map(|it| format!("\n{}{}", it.body, it.name));
            plan.in_shell(&format!("{text}{}", bodies.collect::<String>()))
        }
    })
}

pub(super) fn copy(
    instruction: &Instruction,
    expander: &Expander<'_>,
    config: &ImageConfig,
) -> Result<Action, String> {
    let Instruction { keyword, arguments, here_documents, .. } = instruction;
    let (flags, text) = flags(arguments);
    let (mut owner, mut mode) = (None, None);
    for (name, value) in flags {
        let value = expander.word(value)?;
        match name {
            "chown" => owner = Some(value),
            "chmod" => {
                let octal = u32::from_str_radix(&value, 8).ok().filter(|mode| *mode <= 0o7777);
                mode = Some(octal.ok_or("--chmod takes an octal mode, such as 755")?);
            }
            // It only tells Docker how to cache.
            "link" => {}
            "from" => return Err(MULTI_STAGE.into()),
            _ => {
                return Err(format!(
                    "{keyword} --{name} is not supported, only --chown and --chmod"
                ));
            }
        }
    }
    let words = json_array(text);
    let words =
        words.unwrap_or_else(|| split(text, expander.escape).into_iter().map(Into::into).collect());
    let Some((destination, sources @ [_, ..])) = words.split_last() else {
        return Err(format!("{keyword} needs a source and a destination"));
    };
    let mut documents = here_documents.iter().peekable();
    let source = |word: &String| {
        if let Some(document) = documents.next_if(|document| document.marker == *word) {
            let HereDocument { name, body, expands, .. } = document;
            let text = if *expands { expander.document(body)? } else { body.clone() };
            return Ok(CopySource::Inline { name: name.clone(), text });
        }
        match expander.word(word)? {
            path if path.is_empty() => Err(format!("the source {word} is empty")),
            url if url.contains("://") || url.starts_with("git@") => Err(format!(
                "{keyword} takes only local files. Download with RUN, and pass --allow HOST"
            )),
            pattern => Ok(CopySource::Context(pattern)),
        }
    };
    let destination = expander.word(destination)?;
    Ok(Action::Copy(Copy {
        sources: sources.iter().map(source).collect::<Result<_, _>>()?,
        into_folder: matches!(destination.rsplit('/').next(), Some("" | "." | "..")),
        destination: absolute(&destination, config),
        owner,
        mode,
        unpacks: keyword == "ADD",
    }))
}

/// The leading `--name=value`s, and what follows them.
fn flags(mut text: &str) -> (Vec<(&str, &str)>, &str) {
    let mut flags = Vec::new();
    while let Some(flagged) = text.strip_prefix("--") {
        let (flag, rest) = flagged.split_once(char::is_whitespace).unwrap_or((flagged, ""));
        flags.push(flag.split_once('=').unwrap_or((flag, "")));
        text = rest.trim_start();
    }
    (flags, text)
}

/// `NAME[=VALUE]`, any number of them.
pub(super) fn declarations(
    text: &str,
    expander: &Expander<'_>,
) -> Result<Vec<(String, Option<String>)>, String> {
    let declaration = |word: &str| {
        let (name, value) = word.split_once('=').map_or((word, None), |(k, v)| (k, Some(v)));
        let name = expander.word(name)?;
        if name.is_empty() || name.contains('=') {
            return Err(
                "a name is missing. Write NAME=VALUE, with no space around the =".to_owned()
            );
        }
        Ok((name, value.map(|value| expander.word(value)).transpose()?))
    };
    split(text, expander.escape).into_iter().map(declaration).collect()
}

/// `NAME=VALUE ...`, or the older `NAME the rest of the line`.
pub(super) fn pairs(text: &str, expander: &Expander<'_>) -> Result<Vec<(String, String)>, String> {
    let first = split(text, expander.escape).first().copied().unwrap_or_default();
    let rest = text[first.len()..].trim_start();
    if !first.contains('=') && !rest.is_empty() && !rest.starts_with('=') {
        return Ok(vec![(expander.word(first)?, expander.word(rest)?)]);
    }
    let pair = |(name, value): (String, Option<String>)| match value {
        Some(value) => Ok((name, value)),
        None => Err(format!("{name} has no value. Write NAME=VALUE, quoting a value with spaces")),
    };
    declarations(text, expander)?.into_iter().map(pair).collect()
}

pub(super) fn exposed_port(text: &str) -> Result<String, String> {
    let text = text.to_lowercase();
    let (ports, protocol) = text.split_once('/').unwrap_or((&text, "tcp"));
    let is_valid = ports.splitn(2, '-').all(|port| port.parse::<u16>().is_ok())
        && ["tcp", "udp", "sctp"].contains(&protocol);
    is_valid.then(|| format!("{ports}/{protocol}")).ok_or(format!("{text} is not PORT[/tcp|/udp]"))
}

pub(super) fn json_array(text: &str) -> Option<Vec<String>> {
    serde_json::from_str(text).ok()
}

/// Docker would hand it to the shell, where it fails much later. The shell's own `[` has a space.
pub(super) fn is_faulty_array(text: &str) -> bool {
    let opens_a_list = |inner: &str| match inner.strip_prefix(' ') {
        None => inner.starts_with(['"', '\'', '\u{201c}', '\u{2018}']),
        Some(spaced) => spaced.starts_with(['\u{201c}', '\u{2018}']),
    };
    text.strip_prefix('[').is_some_and(opens_a_list) && json_array(text).is_none()
}

pub(super) fn absolute(path: &str, config: &ImageConfig) -> PathBuf {
    let root = Path::new("/");
    root.join(tidy(&config.workdir.as_deref().unwrap_or(root).join(path)))
}
