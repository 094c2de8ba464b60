//! What a template is to be made of.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::BUILT_IN;
use crate::translate::{check_variable, refused};
use crate::{ApiError, holdings};

const MAX_SPEC_BYTES: usize = 64 << 10;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BuildRequest {
    pub alias: String,
    pub template: TemplateSpec,
    /// These three are limits of the sandboxes that are made from it.
    cpu_count: Option<u32>,
    memory_mb: Option<u32>,
    disk_mb: Option<u32>,
    /// Every build runs in the background.
    #[serde(default)]
    background: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TemplateSpec {
    /// In place of the other fields, except `start_cmd`.
    pub dockerfile: Option<String>,
    pub base_image: Option<String>,
    pub packages: Vec<String>,
    pub run_cmds: Vec<String>,
    pub envs: BTreeMap<String, String>,
    /// Started in the background in each new sandbox.
    pub start_cmd: Option<String>,
}

impl BuildRequest {
    pub fn check(&self) -> Result<(), ApiError> {
        holdings::check_name("alias", &self.alias)?;
        if BUILT_IN.contains(&&*self.alias) || self.alias == "host" {
            return Err(refused("alias", "that is the name of a built-in template"));
        }
        let spec = &self.template;
        let TemplateSpec { dockerfile, start_cmd, .. } = spec.clone();
        if dockerfile.is_some()
            && *spec != (TemplateSpec { dockerfile, start_cmd, ..Default::default() })
        {
            return Err(refused("template.dockerfile", "it takes the place of the other fields"));
        }
        let lists = spec.packages.iter().chain(&spec.run_cmds).chain(spec.envs.keys());
        let texts = [&spec.dockerfile, &spec.base_image, &spec.start_cmd].into_iter().flatten();
        let texts = texts.chain(lists).chain(spec.envs.values());
        if texts.clone().map(|text| text.len().max(1)).sum::<usize>() > MAX_SPEC_BYTES {
            return Err(refused("template", "it has over 64 KiB of text"));
        }
        if texts.clone().any(|text| text.contains('\0')) {
            return Err(refused("template", "it holds a NUL"));
        }
        spec.envs.iter().try_for_each(|(name, value)| check_variable("template.envs", name, value))
    }

    /// As keys of our `[sandbox]` table.
    pub fn limits(&self) -> impl Iterator<Item = (&'static str, Value)> + use<> {
        let cpus = self.cpu_count.filter(|count| *count > 0).map(|count| ("cpus", count.into()));
        let size = |(key, size): (&'static str, Option<u32>)| {
            size.filter(|size| *size > 0).map(|size| (key, format!("{size}MiB").into()))
        };
        let sizes = [("memory", self.memory_mb), ("disk", self.disk_mb)];
        cpus.into_iter().chain(sizes.into_iter().filter_map(size))
    }
}
