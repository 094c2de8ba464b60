//! Which region and service a signature is for.

use http::header::{AUTHORIZATION, HeaderMap};

use super::{ALGORITHM, SignError, SigningKey};

/// A region or service is at most a DNS label.
const MAX_NAME_BYTES: usize = 63;

const AWS_SUFFIXES: &[&str] = &[".amazonaws.com", ".amazonaws.com.cn", ".api.aws", ".on.aws"];

/// What an endpoint without a region in its name signs for.
const GLOBAL_REGION: &str = "us-east-1";

/// What the guest's SDK put in `Authorization`; empty if the request is unsigned.
#[derive(Default)]
pub(super) struct GuestSignature<'a> {
    region: Option<&'a str>,
    service: Option<&'a str>,
    pub signed_headers: &'a str,
}

impl<'a> GuestSignature<'a> {
    pub fn parse(headers: &'a HeaderMap) -> Result<Self, SignError> {
        let value = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()).unwrap_or("");
        if value.starts_with("AWS4-ECDSA-") {
            return Err(SignError::Asymmetric);
        }
        let Some(fields) = value.strip_prefix(ALGORITHM) else { return Ok(Self::default()) };
        let field = |name| fields.split(',').find_map(|field| field.trim().strip_prefix(name));
        let mut scope = field("Credential=")
            .and_then(|credential| credential.strip_suffix("/aws4_request"))
            .into_iter()
            .flat_map(|credential| credential.rsplit('/'));
        let (service, region) = (scope.next(), scope.next());
        Ok(Self { region, service, signed_headers: field("SignedHeaders=").unwrap_or("") })
    }
}

pub(super) struct Scope<'a> {
    pub region: &'a str,
    pub service: &'a str,
}

impl<'a> Scope<'a> {
    /// Each half comes from the key's settings, else from the guest, else from the host name.
    pub fn choose(
        key: &SigningKey<'a>,
        guest: &GuestSignature<'a>,
        host: &'a str,
    ) -> Result<Self, SignError> {
        let (region, service) = from_host(host).unzip();
        Ok(Self {
            region: checked("region", key.region.or(guest.region).or(region))?,
            service: checked("service", key.service.or(guest.service).or(service))?,
        })
    }

    pub fn is_s3(&self) -> bool {
        matches!(self.service, "s3" | "s3-object-lambda" | "s3-outposts" | "s3express")
    }
}

fn checked<'a>(what: &'static str, name: Option<&'a str>) -> Result<&'a str, SignError> {
    let name = name.ok_or(SignError::UnknownScope(what))?;
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if plain && (1..=MAX_NAME_BYTES).contains(&name.len()) {
        Ok(name)
    } else {
        Err(SignError::BadScope(what))
    }
}

/// The region and service of an AWS endpoint, read from the right, since a bucket's name is free.
pub(super) fn from_host(host: &str) -> Option<(&str, &str)> {
    let name = host.split(':').next()?.trim_end_matches('.');
    let name = AWS_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix))?;
    let mut labels = name.rsplit('.').filter(|&label| label != "dualstack");
    let (last, before) = (labels.next()?, labels.next());
    let (region, service) = match (before, last.strip_prefix("s3-")) {
        (_, Some(region)) if is_region(region) => (region, "s3"),
        (Some(service), _) if is_region(last) => (last, service),
        (Some(region), _) if is_region(region) && last != "s3" => (region, last),
        _ => (GLOBAL_REGION, last),
    };
    Some((region, signing_name(service.trim_end_matches("-fips"))))
}

/// Such as `eu-west-1` or `us-gov-east-1`.
fn is_region(label: &str) -> bool {
    let Some((area, number)) = label.rsplit_once('-') else { return false };
    number.parse::<u8>().is_ok()
        && area.contains('-')
        && area.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')
}

/// The common services that sign under another name than their endpoint's.
fn signing_name(label: &str) -> &str {
    match label {
        "bedrock-runtime" | "bedrock-agent" | "bedrock-agent-runtime" => "bedrock",
        "email" => "ses",
        "lambda-url" => "lambda",
        "s3-accesspoint" | "s3-control" => "s3",
        _ => label,
    }
}
