//! What each event or message of a reply passes through.

use std::ops::Range;

use super::content_gate::ContentGate;
use super::examiner::Examiner;
use super::model_gate::ModelGate;
use crate::rejection::Rejection;
use crate::stages::Exchange;

pub enum Gate {
    Content(ContentGate),
    Model(ModelGate),
}

impl Gate {
    /// `None` if no scanner reads this reply.
    pub fn new(exchange: &Exchange) -> Option<Self> {
        let examiner = exchange.screens_reply.then(|| Examiner::new(exchange))?;
        match exchange.model {
            Some(_) => ModelGate::new(examiner).map(Self::Model),
            None => Some(Self::Content(ContentGate::new(examiner))),
        }
    }

    /// Takes an event whose text is at `payload`. Returns those that are ready.
    pub async fn pass(
        &mut self,
        event: Vec<u8>,
        payload: Range<usize>,
    ) -> Result<Vec<Vec<u8>>, Rejection> {
        match self {
            Self::Content(gate) => Ok(vec![gate.pass(event, payload).await?]),
            Self::Model(gate) => gate.pass(event, payload).await,
        }
    }

    /// Returns all that are held.
    pub async fn finish(&mut self) -> Result<Vec<Vec<u8>>, Rejection> {
        match self {
            Self::Content(_) => Ok(Vec::new()),
            Self::Model(gate) => gate.finish().await,
        }
    }
}
