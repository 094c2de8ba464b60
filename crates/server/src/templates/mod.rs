//! Templates: images that an owner has built, and the names under which others are offered.

mod build;
mod log;
mod routes;
mod spec;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stockade_runtime::{RuntimeError, images};
use stockade_sandbox::image::Image;
use utoipa::ToSchema;

use crate::holdings::Held;
use crate::time::Time;
use crate::translate::refused;
use crate::{ApiError, App, Caller, spent_images};
pub use routes::routes;
use spec::BuildRequest;

const DEFAULT: &str = "base";
/// Declaw's own. The operator's images of these names are offered to everyone.
const BUILT_IN: [&str; 8] =
    [DEFAULT, "python", "node", "ai-agent", "code-interpreter", "mcp-server", "web-dev", "devops"];
/// And so are those whose names start like this, under the rest of the name.
const SHARED: &str = "shared/";

#[derive(Clone, Serialize, Deserialize)]
struct Template {
    id: String,
    request: BuildRequest,
    build_id: String,
    status: BuildStatus,
    /// Why the build failed.
    error: Option<String>,
    created_at: Time,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum BuildStatus {
    Building,
    Completed,
    Failed,
}

impl Held for Template {
    const KIND: &str = "template";

    fn id(&self) -> &str {
        &self.id
    }
}

/// Sets the image and the template's limits in our `[sandbox]` table. Returns its start command.
pub fn apply(
    app: &App,
    caller: &Caller,
    name: Option<&str>,
    sandbox: &mut Value,
    warnings: &mut Vec<String>,
) -> Result<Option<String>, ApiError> {
    let name = name.filter(|name| !name.is_empty()).unwrap_or(DEFAULT);
    if sandbox.get("image").is_some() {
        let conflict = || refused("template", "the policy names an image too; keep one");
        return (name == DEFAULT).then_some(None).ok_or_else(conflict);
    }
    if let Some(template) = Template::named(app, caller, name)? {
        if template.status != BuildStatus::Completed {
            return Err(not_ready(format!(
                "the template {name} is being built, or its build failed"
            )));
        }
        sandbox["image"] = template.image().into();
        for (key, limit) in template.request.limits() {
            if sandbox.get(key).is_none() {
                sandbox[key] = limit;
            }
        }
        return Ok(template.request.template.start_cmd);
    }
    sandbox["image"] = match offered(app, caller, name)? {
        Some(image) => image.id().into(),
        None if name == "host" && caller.is_operator => name.into(),
        None if name == DEFAULT && caller.is_operator && !app.ceiling.needs_vm => {
            warnings.push(
                "no `base` image is built, so this sandbox sees the host's system folders, \
                 read-only. Only the operator's key gets that. Run `stockade image build base`"
                    .into(),
            );
            "host".into()
        }
        None if BUILT_IN.contains(&name) => {
            return Err(not_ready(format!(
                "this server has no {name} image yet; the operator makes it with `stockade image \
                 build {name}`"
            )));
        }
        None => return Err(Template::missing(name)),
    };
    Ok(None)
}

/// An image of the operator's that the caller may use.
fn offered(app: &App, caller: &Caller, name: &str) -> Result<Option<Image>, RuntimeError> {
    let own = (caller.is_operator || BUILT_IN.contains(&name)).then(|| name.to_owned());
    for name in own.into_iter().chain([format!("{SHARED}{name}")]) {
        if let Some(image) = images::store(&app.home).find(&name)? {
            return Ok(Some(image));
        }
    }
    Ok(None)
}

impl Template {
    /// By id or alias. Of one alias, the newest that is ready serves while another is built.
    fn named(app: &App, caller: &Caller, name: &str) -> Result<Option<Self>, ApiError> {
        let all = Self::all(app, caller)?.into_iter();
        let named = all.filter(|it| it.id == name || it.request.alias == name);
        Ok(named.max_by_key(|it| (it.status == BuildStatus::Completed, it.created_at.0)))
    }

    fn image(&self) -> String {
        format!("template/{}", self.id)
    }

    fn delete(&self, app: &App, caller: &Caller) -> Result<(), ApiError> {
        spent_images::add(app, caller, self.image())?;
        self.forget(app, caller)?;
        log::remove(app, &self.id);
        spent_images::sweep(app, caller)
    }
}

fn not_ready(message: String) -> ApiError {
    ApiError::conflict(message).code("template_not_ready")
}

#[test]
fn a_version_1_record_is_read() {
    crate::holdings::assert_reads_version_1::<Template>();
}
