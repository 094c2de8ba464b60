//! The one inference engine. It runs BERT and DeBERTa models from a folder, on the processor.
//!
//! A folder holds `config.json`, `model.safetensors`, and `tokenizer.json` or `vocab.txt`.
//! Every call blocks, for some milliseconds a token with a model of BERT's base size.

mod classifier;
mod folder;
mod names;
mod passages;
mod tagger;
mod windows;

use std::path::PathBuf;

pub use classifier::Classifier;
pub use folder::{
    CONFIG, TOKENIZER, TOKENIZER_CONFIG, VOCABULARY, WEIGHTS, check_config, is_complete,
};
pub use names::NameModel;
pub use tagger::Tagger;

#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error("could not load {}: {reason}", path.display())]
    Load { path: PathBuf, reason: String },
    #[error("the model failed: {0}")]
    Run(String),
}

impl ModelError {
    fn load(path: impl Into<PathBuf>, reason: impl ToString) -> Self {
        // With `RUST_BACKTRACE` set, candle's messages go on with one.
        let reason = reason.to_string().lines().next().unwrap_or_default().to_owned();
        Self::Load { path: path.into(), reason }
    }
}

impl From<candle_core::Error> for ModelError {
    fn from(cause: candle_core::Error) -> Self {
        Self::Run(cause.to_string())
    }
}
