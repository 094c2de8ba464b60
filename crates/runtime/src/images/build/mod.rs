//! Building an image. Commands run in sandboxes, behind the wall and on record.

mod bootstrap;
mod context;
mod files;
mod interruption;
pub(super) mod plan;
mod recipes;
mod sandboxed;
mod stages;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

pub use bootstrap::Bootstrap;
use context::Context;
pub use interruption::end_builds_on_signals;
pub use recipes::{Additions, RECIPES};
use stages::Stages;
use stockade_policy::{Flags, decode_text};
use stockade_sandbox::image::{Image, ImageConfig, ImageName};
use stockade_store::{Home, escape};

use super::dockerfile::{Dockerfile, Fault};
use super::{Progress, Result, find_or_pull, obtain, oci, parse_name, store};
use crate::{RuntimeError, Summary};

pub struct Build<'a> {
    pub home: &'a Home,
    pub name: &'a str,
    pub instructions: Instructions,
    /// The policy for the sandboxes, if any. A `stockade.toml` is never taken up unasked.
    pub policy_file: Option<PathBuf>,
    /// The image, the user and the workspace are the build's own to set.
    pub flags: Flags,
    pub uses_cache: bool,
    pub progress: Progress<'a>,
    /// Is told of each sandbox once it has ended.
    pub on_summary: &'a dyn Fn(&Summary),
    /// For a build that is not the operator's own: where its base comes from. Such a build gets
    /// no host variable and no package mirror beyond its policy, and leaves nothing in the cache.
    pub tenant: Option<FindBase<'a>>,
}

pub type FindBase<'a> = &'a dyn Fn(&str) -> Result<Image>;

pub enum Instructions {
    /// On top of the built-in recipe, if the image has the name of one.
    Additions(Additions),
    /// The same, on a root that mmdebstrap makes.
    Bootstrap(Bootstrap, Additions),
    Dockerfile {
        file: PathBuf,
        context: PathBuf,
        arguments: BTreeMap<String, String>,
    },
}

impl<'a> Build<'a> {
    pub(super) fn of_recipe(home: &'a Home, name: &'a str, progress: Progress<'a>) -> Self {
        Self {
            home,
            name,
            instructions: Instructions::Additions(Additions::default()),
            policy_file: None,
            flags: Flags::default(),
            uses_cache: true,
            progress,
            on_summary: &|_| {},
            tenant: None,
        }
    }

    /// The name moves to the new image only once that is whole.
    pub fn run(&self) -> Result<Image> {
        let name = parse_name(self.name)?;
        // So that a wrong flag shows before anything is fetched.
        sandboxed::policy(self, self.flags.clone(), Path::new("/nonexistent"))?;
        let image = match &self.instructions {
            Instructions::Additions(additions) => self.extend(&name, additions)?,
            Instructions::Bootstrap(bootstrap, additions) => {
                self.bootstrap(bootstrap, additions.with_recipe("base")?)?
            }
            Instructions::Dockerfile { file, context, arguments } => {
                self.follow(file, context, arguments)?
            }
        };
        store(self.home).set_name(&image, &name)?;
        Ok(image)
    }

    fn base(&self, name: &str) -> Result<Image> {
        self.tenant.map_or_else(|| obtain(self.home, name, self.progress), |find| find(name))
    }

    fn extend(&self, name: &ImageName, additions: &Additions) -> Result<Image> {
        let additions = additions.with_recipe(name.as_str())?;
        let base = match (additions.from.as_deref(), name.as_str()) {
            (Some(from), _) => self.base(from)?,
            (None, "base") => {
                match find_or_pull(self.home, &recipes::upstream_base(), self.progress) {
                    Ok(upstream) => upstream,
                    Err(error) => {
                        (self.progress)(error.to_string().lines().next().unwrap_or_default());
                        return self.bootstrap(&Bootstrap::default(), additions);
                    }
                }
            }
            (None, _) => self.base("base")?,
        };
        self.add(&base, &additions)
    }

    fn bootstrap(&self, bootstrap: &Bootstrap, mut additions: Additions) -> Result<Image> {
        let (store, packages) = (store(self.home), std::mem::take(&mut additions.packages));
        let root = bootstrap.run(&store, &packages, self.progress)?;
        if additions == Additions::default() {
            return Ok(root);
        }
        let image = self.add(&root, &additions);
        store.discard(root)?;
        image
    }

    fn add(&self, base: &Image, additions: &Additions) -> Result<Image> {
        let mut flags = self.flags.clone();
        if !additions.packages.is_empty() && self.tenant.is_none() {
            let mirrors = recipes::mirrors(&base.contents()?)?;
            (self.progress)(&format!(
                "Allowing the image's package mirrors: {}",
                mirrors.join(", ")
            ));
            flags.allow.extend(mirrors);
        }
        let plan = additions.plan(base.config().clone());
        Stages { build: self, flags, context: None }.run(Some(base.clone()), &plan)
    }

    fn follow(
        &self,
        file: &Path,
        folder: &Path,
        arguments: &BTreeMap<String, String>,
    ) -> Result<Image> {
        let unreadable = |path: &Path, cause| {
            RuntimeError::invalid(
                format!("cannot read {}: {cause}", escape(&path.to_string_lossy())),
                "Give the folder to copy from, and --file unless it holds a file named Dockerfile.",
            )
        };
        let text = File::open(file).and_then(|file| oci::read_small("text", file, None));
        let text = decode_text(&text.map_err(|cause| unreadable(file, cause))?);
        let context = Context::open(folder, file, self.home.private_paths());
        let context = context.map_err(|cause| unreadable(folder, cause))?;

        let shown = file.strip_prefix(".").unwrap_or(file).to_string_lossy();
        let faulty = |Fault { line, reason }| {
            RuntimeError::invalid(
                escape(&format!("{shown}:{line}: {reason}")),
                "Nothing was built.",
            )
        };
        let dockerfile = Dockerfile::parse(&text, arguments).map_err(faulty)?;
        dockerfile.check().map_err(faulty)?;
        if let Some(name) = dockerfile.unused_argument() {
            return Err(RuntimeError::invalid(
                escape(&format!("{shown} has no `ARG {name}`")),
                "Add that line, or correct --build-arg.",
            ));
        }
        let base = match &*dockerfile.base {
            "scratch" => None,
            name => Some(self.base(name)?),
        };
        let config = base.as_ref().map_or_else(ImageConfig::default, |base| base.config().clone());
        let plan = dockerfile.plan(&shown, config).map_err(faulty)?;
        Stages { build: self, flags: self.flags.clone(), context: Some(&context) }.run(base, &plan)
    }
}
