use std::time::Duration;

use serde_json::Value;

use super::*;

const KEY: SigningKey = SigningKey {
    access_key_id: "AKIDCANARY",
    secret_access_key: b"canary/secret+key",
    session_token: None,
    region: None,
    service: None,
};
const HOST: &str = "sqs.eu-west-1.amazonaws.com";

fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000)
}

fn request(target: &str, headers: &[(&str, &str)]) -> Parts {
    let builder = http::Request::get(target);
    let builder =
        headers.iter().fold(builder, |builder, &(name, value)| builder.header(name, value));
    builder.body(()).unwrap().into_parts().0
}

fn authorization(mut parts: Parts, host: &str, key: &SigningKey) -> Result<String, SignError> {
    let hash = declared_payload_hash(&parts.headers)?.unwrap_or("UNSIGNED-PAYLOAD".into());
    sign(&mut parts, host, &hash, key, now())?;
    Ok(parts.headers[AUTHORIZATION].to_str().unwrap().to_owned())
}

/// Signs each request of `vectors.json` after `prepare`, unless that says to leave it out.
fn count_agreeing_with_botocore(prepare: impl Fn(&mut Parts, &str) -> bool) -> usize {
    fn text(value: &Value) -> &str {
        value.as_str().unwrap()
    }
    let vectors: Vec<Value> = serde_json::from_str(include_str!("vectors.json")).unwrap();
    let mut count = 0;
    for vector in &vectors {
        let headers = vector["guest_headers"].as_array().unwrap();
        let headers: Vec<_> = headers.iter().map(|pair| (text(&pair[0]), text(&pair[1]))).collect();
        let mut parts = request(text(&vector["target"]), &headers);
        parts.method = text(&vector["method"]).parse().unwrap();
        if prepare(&mut parts, text(&vector["host"])) {
            let key = SigningKey { session_token: vector["token"].as_str(), ..KEY };
            let signed = authorization(parts, text(&vector["host"]), &key).unwrap();
            assert_eq!(signed, text(&vector["expected"]), "{}", vector["target"]);
            count += 1;
        }
    }
    count
}

#[test]
fn resigning_agrees_with_botocore() {
    assert_eq!(count_agreeing_with_botocore(|_, _| true), 7);
}

#[test]
fn signing_an_unsigned_request_agrees_with_botocore() {
    let count = count_agreeing_with_botocore(|parts, host| {
        parts.headers.remove(AUTHORIZATION);
        // botocore signs `range`; we do only when the guest did.
        host.ends_with(".amazonaws.com") && !parts.headers.contains_key("range")
    });
    assert_eq!(count, 5);
}

#[test]
fn settings_come_before_the_guest_and_the_guest_before_the_host() {
    let guest = "AWS4-HMAC-SHA256 Credential=d/20200101/us-west-2/sns/aws4_request,Signature=0";
    let scope = |headers, key| authorization(request("/", headers), HOST, key).unwrap();
    let signed = [("authorization", guest)];
    assert!(scope(&[], &KEY).contains("/20231114/eu-west-1/sqs/"));
    assert!(scope(&signed, &KEY).contains("/us-west-2/sns/"));
    assert!(scope(&signed, &SigningKey { region: Some("auto"), ..KEY }).contains("/auto/sns/"));
}

#[test]
fn host_names_give_the_scope() {
    for (host, region, service) in [
        ("iam.amazonaws.com", "us-east-1", "iam"),
        ("my-logs-1.s3.amazonaws.com", "us-east-1", "s3"),
        ("b.s3-us-west-2.amazonaws.com", "us-west-2", "s3"),
        ("a.b.s3.dualstack.eu-west-1.amazonaws.com:443", "eu-west-1", "s3"),
        ("search-x.eu-west-1.es.amazonaws.com", "eu-west-1", "es"),
        ("api.ecr.cn-north-1.amazonaws.com.cn", "cn-north-1", "ecr"),
        ("kms-fips.us-gov-west-1.amazonaws.com", "us-gov-west-1", "kms"),
        ("x.lambda-url.us-east-2.on.aws", "us-east-2", "lambda"),
    ] {
        assert_eq!(scope::from_host(host), Some((region, service)), "{host}");
    }
}

#[test]
fn loosely_encoded_targets_take_their_strict_form() {
    assert_eq!(canonical::path("/a:b/%7e%c3%a9", true), "/a%3Ab/~%C3%A9");
    assert_eq!(canonical::query("b=x/y+z&&a=%7e=").unwrap(), "a=~%3D&b=x%2Fy%20z");
}

#[test]
fn what_cannot_be_signed_is_refused_and_left_alone() {
    let odd_scope = "AWS4-HMAC-SHA256 Credential=d/20200101/a b/s3/aws4_request";
    for (target, guest, host, error) in [
        ("/?X-Amz-Signature=0", "", HOST, SignError::Presigned),
        ("/", "AWS4-ECDSA-P256-SHA256 Credential=d", HOST, SignError::Asymmetric),
        ("/", odd_scope, HOST, SignError::BadScope("region")),
        ("/", "", "minio.test", SignError::UnknownScope("region")),
    ] {
        let mut parts = request(target, &[("authorization", guest)]);
        let before = parts.headers.clone();
        assert_eq!(sign(&mut parts, host, "UNSIGNED-PAYLOAD", &KEY, now()), Err(error));
        assert_eq!(parts.headers, before);
    }
    let key = SigningKey { session_token: Some("a\r\nb"), ..KEY };
    let error = SignError::BadCredential("session token");
    assert_eq!(authorization(request("/", &[]), HOST, &key), Err(error));
}

#[test]
fn credentials_are_hidden_from_debug() {
    let mut parts = request("/", &[]);
    let key = SigningKey { session_token: Some("CANARY-TOKEN"), ..KEY };
    sign(&mut parts, HOST, "UNSIGNED-PAYLOAD", &key, now()).unwrap();
    assert_eq!(parts.headers[SECURITY_TOKEN], "CANARY-TOKEN");
    assert!(!format!("{parts:?}").contains("CANARY"));
}

#[test]
fn declared_hashes() {
    let declared = |values: &[&str]| {
        let headers: Vec<_> = values.iter().map(|&value| ("x-amz-content-sha256", value)).collect();
        declared_payload_hash(&request("/", &headers).headers)
    };
    assert_eq!(declared(&[]), Ok(None));
    for streams in ["UNSIGNED-PAYLOAD", "STREAMING-UNSIGNED-PAYLOAD-TRAILER", &"0a".repeat(32)] {
        assert_eq!(declared(&[streams]), Ok(Some(streams.into())));
    }
    assert_eq!(declared(&["STREAMING-AWS4-HMAC-SHA256-PAYLOAD"]), Err(SignError::ChunkSigned));
    assert_eq!(declared(&["0a"]), Err(SignError::BadPayloadHash));
    assert_eq!(declared(&["UNSIGNED-PAYLOAD"; 2]), Err(SignError::BadPayloadHash));
}
