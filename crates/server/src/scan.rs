//! Declaw's stand-alone scan for personal data. The client puts the values back itself.

use std::collections::HashMap;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use stockade_guard::detect::{DataType, Detector, Settings};
use stockade_runtime::models;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::Json;
use crate::translate::refused;
use crate::{ApiError, App, blocking};

const SCANNER: &str = "pii_scanner";
const MAX_TEXT_BYTES: usize = 1 << 20;
/// The names that Declaw's clients know. The others are ours, in capitals.
const ENTITIES: [(&str, DataType); 6] = [
    ("PERSON", DataType::PersonName),
    ("EMAIL_ADDRESS", DataType::Email),
    ("PHONE_NUMBER", DataType::Phone),
    ("US_SSN", DataType::Ssn),
    ("IBAN_CODE", DataType::Iban),
    ("LOCATION", DataType::Address),
];

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ScanRequest {
    /// Exactly one: the reply has room for one text, and the client sends others on as they are.
    prompts: Vec<String>,
    scanners: Vec<ScannerChoice>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ScannerChoice {
    scanner_type: String,
    #[serde(default)]
    pii_scanner: PiiSettings,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct PiiSettings {
    /// A find has no score, and so reaches any threshold.
    confidence_threshold: f64,
    entities: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct ScanReply {
    scanner_responses: Vec<ScannerReply>,
    warnings: Vec<&'static str>,
}

#[derive(Serialize, ToSchema)]
struct ScannerReply {
    scanner_type: &'static str,
    pii_scanner_response: Sanitised,
}

#[derive(Default, Serialize, ToSchema)]
struct Sanitised {
    sanitized_response: String,
    entity_details: Vec<Entity>,
}

#[derive(Serialize, ToSchema)]
struct Entity {
    entity_type: String,
    entity_value: String,
    masked_value: String,
}

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(scan_text)).routes(routes!(scan_health))
}

#[derive(Serialize, ToSchema)]
struct ScanHealth {
    status: &'static str,
}

/// What the scan's client asks to see that its service is up
#[utoipa::path(get, path = "/health", tag = "policy", responses((status = 200, body = ScanHealth)))]
async fn scan_health() -> Json<ScanHealth> {
    Json(ScanHealth { status: "ok" })
}

/// Replace personal data in a text with tokens
#[utoipa::path(post, path = "/api/v1/scan", tag = "policy", request_body = ScanRequest,
    responses((status = 200, body = ScanReply)))]
async fn scan_text(
    State(app): State<App>,
    Json(request): Json<ScanRequest>,
) -> Result<Json<ScanReply>, ApiError> {
    let Ok([text]) = <[String; 1]>::try_from(request.prompts) else {
        let reason = "send one text at a time, since the client would pass the others on unscanned";
        return Err(refused("prompts", reason));
    };
    if text.len() > MAX_TEXT_BYTES {
        return Err(ApiError::too_large("a text to scan has at most 1 MiB"));
    }
    let types = match &request.scanners[..] {
        [only] if only.scanner_type == SCANNER => only.pii_scanner.types()?,
        _ => return Err(refused("scanners", "give one, of the type pii_scanner")),
    };
    blocking(move || {
        let seeks_names = types.contains(&DataType::PersonName);
        let names = seeks_names.then(|| models::names(&app.home, None)).transpose();
        let names = names.map_err(|cause| ApiError::internal(cause.to_string()))?.flatten();
        let warning =
            "names are found only in fields until the operator runs `stockade setup models`";
        let warnings = Vec::from_iter((seeks_names && names.is_none()).then_some(warning));
        let detector = Detector::new(Settings { types, names, ..Settings::default() });
        let pii_scanner_response = sanitise(&detector, &text);
        let scanner_responses = vec![ScannerReply { scanner_type: SCANNER, pii_scanner_response }];
        Ok(Json(ScanReply { scanner_responses, warnings }))
    })
    .await
}

impl PiiSettings {
    fn types(&self) -> Result<Vec<DataType>, ApiError> {
        if !(0.0..=1.0).contains(&self.confidence_threshold) {
            return Err(refused("confidence_threshold", "it is from 0 to 1"));
        }
        if self.entities.is_empty() {
            return Ok(DataType::built_in().collect());
        }
        let named = |name: &String| {
            let is_it = |kind: &DataType| {
                entity(kind).eq_ignore_ascii_case(name) || kind.name().eq_ignore_ascii_case(name)
            };
            DataType::built_in().find(is_it).ok_or_else(|| {
                let known: Vec<_> = DataType::built_in().map(|kind| entity(&kind)).collect();
                refused("entities", format!("{name:?} is not one of {}", known.join(", ")))
            })
        };
        self.entities.iter().map(named).collect()
    }
}

fn entity(kind: &DataType) -> String {
    let theirs = ENTITIES.iter().find(|(_, known)| known == kind);
    theirs.map_or_else(|| kind.label(), |(name, _)| (*name).into())
}

fn sanitise(detector: &Detector, text: &str) -> Sanitised {
    let (mut result, mut done) = (Sanitised::default(), 0);
    let (mut tokens, mut counts) = (HashMap::new(), HashMap::new());
    // Numbers start above any that the text holds, so that the client restores only our tokens.
    let planted = text.split("REDACTED_").skip(1).filter_map(|rest| {
        let rest = rest.trim_start_matches(|it: char| it.is_ascii_uppercase() || it == '_');
        rest.split(|it: char| !it.is_ascii_digit()).next()?.parse::<u32>().ok()
    });
    let first = u64::from(planted.max().unwrap_or(0));
    for span in detector.find(text, None) {
        let value = &text[span.range()];
        let token = tokens.entry(value).or_insert_with(|| {
            let entity_type = entity(&span.kind);
            let count = counts.entry(span.kind.clone()).or_insert(first);
            *count += 1;
            let token = format!("REDACTED_{entity_type}_{count}");
            let (entity_value, masked_value) = (value.into(), token.clone());
            result.entity_details.push(Entity { entity_type, entity_value, masked_value });
            token
        });
        result.sanitized_response.extend([&text[done..span.start], token]);
        done = span.end;
    }
    result.sanitized_response += &text[done..];
    result
}
