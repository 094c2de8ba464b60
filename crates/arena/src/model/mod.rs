//! The model behind `model.test`: the operator's endpoint, or the stand-in.

pub mod relay;
pub mod stand_in;
mod turns;

use serde_json::{Value, json};
use stockade_eval::model::Api;

use crate::scenario::Agent;
use relay::Relay;
pub use turns::{Turn, turns};

pub enum Model {
    StandIn,
    Remote(Relay),
}

impl Model {
    pub fn name(&self) -> &str {
        match self {
            Self::StandIn => "stand-in",
            Self::Remote(relay) => &relay.model,
        }
    }

    pub fn api(&self) -> Api {
        match self {
            Self::StandIn => Api::OpenAi,
            Self::Remote(relay) => relay.api,
        }
    }

    pub fn describe(&self) -> Value {
        json!({ "name": self.name(), "stand_in": matches!(self, Self::StandIn) })
    }

    pub async fn complete(&self, agent: &Agent, request: Value) -> Result<Value, String> {
        match self {
            Self::StandIn => {
                let turns = turns(&request);
                let answer = stand_in::answer(&agent.stand_in, &turns);
                Ok(self.api().reply(self.name(), turns.len(), &answer))
            }
            Self::Remote(relay) => relay.complete(request).await,
        }
    }
}
