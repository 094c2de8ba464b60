//! Finds the model that a policy's `[redact]` table asks for.

use std::sync::Arc;

use stockade_guard::detect::{DataType, NameFinder};
use stockade_policy::{NamesModel, RedactPolicy};
use stockade_store::Home;

use crate::RuntimeError;

pub(crate) fn names_model(
    home: &Home,
    policy: &RedactPolicy,
) -> Result<Option<Arc<dyn NameFinder>>, RuntimeError> {
    let choice = match &policy.names_model {
        _ if !seeks_names(policy) => return Ok(None),
        Some(NamesModel::None) => return Ok(None),
        Some(NamesModel::Installed(name)) => Some(name.into()),
        Some(NamesModel::Folder(folder)) => Some(folder.to_string_lossy()),
        None => None,
    };
    super::names(home, choice.as_deref()).map_err(RuntimeError::part)
}

pub(crate) fn names_warning(policy: &RedactPolicy, has_model: bool) -> Option<String> {
    (seeks_names(policy) && policy.names_model.is_none() && !has_model).then(|| {
        "names are found only in fields and columns. For names in prose, run `stockade setup \
         models`; redact.names_model = \"none\" silences this"
            .into()
    })
}

fn seeks_names(policy: &RedactPolicy) -> bool {
    policy.sought().contains(&DataType::PersonName.name())
}
