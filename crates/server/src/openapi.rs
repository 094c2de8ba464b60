//! Adds to the generated document what all routes have in common.

use serde_json::{Value, json};
use utoipa::PartialSchema;
use utoipa::openapi::OpenApi;

use crate::ApiError;

const DESCRIPTION: &str = "Sandboxes for AI agents. Besides the routes listed, any request to \
    /sandboxes/{id}/ports/{port}/... is passed to that port of the sandbox.";

pub fn complete(generated: &OpenApi) -> Value {
    let mut document = json!(generated);
    document["info"] = json!({
        "title": "Stockade",
        "version": env!("CARGO_PKG_VERSION"),
        "description": DESCRIPTION,
        "license": { "name": env!("CARGO_PKG_LICENSE") },
    });
    document["components"]["schemas"]["ApiError"] = json!(ApiError::schema());
    document["components"]["securitySchemes"] = json!({
        "bearer": { "type": "http", "scheme": "bearer" },
        "header": { "type": "apiKey", "in": "header", "name": "X-API-Key" },
    });
    document["security"] = json!([{ "bearer": [] }, { "header": [] }]);
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        for (method, operation) in item.as_object_mut().into_iter().flatten() {
            complete_operation(path, method, operation);
        }
    }
    document
}

fn complete_operation(path: &str, method: &str, operation: &mut Value) {
    // Functions of different modules share names.
    let words = path.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    operation["operationId"] = words.fold(method.to_owned(), |id, word| id + "_" + word).into();

    let mut parameters = operation["parameters"].as_array().cloned().unwrap_or_default();
    for name in path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')) {
        if !parameters.iter().any(|given| given["name"] == name && given["in"] == "path") {
            let schema = json!({ "type": "string" });
            parameters
                .push(json!({ "name": name, "in": "path", "required": true, "schema": schema }));
        }
    }
    operation["parameters"] = parameters.into();

    let error = &mut operation["responses"]["default"];
    error["description"] = "An error".into();
    error["content"]["application/json"]["schema"]["$ref"] = "#/components/schemas/ApiError".into();
}
