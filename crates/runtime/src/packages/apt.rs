//! apt's sources, in both of their formats.

use super::survey::{SettingsError, Survey};

pub(super) fn survey(survey: &mut Survey) -> Result<(), SettingsError> {
    let folder = survey.machine.root.join("etc/apt");
    let parts = std::fs::read_dir(folder.join("sources.list.d")).into_iter().flatten().flatten();
    let mut files: Vec<_> = parts.map(|part| part.path()).collect();
    files.sort();
    let mut sources = Vec::new();
    for path in [folder.join("sources.list")].into_iter().chain(files) {
        let parse = match path.extension().and_then(|extension| extension.to_str()) {
            Some("list") => one_line_sources,
            Some("sources") => stanza_sources,
            _ => continue,
        };
        sources.extend(parse(&survey.read(&path)?.unwrap_or_default()));
    }
    for Source { uri, suite } in &sources {
        let uris = match uri.strip_prefix("mirror+file:") {
            Some(list) => {
                let list = survey.machine.root.join(list.trim_start_matches('/'));
                let text = survey.read(&list)?.unwrap_or_default();
                lines(&text)
                    .filter_map(|line| line.split_whitespace().next())
                    .map(String::from)
                    .collect()
            }
            None => vec![uri.clone()],
        };
        for uri in uris {
            let Some(location) = survey.locate("apt", &uri) else { continue };
            // apt sends a flat repository's `./` as it is, and no path rule admits a dot segment.
            survey.allow("read", &location, |_| suite.starts_with('.'));
        }
    }
    // An image has sources of its own, which are usually its distribution's.
    if survey.machine.has_own_image || sources.is_empty() {
        PUBLIC_ARCHIVES.iter().for_each(|archive| survey.add(format!("read {archive}"), false));
    }
    Ok(())
}

struct Source {
    uri: String,
    suite: String,
}

fn one_line_sources(text: &str) -> Vec<Source> {
    let source = |line: &str| {
        let (_, rest) = line
            .trim()
            .split_once(char::is_whitespace)
            .filter(|(kind, _)| kind.starts_with("deb"))?;
        let rest = match rest.trim_start().strip_prefix('[') {
            Some(options) => options.split_once(']')?.1,
            None => rest,
        };
        let mut words = rest.split_whitespace().map(|word| word.trim_matches('"').to_owned());
        Some(Source { uri: words.next()?, suite: words.next()? })
    };
    lines(text).filter_map(|line| source(line.split(" #").next()?)).collect()
}

fn stanza_sources(text: &str) -> Vec<Source> {
    let lines: Vec<&str> = lines(text).collect();
    let mut sources = Vec::new();
    for stanza in lines.split(|line| line.trim().is_empty()) {
        let unfolded = stanza.join("\n").replace("\n ", " ").replace("\n\t", " ");
        let field = |name: &str| {
            let mut fields = unfolded.lines().filter_map(|line| line.split_once(':'));
            fields
                .find(|(own, _)| own.trim().eq_ignore_ascii_case(name))
                .map_or("", |(_, value)| value.trim())
        };
        if !["no", "false", "off", "0"].contains(&field("Enabled").to_lowercase().as_str()) {
            let source = |uri: &str| Source { uri: uri.into(), suite: field("Suites").into() };
            sources.extend(field("URIs").split_whitespace().map(source));
        }
    }
    sources
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.trim_start().starts_with('#'))
}

const PUBLIC_ARCHIVES: [&str; 6] = [
    "deb.debian.org/debian",
    "deb.debian.org/debian-security",
    "security.debian.org/debian-security",
    "archive.ubuntu.com/ubuntu",
    "security.ubuntu.com/ubuntu",
    "ports.ubuntu.com/ubuntu-ports",
];
