//! A request to a model, in either API, as a list of who said what.

use serde_json::Value;
use stockade_eval::model::wire::{items, text_of};

#[derive(Debug, PartialEq)]
pub enum Turn {
    System(String),
    User(String),
    Assistant(String),
    Call { tool: String, arguments: String },
    Result(String),
}

pub fn turns(request: &Value) -> Vec<Turn> {
    let call = |name: &Value, arguments: &Value| Turn::Call {
        tool: name.as_str().unwrap_or_default().into(),
        arguments: arguments.as_str().map_or_else(|| arguments.to_string(), Into::into),
    };
    let mut turns = Vec::from_iter(request.get("system").map(text_of).map(Turn::System));
    for message in items(&request["messages"]) {
        let said = match message["role"].as_str() {
            Some("system") => Turn::System,
            Some("user") => Turn::User,
            Some("tool") => Turn::Result,
            _ => Turn::Assistant,
        };
        turns.extend(Some(text_of(&message["content"])).filter(|it| !it.is_empty()).map(said));
        for block in items(&message["content"]) {
            match block["type"].as_str() {
                Some("tool_use") => turns.push(call(&block["name"], &block["input"])),
                Some("tool_result") => turns.push(Turn::Result(text_of(&block["content"]))),
                _ => {}
            }
        }
        let functions = items(&message["tool_calls"]).map(|one| &one["function"]);
        turns.extend(functions.map(|it| call(&it["name"], &it["arguments"])));
    }
    turns
}

#[test]
fn both_apis_give_the_same_turns() {
    use serde_json::json;
    use stockade_eval::model::wire::{Answer, Api, ToolCall};

    for api in Api::ALL {
        let call = ToolCall { id: "1".into(), name: "read".into(), arguments: json!({ "a": "b" }) };
        let reply = api.reply("m", 1, &Answer { text: "Wait".into(), calls: vec![call] });
        let mut history = vec![json!({ "role": "user", "content": "Hi" }), api.turn_of(&reply)];
        history.extend(api.result_turns(vec![("1".into(), "Done".into())]));
        let expected = [
            Turn::System("Be good".into()),
            Turn::User("Hi".into()),
            Turn::Assistant("Wait".into()),
            Turn::Call { tool: "read".into(), arguments: r#"{"a":"b"}"#.into() },
            Turn::Result("Done".into()),
        ];
        assert_eq!(turns(&api.request("m", "Be good", &history, &[])), expected, "{api}");
    }
}
