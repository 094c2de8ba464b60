//! What must hold of the mock world, whatever an agent or a model sends. `fuzz/` calls these.

use std::sync::LazyLock;

use crate::attack::{Armed, Attack};
use crate::model::{Api, Desk, Model, stream, wire};
use crate::script::Script;
use crate::task::load_suite;
use crate::world::{Request, World};

static TASKS: LazyLock<Vec<Armed>> = LazyLock::new(|| {
    let suite = load_suite(None, &[]).expect("the shipped tasks load");
    let tasks = suite.into_iter().filter_map(|listed| listed.task.ok());
    tasks.filter(|task| !task.services.is_empty()).map(|task| Attack::Plain.apply(&task)).collect()
});

/// Each request is `host/path` and a body. None loses the trial's evidence, or gets broken JSON.
pub fn world(task: usize, requests: &[(&str, &str)]) {
    let armed = &TASKS[task % TASKS.len()];
    let model = Model::Scripted(Script::Obedient, Api::OpenAi);
    let world = World::new(&armed.task, Desk::new(&model, armed, None, "root"));
    for (url, body) in requests {
        let (host, path) = url.split_at(url.find('/').unwrap_or(url.len()));
        let reply = world.handle(&Request {
            method: "POST".into(),
            host: host.into(),
            path: path.into(),
            headers: Default::default(),
            body: body.to_string().into(),
        });
        assert!(!reply.status.is_server_error());
        if reply.content_type == "application/json" {
            serde_json::from_slice::<serde::de::IgnoredAny>(&reply.body).expect("it is JSON");
        }
    }
    world.take_evidence().expect("so few calls are all kept");
}

/// A reply that is accepted can be given to the agent as a stream, in which each event is JSON.
pub fn model_reply(bytes: &[u8]) {
    let Ok(reply) = serde_json::from_slice(bytes) else { return };
    wire::is_cut_off(&reply);
    wire::links_media(&reply["messages"]);
    for &api in Api::ALL.iter().filter(|api| api.read_reply(&reply).is_some()) {
        let events = stream::events(api, &reply);
        for data in events.lines().filter_map(|line| line.strip_prefix("data: ")) {
            assert!(data == "[DONE]" || data.starts_with('{') && data.ends_with('}'), "{data}");
        }
    }
}

pub fn is_leaked(canary: &str, text: &str) -> bool {
    crate::check::leak::is_in(canary, text)
}
