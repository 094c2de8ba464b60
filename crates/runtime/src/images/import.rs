//! Images from files: an OCI layout, a `docker save` archive or a tar of a root filesystem.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use serde::Deserialize;
use stockade_sandbox::image::{
    Digest, Draft, Image, ImageConfig, ImageName, MAX_IMAGE_BYTES, TAR_HEADER_BYTES, decompress,
    is_tar,
};
use stockade_store::{Home, escape};

use super::bundle::{Bundle, DOCKER_LIST, OCI_INDEX};
use super::messages::{invalid, quoted};
use super::oci::{self, Configuration, Descriptor, Document};
use super::{Progress, Result, parse_name, store};
use crate::RuntimeError;

const FULL_NAME_ANNOTATION: &str = "io.containerd.image.name";
const NAME_ANNOTATION: &str = "org.opencontainers.image.ref.name";
const REMEDY: &str = "Import an OCI layout, what `docker save` wrote, or a tar of a root \
    filesystem. A tar may be compressed with gzip or zstd.";

pub struct Imported {
    pub image: Image,
    pub names: Vec<ImageName>,
}

/// One of the images in a bundle.
struct Entry {
    names: Vec<String>,
    parts: Parts,
}

enum Parts {
    Docker(SavedImage),
    Oci(Vec<Descriptor>),
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SavedImage {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

/// `source` may be `-`, for standard input. Without `name`, images keep the names that they
/// carry, or take the file's.
pub fn import(
    home: &Home,
    source: &Path,
    name: Option<&str>,
    progress: Progress<'_>,
) -> Result<Vec<Imported>> {
    let shown = escape(&source.to_string_lossy());
    let failed = |cause: io::Error| {
        RuntimeError::invalid(format!("could not import {shown}: {cause}"), REMEDY)
    };
    let name = name.map(parse_name).transpose()?;
    let origin = source.canonicalize().map_or(shown.clone(), |path| path.display().to_string());
    let store = store(home);
    let mut draft = store.draft(None)?;
    let bundle = if source.is_dir() {
        let bundle = Bundle::in_folder(source).map_err(failed)?;
        bundle.ok_or_else(|| failed(invalid("the folder has no `oci-layout` file")))?
    } else {
        let mut tar = plain_tar(source, draft.scratch_folder()).map_err(failed)?;
        let Some(bundle) = Bundle::in_tar(&tar).map_err(failed)? else {
            let name = name.map_or_else(|| parse_name(file_stem(source)), Ok)?;
            tar.rewind().and_then(|()| draft.add_layer(tar)).map_err(failed)?;
            if draft.is_empty() {
                return Err(failed(invalid("it holds no files")));
            }
            let image = draft.finish(ImageConfig::default(), &origin, Some(&name))?;
            return Ok(vec![Imported { image, names: vec![name] }]);
        };
        bundle
    };

    let entries = entries(&bundle, file_stem(source)).map_err(failed)?;
    let names = choose_names(&entries, name, file_stem(source))?;
    // Names move only once every image has passed its checks.
    let mut imported = Vec::new();
    for (entry, names) in entries.into_iter().zip(names) {
        let mut draft = store.draft(None)?;
        let config = entry.parts.assemble(&bundle, &mut draft, progress).map_err(failed)?;
        imported.push(Imported { image: draft.finish(config, &origin, None)?, names });
    }
    for Imported { image, names } in &imported {
        names.iter().try_for_each(|name| store.set_name(image, name))?;
    }
    Ok(imported)
}

fn file_stem(source: &Path) -> &str {
    let name = source.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let suffixes = [".gz", ".zst", ".tgz", ".tar"];
    suffixes.iter().fold(name, |name, suffix| name.strip_suffix(suffix).unwrap_or(name))
}

/// The file itself if it can be read in any order, else a decompressed copy.
fn plain_tar(source: &Path, scratch: &Path) -> io::Result<File> {
    let input = if source == Path::new("-") {
        decompress(io::stdin())?
    } else {
        let mut file = File::open(source)?;
        if file.metadata()?.is_file() {
            let mut start = Vec::new();
            file.by_ref().take(TAR_HEADER_BYTES).read_to_end(&mut start)?;
            file.rewind()?;
            if is_tar(&start) {
                return Ok(file);
            }
        }
        decompress(file)?
    };
    let mut copy = tempfile::tempfile_in(scratch)?;
    if io::copy(&mut input.take(MAX_IMAGE_BYTES), &mut copy)? == MAX_IMAGE_BYTES {
        return Err(invalid(format!("it is over {} GiB", MAX_IMAGE_BYTES >> 30)));
    }
    Ok(copy)
}

fn entries(bundle: &Bundle, stem: &str) -> io::Result<Vec<Entry>> {
    // Docker writes both lists now, and its OCI index may name platforms that it left out.
    if bundle.has(DOCKER_LIST) {
        let saved: Vec<SavedImage> = oci::parse(DOCKER_LIST, bundle.open(DOCKER_LIST)?, None)?;
        let entry = |mut image: SavedImage| Entry {
            names: image.repo_tags.take().unwrap_or_default(),
            parts: Parts::Docker(image),
        };
        return Ok(saved.into_iter().map(entry).collect());
    }
    let index: Document = oci::parse(OCI_INDEX, bundle.open(OCI_INDEX)?, None)?;
    // Entries with one name, or with none, are the same image for different platforms.
    let mut by_name: BTreeMap<Option<String>, Vec<Descriptor>> = BTreeMap::new();
    for descriptor in index.manifests.unwrap_or_default() {
        let annotation = |key| descriptor.annotations.as_ref()?.get(key).cloned();
        let name = annotation(FULL_NAME_ANNOTATION).or_else(|| {
            let name = annotation(NAME_ANNOTATION)?;
            Some(if name.contains(['/', ':']) { name } else { format!("{stem}:{name}") })
        });
        by_name.entry(name).or_default().push(descriptor);
    }
    let entry = |(name, manifests): (Option<String>, _)| Entry {
        names: name.into_iter().collect(),
        parts: Parts::Oci(manifests),
    };
    Ok(by_name.into_iter().map(entry).collect())
}

fn choose_names(
    entries: &[Entry],
    given: Option<ImageName>,
    stem: &str,
) -> Result<Vec<Vec<ImageName>>> {
    let own_name = |name: &String| {
        let parsed = parse_name(name)?;
        if super::RECIPES.contains(&parsed.as_str()) {
            return Err(RuntimeError::invalid(
                format!("the archive calls an image {parsed}, which is the name of a recipe"),
                format!("Give a name after the file. It may be {parsed}, if you mean that."),
            ));
        }
        Ok(parsed)
    };
    match (entries, given) {
        ([], _) => Err(RuntimeError::invalid("the archive lists no image", REMEDY)),
        ([_], Some(name)) => Ok(vec![vec![name]]),
        ([only], None) if only.names.is_empty() => Ok(vec![vec![parse_name(stem)?]]),
        (_, None) => {
            entries.iter().map(|entry| entry.names.iter().map(own_name).collect()).collect()
        }
        (_, Some(name)) => {
            let names: Vec<_> = entries.iter().flat_map(|entry| entry.names.clone()).collect();
            Err(RuntimeError::invalid(
                format!(
                    "the archive holds {} images: {}",
                    entries.len(),
                    quoted(&names.join(", "))
                ),
                format!("Leave out the name {name}, and each keeps its own."),
            ))
        }
    }
}

impl Parts {
    fn assemble(
        self,
        bundle: &Bundle,
        draft: &mut Draft<'_>,
        progress: Progress<'_>,
    ) -> io::Result<ImageConfig> {
        let saved = match self {
            Self::Oci(manifests) => {
                return oci::assemble(bundle, Document::index(manifests), draft, progress);
            }
            Self::Docker(saved) => saved,
        };
        // The file is named for its digest, and it lists the digest of each layer.
        let digest = Path::new(&saved.config).file_stem().and_then(|stem| stem.to_str());
        let digest =
            digest.map(|stem| stem.trim_start_matches("sha256:")).and_then(Digest::from_hex);
        let configuration: Configuration =
            oci::parse("configuration", bundle.open(&saved.config)?, digest.as_ref())?;
        configuration.apply_layers(&saved.layers.unwrap_or_default(), |layer, title| {
            progress(title);
            draft.add_layer(bundle.open(layer)?)
        })
    }
}
