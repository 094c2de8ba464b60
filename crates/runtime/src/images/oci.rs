//! The OCI image format, as registries and archives both hold it. All of it is hostile input.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use stockade_sandbox::image::{ARCHITECTURE, Digest, Draft, Hashing, ImageConfig};

use super::Progress;
use super::messages::{invalid, quoted, shown_size};

/// Of a manifest, an index or a configuration. Registries take no more.
const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
const MAX_NESTED_INDEXES: usize = 4;
/// Docker itself stops at 127.
const MAX_LAYERS: usize = 512;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

/// Where the parts of an image come from. Callers check what it gives them.
pub(super) trait Blobs {
    fn manifest(&self, digest: &Digest) -> io::Result<Box<dyn Read + '_>>;
    fn blob(&self, digest: &Digest) -> io::Result<Box<dyn Read + '_>>;
}

/// An index, which has `manifests`, or a manifest, which has `config` and `layers`.
#[derive(Deserialize)]
pub(super) struct Document {
    pub manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    #[serde(default)]
    media_type: String,
    digest: Digest,
    size: u64,
    platform: Option<Platform>,
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
    variant: String,
}

#[derive(Deserialize)]
pub(super) struct Configuration {
    #[serde(flatten)]
    platform: Platform,
    config: Option<RunSettings>,
    rootfs: RootFilesystem,
}

#[derive(Deserialize)]
struct RootFilesystem {
    diff_ids: Option<Vec<Digest>>,
}

/// Docker writes `null` for whatever is unset.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RunSettings {
    env: Option<Vec<String>>,
    working_dir: Option<String>,
    user: Option<String>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    shell: Option<Vec<String>>,
    labels: Option<BTreeMap<String, String>>,
    exposed_ports: Option<BTreeMap<String, IgnoredAny>>,
}

/// Follows `document` to the image for this machine, and puts its layers in `draft`.
pub(super) fn assemble(
    blobs: &dyn Blobs,
    mut document: Document,
    draft: &mut Draft<'_>,
    progress: Progress<'_>,
) -> io::Result<ImageConfig> {
    for _ in 0..MAX_NESTED_INDEXES {
        let Some(manifests) = &document.manifests else { break };
        let digest = &for_this_machine(manifests)?.digest;
        document = parse("manifest", blobs.manifest(digest)?, Some(digest))?;
    }
    let (Some(config), Some(layers)) = (document.config, document.layers) else {
        return Err(invalid("its manifest is not in the OCI format or Docker's second one"));
    };
    if !config.media_type.contains("image") {
        return Err(invalid(format!("it is not an image, but a {}", quoted(&config.media_type))));
    }
    let configuration: Configuration =
        parse("configuration", blobs.blob(&config.digest)?, Some(&config.digest))?;
    configuration.apply_layers(&layers, |layer, title| {
        progress(&format!("{title}: {}", shown_size(layer.size)));
        let mut next_report = Instant::now() + PROGRESS_INTERVAL;
        let mut input = Watched {
            input: Hashing::new(blobs.blob(&layer.digest)?.take(layer.size)),
            failure: None,
            report: &mut |bytes| {
                if Instant::now() >= next_report {
                    next_report = Instant::now() + PROGRESS_INTERVAL;
                    let (done, all) = (shown_size(bytes), shown_size(layer.size));
                    progress(&format!("{title}: {done} of {all}"));
                }
            },
        };
        let diff_id = draft.add_layer(&mut input);
        // A broken download, then a wrong digest, explains a layer that could not be read.
        if let Some(failure) = input.failure.take() {
            return Err(failure);
        }
        io::copy(&mut input, &mut io::sink())?;
        check_digest("it", &input.input.digest(), &layer.digest)?;
        diff_id
    })
}

impl Document {
    pub fn index(manifests: Vec<Descriptor>) -> Self {
        Self { manifests: Some(manifests), config: None, layers: None }
    }
}

impl Configuration {
    /// `add` applies one layer, and returns the digest that it has once decompressed.
    pub fn apply_layers<Layer>(
        self,
        layers: &[Layer],
        mut add: impl FnMut(&Layer, &str) -> io::Result<Digest>,
    ) -> io::Result<ImageConfig> {
        if !self.platform.is_ours() {
            return Err(wrong_platform([&self.platform]));
        }
        let diff_ids = self.rootfs.diff_ids.unwrap_or_default();
        if layers.len() > MAX_LAYERS {
            return Err(invalid(format!("it has over {MAX_LAYERS} layers")));
        }
        if layers.len() != diff_ids.len() {
            return Err(invalid("its manifest and its configuration list different layers"));
        }
        for (index, (layer, expected)) in layers.iter().zip(&diff_ids).enumerate() {
            let title = format!("layer {} of {}", index + 1, layers.len());
            add(layer, &title)
                .and_then(|found| check_digest("its content", &found, expected))
                .map_err(|cause| io::Error::new(cause.kind(), format!("{title}: {cause}")))?;
        }
        Ok(self.config.unwrap_or_default().into())
    }
}

impl From<RunSettings> for ImageConfig {
    fn from(settings: RunSettings) -> Self {
        let filled = |text: Option<String>| text.filter(|text| !text.is_empty());
        let mut config = Self {
            env: Vec::new(),
            workdir: filled(settings.working_dir).map(Into::into),
            user: filled(settings.user),
            entrypoint: settings.entrypoint.unwrap_or_default(),
            cmd: settings.cmd.unwrap_or_default(),
            shell: settings.shell.unwrap_or_default(),
            labels: settings.labels.unwrap_or_default(),
            exposed_ports: settings.exposed_ports.unwrap_or_default().into_keys().collect(),
        };
        for (name, value) in settings.env.iter().flatten().filter_map(|text| text.split_once('=')) {
            config.set_variable(name, value);
        }
        config
    }
}

impl Platform {
    /// An image that does not say is given the benefit of the doubt.
    fn is_ours(&self) -> bool {
        ["", "linux"].contains(&&*self.os) && ["", ARCHITECTURE].contains(&&*self.architecture)
    }
}

/// The plainest variant, which every processor of the architecture runs.
fn for_this_machine(manifests: &[Descriptor]) -> io::Result<&Descriptor> {
    let usable = manifests.iter().filter(|entry| entry.platform.iter().all(Platform::is_ours));
    usable
        .min_by_key(|entry| (entry.platform.is_none(), entry.platform.as_ref().map(|p| &p.variant)))
        .ok_or_else(|| wrong_platform(manifests.iter().flat_map(|entry| &entry.platform)))
}

fn wrong_platform<'a>(offered: impl IntoIterator<Item = &'a Platform>) -> io::Error {
    // Build attestations are listed as if for the platform "unknown".
    let offered = offered.into_iter().filter(|platform| platform.os != "unknown").take(16);
    let names: Vec<_> = offered.map(|p| quoted(&format!("{}/{}", p.os, p.architecture))).collect();
    let names = if names.is_empty() { "no platform".into() } else { names.join(", ") };
    invalid(format!("it is made for {names}, and this machine is linux/{ARCHITECTURE}"))
}

/// Reads a small file whole, and checks it against `digest`.
pub(super) fn read_small(
    what: &str,
    input: impl Read,
    digest: Option<&Digest>,
) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if input.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_DOCUMENT_BYTES {
        return Err(invalid(format!("its {what} is over {}", shown_size(MAX_DOCUMENT_BYTES))));
    }
    if let Some(expected) = digest {
        check_digest(&format!("its {what}"), &Digest::of(&bytes), expected)?;
    }
    Ok(bytes)
}

pub(super) fn parse<T: DeserializeOwned>(
    what: &str,
    input: impl Read,
    digest: Option<&Digest>,
) -> io::Result<T> {
    serde_json::from_slice(&read_small(what, input, digest)?).map_err(|cause| {
        invalid(format!("its {what} is not valid: {}", quoted(&cause.to_string())))
    })
}

fn check_digest(what: &str, found: &Digest, expected: &Digest) -> io::Result<()> {
    if found == expected {
        return Ok(());
    }
    Err(invalid(format!("{what} is damaged or was altered: the digest is {found}, not {expected}")))
}

/// Reports how much was read, and keeps the source's own error apart from its reader's.
struct Watched<'a, R> {
    input: Hashing<R>,
    failure: Option<io::Error>,
    report: &'a mut dyn FnMut(u64),
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (self.report)(self.input.bytes_seen());
        self.input.read(buffer).map_err(|cause| self.failure.insert(cause).kind().into())
    }
}
