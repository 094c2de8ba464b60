//! Scores a whole text, with a model for sequence classification.

use std::path::Path;

use candle_core::{IndexOp, Module, Tensor};
use candle_nn::{Linear, linear, ops};
use candle_transformers::models::bert::{self, BertModel};
use candle_transformers::models::debertav2::DebertaV2SeqClassificationModel;

use super::ModelError;
use super::folder::{Family, Folder};
use super::windows::Windows;
use crate::cache::Cache;

pub struct Classifier {
    network: Network,
    windows: Windows,
    labels: Vec<String>,
    is_multi_label: bool,
    cache: Cache<Vec<f32>>,
}

enum Network {
    Bert { encoder: Box<BertModel>, pooler: Linear, head: Linear },
    Deberta(Box<DebertaV2SeqClassificationModel>),
}

impl Classifier {
    pub fn load(folder: &Path) -> Result<Self, ModelError> {
        let folder = Folder::open(folder)?;
        folder.expect_task("SequenceClassification")?;
        let (labels, windows) = (folder.labels(), folder.windows()?);
        let network = match folder.family {
            Family::Bert => {
                let config: bert::Config = folder.config()?;
                let width = config.hidden_size;
                folder.load(|weights| {
                    Ok(Network::Bert {
                        encoder: Box::new(BertModel::load(weights.pp("bert"), &config)?),
                        pooler: linear(width, width, weights.pp("bert.pooler.dense"))?,
                        head: linear(width, labels.len(), weights.pp("classifier"))?,
                    })
                })?
            }
            Family::Deberta => {
                let (config, names) = (folder.config()?, (0..).zip(labels.clone()).collect());
                let load = DebertaV2SeqClassificationModel::load;
                Network::Deberta(Box::new(
                    folder.load(|weights| load(weights.pp("deberta"), &config, Some(names)))?,
                ))
            }
        };
        Ok(Self {
            network,
            windows,
            labels,
            is_multi_label: folder.is_multi_label(),
            cache: Cache::default(),
        })
    }

    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// Each label with its probability. In a long text, that is its highest in any window.
    pub fn scores(&self, text: &str) -> Result<Vec<(&str, f32)>, ModelError> {
        let scores = self.cache.get_or_try(text, || {
            let mut highest = vec![0.0f32; self.labels.len()];
            let windows = self.windows.each(text, |window| {
                let scores = self.probabilities(&window.ids)?;
                if scores.iter().any(|score| score.is_nan()) {
                    return Err(ModelError::Run("a score is not a number".into()));
                }
                highest
                    .iter_mut()
                    .zip(scores)
                    .for_each(|(highest, score)| *highest = highest.max(score));
                Ok(())
            });
            windows.map(|()| highest)
        })?;
        Ok(self.labels.iter().map(String::as_str).zip(scores).collect())
    }

    fn probabilities(&self, ids: &Tensor) -> candle_core::Result<Vec<f32>> {
        let logits = match &self.network {
            Network::Bert { encoder, pooler, head } => {
                let first = encoder.forward(ids, &ids.zeros_like()?, None)?.i((.., 0))?;
                head.forward(&pooler.forward(&first)?.tanh()?)?
            }
            Network::Deberta(model) => model.forward(ids, None, None)?,
        };
        let scale = if self.is_multi_label { ops::sigmoid } else { ops::softmax_last_dim };
        scale(&logits)?.squeeze(0)?.to_vec1()
    }
}
