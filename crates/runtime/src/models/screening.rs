//! Loads the classifiers that a policy's `[injection]` and `[toxicity]` tables ask for.

use std::sync::Arc;

use stockade_gateway::{Scorer, Scorers};
use stockade_policy::{ClassifierChoice, Screening};
use stockade_store::Home;

use crate::RuntimeError;

pub(crate) fn scorers(home: &Home, policy: &Screening) -> Result<Scorers, RuntimeError> {
    let load = |ClassifierChoice { model, labels }: &ClassifierChoice| {
        let classifier =
            super::classifier(home, &model.to_string_lossy()).map_err(RuntimeError::part)?;
        Scorer::new(classifier, labels).map(Arc::new).map_err(RuntimeError::part)
    };
    let injection = policy.injection.as_ref().and_then(|table| table.classifier.as_ref());
    Ok(Scorers {
        injection: injection.map(load).transpose()?,
        toxicity: policy.toxicity.as_ref().map(|table| load(&table.classifier)).transpose()?,
    })
}
