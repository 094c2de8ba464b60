//! Reads the files of a model.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use candle_core::{DType, Device};
use candle_nn::VarBuilder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokenizers::Tokenizer;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::normalizers::BertNormalizer;
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;

use super::ModelError;
use super::windows::Windows;

pub const CONFIG: &str = "config.json";
pub const WEIGHTS: &str = "model.safetensors";
pub const TOKENIZER: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub const VOCABULARY: &str = "vocab.txt";

pub fn is_complete(folder: &Path) -> bool {
    let has = |name| folder.join(name).is_file();
    has(CONFIG) && has(WEIGHTS) && (has(TOKENIZER) || has(VOCABULARY))
}

/// Whether this kind of model can be run, judged before its weights are at hand.
pub fn check_config(folder: &Path) -> Result<(), ModelError> {
    Folder::open(folder).map(drop)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Bert,
    Deberta,
}

pub struct Folder {
    path: PathBuf,
    config: Config,
    pub family: Family,
}

/// What all families have in common.
#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    model_type: String,
    #[serde(default)]
    architectures: Vec<String>,
    #[serde(default)]
    id2label: BTreeMap<usize, String>,
    problem_type: Option<String>,
    max_position_embeddings: Option<usize>,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self, ModelError> {
        let config: Config = read_json(&path.join(CONFIG))?;
        let family = match config.model_type.as_str() {
            "bert" => Family::Bert,
            "deberta-v2" => Family::Deberta,
            other => {
                let reason = format!(
                    "its model_type is {other:?}. Use a BERT, DeBERTa-v2 or DeBERTa-v3 model"
                );
                return Err(ModelError::load(path.join(CONFIG), reason));
            }
        };
        Ok(Self { path: path.to_owned(), config, family })
    }

    /// Refuses a model that says it was made for another task than `task`.
    pub fn expect_task(&self, task: &str) -> Result<(), ModelError> {
        match self.config.architectures.as_slice() {
            [made_for, ..] if !made_for.ends_with(task) => {
                Err(self.fault(format!("it is a {made_for}, and this needs a model for {task}")))
            }
            _ => Ok(()),
        }
    }

    pub fn labels(&self) -> Vec<String> {
        match self.config.id2label.is_empty() {
            // A config leaves out what is the default.
            true => vec!["LABEL_0".into(), "LABEL_1".into()],
            false => self.config.id2label.values().cloned().collect(),
        }
    }

    pub fn is_multi_label(&self) -> bool {
        self.config.id2label.len() == 1
            || self.config.problem_type.as_deref() == Some("multi_label_classification")
    }

    /// The config in the form that one family's network takes.
    pub fn config<T: DeserializeOwned>(&self) -> Result<T, ModelError> {
        read_json(&self.path.join(CONFIG))
    }

    /// Builds a network from the weights.
    pub fn load<T>(
        &self,
        build: impl FnOnce(VarBuilder) -> candle_core::Result<T>,
    ) -> Result<T, ModelError> {
        let path = self.path.join(WEIGHTS);
        let tensors = candle_core::safetensors::load(&path, &Device::Cpu);
        let tensors = tensors.map_err(|cause| ModelError::load(&path, cause))?.into_iter();
        // Models that were converted from TensorFlow keep its names.
        let renamed = tensors.map(|(name, tensor)| {
            (name.replace(".gamma", ".weight").replace(".beta", ".bias"), tensor)
        });
        build(VarBuilder::from_tensors(renamed.collect(), DType::F32, &Device::Cpu))
            .map_err(|cause| ModelError::load(&path, cause))
    }

    pub fn windows(&self) -> Result<Windows, ModelError> {
        let path = self.path.join(TOKENIZER);
        let tokenizer = match path.is_file() {
            true => Tokenizer::from_file(&path).map_err(|cause| ModelError::load(&path, cause))?,
            false => self.word_pieces()?,
        };
        Windows::new(tokenizer, self.config.max_position_embeddings)
            .map_err(|cause| self.fault(cause))
    }

    pub fn fault(&self, reason: impl ToString) -> ModelError {
        ModelError::load(&self.path, reason)
    }

    fn word_pieces(&self) -> Result<Tokenizer, ModelError> {
        #[derive(Default, Deserialize)]
        struct Options {
            do_lower_case: Option<bool>,
            strip_accents: Option<bool>,
        }
        let path = self.path.join(VOCABULARY);
        if !path.is_file() {
            return Err(self.fault(format!("it has neither {TOKENIZER} nor {VOCABULARY}")));
        }
        let options = self.path.join(TOKENIZER_CONFIG);
        let options = if options.is_file() { read_json(&options)? } else { Options::default() };
        let build = || -> tokenizers::Result<Tokenizer> {
            let vocabulary = WordPiece::read_bytes(&fs::read(&path)?)?;
            let lower_case = options.do_lower_case.unwrap_or_else(|| !vocabulary.contains_key("A"));
            let mut tokenizer = Tokenizer::new(WordPiece::builder().vocab(vocabulary).build()?);
            tokenizer.with_normalizer(Some(BertNormalizer::new(
                true,
                true,
                options.strip_accents,
                lower_case,
            )))?;
            tokenizer.with_pre_tokenizer(Some(BertPreTokenizer));
            Ok(tokenizer)
        };
        build().map_err(|cause| ModelError::load(&path, cause))
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, ModelError> {
    let bytes = fs::read(path).map_err(|cause| ModelError::load(path, cause))?;
    serde_json::from_slice(&bytes).map_err(|cause| ModelError::load(path, cause))
}
