//! `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`, with Docker's defaults.

use stockade_gateway::fetch::Url;
use stockade_sandbox::image::Digest;

/// The registry that a reference with none means.
pub(super) const DEFAULT_REGISTRY: &str = "docker.io";
const MAX_TAG_BYTES: usize = 128;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Reference {
    /// `host[:port]`, as logins are keyed.
    pub registry: String,
    pub repository: String,
    pub tag: String,
    pub digest: Option<Digest>,
}

impl Reference {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.contains("://") {
            return Err("it has a scheme, such as https://".into());
        }
        let (name, digest) = match text.split_once('@') {
            Some((name, digest)) => (name, Some(Digest::try_from(digest.to_owned())?)),
            None => (text, None),
        };
        let (registry, path) = match name.split_once('/') {
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => (DEFAULT_REGISTRY, name),
        };
        let registry = canonical_registry(registry);
        let (repository, tag) = path.split_once(':').unwrap_or((path, "latest"));
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        if !repository.split('/').all(is_word) || repository != repository.to_lowercase() {
            return Err(
                "a repository is lower-case letters, digits and `._-`, between slashes".into()
            );
        }
        if !is_word(tag) || tag.len() > MAX_TAG_BYTES {
            return Err(format!("a tag is up to {MAX_TAG_BYTES} letters, digits and `._-`"));
        }
        let is_official = registry == DEFAULT_REGISTRY && !repository.contains('/');
        let repository = format!("{}{repository}", if is_official { "library/" } else { "" });
        let reference = Self { registry, repository, tag: tag.to_owned(), digest };
        reference.site("https").map(|_| reference)
    }

    /// Where the repository's manifests and blobs are.
    pub fn site(&self, scheme: &str) -> Result<Url, String> {
        let Self { registry, repository, .. } = self;
        let prefix = if registry == DEFAULT_REGISTRY { "registry-1." } else { "" };
        let is_plain = registry.chars().all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c));
        let site = Url::parse(&format!("{scheme}://{prefix}{registry}/v2/{repository}/"));
        site.ok().filter(|_| is_plain).ok_or_else(|| "its registry is not HOST[:PORT]".into())
    }
}

/// The default registry goes by several names.
pub(super) fn canonical_registry(host: &str) -> String {
    let host = host.to_ascii_lowercase();
    match host.strip_suffix(DEFAULT_REGISTRY) {
        Some("index." | "registry-1.") => DEFAULT_REGISTRY.into(),
        _ => host,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_are_dockers() {
        for (text, registry, repository, tag) in [
            ("debian", DEFAULT_REGISTRY, "library/debian", "latest"),
            ("team/tool:1.2", DEFAULT_REGISTRY, "team/tool", "1.2"),
            ("localhost/tool", "localhost", "tool", "latest"),
            ("Images.test:5000/a/b/c:v1_X", "images.test:5000", "a/b/c", "v1_X"),
            ("[::1]:5000/tool", "[::1]:5000", "tool", "latest"),
        ] {
            let found = Reference::parse(text).unwrap();
            assert_eq!(
                (&*found.registry, &*found.repository, &*found.tag),
                (registry, repository, tag)
            );
        }
        let digest = Digest::of(b"");
        assert_eq!(Reference::parse(&format!("tool:1@{digest}")).unwrap().digest, Some(digest));
    }

    #[test]
    fn nothing_in_a_reference_can_steer_the_url() {
        for text in [
            "",
            "a.test/",
            "a.test/../b",
            "a.test/b?c",
            "a.test/b:c/d",
            "a.test/b:",
            "a.test#/b",
            "a.test:port/b",
            "Tool",
            "tool@sha256:12",
            "me:pass@a.test/b",
            "https://a.test/b",
        ] {
            assert!(Reference::parse(text).is_err(), "{text}");
        }
    }
}
