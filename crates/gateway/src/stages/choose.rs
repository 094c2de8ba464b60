//! Decides which real values a request gets and where. The request itself is not changed yet.

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};
use ring::digest;
use stockade_policy::{AttachPermit, Injection, SecretBinding};
use stockade_store::SecretValue;

use super::attach::{Edit, Signature, unusable};
use super::exchange::unheld;
use super::{Exchange, Stage};
use crate::login::Renewer;
use crate::rejection::Rejection;
use crate::secrets::decoy::{BASIC_PREFIX, Credential, Decoy, Template};
use crate::secrets::places;
use crate::web::body::Body;
use crate::{limits, sigv4};

pub struct ChooseCredentials;

impl Stage<Request<Body>> for ChooseCredentials {
    fn is_on(exchange: &Exchange) -> bool {
        exchange.is_bound
    }

    async fn apply(exchange: &mut Exchange, request: &mut Request<Body>) -> Result<(), Rejection> {
        let policy = exchange.policy.clone();
        let permits = policy.credentials_for(&exchange.permit, exchange.connection.is_tls);
        for binding in permits.iter().map(AttachPermit::binding) {
            Renewer::ensure_fresh(exchange.core(), &binding.name).await?;
            replace_decoys(exchange, binding, request.headers())?;
            match &binding.inject {
                Injection::Replace => {}
                Injection::Query { param } => {
                    set_parameter(exchange, binding, param, request.uri())?
                }
                Injection::SigV4 { .. } => prepare_signature(exchange, binding, request).await?,
                _ => inject_header(exchange, binding, request.headers())?,
            }
            add_companions(exchange, binding)?;
            name_account(exchange, binding)?;
        }
        Ok(())
    }
}

/// A login's token is good for one account, which the guest does not know.
fn name_account(exchange: &mut Exchange, binding: &SecretBinding) -> Result<(), Rejection> {
    let login = exchange.core().secrets.login(&binding.name);
    let login = login.filter(|_| exchange.secrets.contains(&binding.name));
    if let Some((header, account)) = login.and_then(|at| at.service.account_header.zip(at.account))
    {
        let value = account.parse().map_err(|error| unusable(&binding.name, error))?;
        exchange.edits.push(Edit::Header(HeaderName::from_static(header), value));
    }
    Ok(())
}

fn add_companions(exchange: &mut Exchange, binding: &SecretBinding) -> Result<(), Rejection> {
    for (name, value) in &binding.companions.headers {
        let name = name.parse().map_err(|error| unusable(&binding.name, error))?;
        let value = value.parse().map_err(|error| unusable(&binding.name, error))?;
        exchange.edits.push(Edit::Header(name, value));
    }
    for (name, value) in &binding.companions.params {
        exchange.edits.push(Edit::Parameter(name.clone(), SecretValue::new(value.as_bytes())));
    }
    Ok(())
}

/// A token's decoy is replaced in any mode, and the secret's own in the default mode.
fn replace_decoys(
    exchange: &mut Exchange,
    binding: &SecretBinding,
    fields: &HeaderMap,
) -> Result<(), Rejection> {
    let is_own = |name: &HeaderName| matches!(&binding.inject, Injection::Header { header } if name == &**header);
    for name in fields.keys().filter(|name| places::is_auth_header(name) || is_own(name)) {
        let Credential::Decoy(decoy, template) = credential_in(fields, name) else { continue };
        let applies = match decoy {
            Decoy::Secret => binding.inject == Injection::Replace,
            Decoy::Token(id) => exchange.core().secrets.owner_of(id)? == binding.name,
        };
        if applies {
            set_header(exchange, binding, decoy, name.clone(), &template)?;
        }
    }
    Ok(())
}

fn inject_header(
    exchange: &mut Exchange,
    binding: &SecretBinding,
    fields: &HeaderMap,
) -> Result<(), Rejection> {
    let name = match &binding.inject {
        Injection::Header { header } => {
            header.parse().map_err(|error| unusable(&binding.name, error))?
        }
        _ => AUTHORIZATION,
    };
    let template = match (&binding.inject, credential_in(fields, &name)) {
        // The place is taken: by a token, or by another credential that policy lets through.
        (_, Credential::Other | Credential::Decoy(Decoy::Token(_), _)) => return Ok(()),
        (Injection::Basic { username: Some(user) }, _) => Template::basic_password(user),
        (Injection::Basic { .. }, Credential::UserOnly(user)) => Template::basic_password(&user),
        (_, Credential::UserOnly(_)) => return Ok(()),
        (Injection::Basic { .. }, Credential::Decoy(_, template)) if template.is_basic => template,
        (Injection::Basic { .. }, _) => Template::basic_password(""),
        (Injection::Header { .. }, Credential::Decoy(_, template)) => template,
        (Injection::Header { .. }, _) => Template::plain("", ""),
        _ => Template::plain("Bearer ", ""),
    };
    let template = binding.prefix.as_ref().map_or(template, |prefix| Template::plain(prefix, ""));
    set_header(exchange, binding, Decoy::Secret, name, &template)
}

fn set_header(
    exchange: &mut Exchange,
    binding: &SecretBinding,
    decoy: Decoy,
    name: HeaderName,
    template: &Template,
) -> Result<(), Rejection> {
    let filled = template.fill(exchange.draw(&binding.name, decoy)?.expose());
    if template.is_basic {
        exchange.core().secrets.remember_derived(&filled[BASIC_PREFIX.len()..]);
    }
    let mut value = HeaderValue::from_maybe_shared(Bytes::from_owner(filled)).map_err(|_| {
        unusable(
            &binding.name,
            "it has a line break or a control character, which no header can hold",
        )
    })?;
    // Keeps it out of HTTP/2's compression table, where its length could be probed.
    value.set_sensitive(true);
    exchange.edits.push(Edit::Header(name, value));
    Ok(())
}

fn set_parameter(
    exchange: &mut Exchange,
    binding: &SecretBinding,
    name: &str,
    uri: &Uri,
) -> Result<(), Rejection> {
    let mut given =
        places::parameters(uri.query().unwrap_or_default()).filter(|(key, _)| key == name);
    let decoy = match given.find(|(_, value)| !value.is_empty()) {
        Some((_, value)) => Decoy::parse(&value),
        None => Some(Decoy::Secret),
    };
    if let Some(decoy) = decoy {
        let value = exchange.draw(&binding.name, decoy)?;
        exchange.edits.push(Edit::Parameter(name.to_owned(), value));
    }
    Ok(())
}

async fn prepare_signature(
    exchange: &mut Exchange,
    binding: &SecretBinding,
    request: &mut Request<Body>,
) -> Result<(), Rejection> {
    let Injection::SigV4 { access_key_env, session_token_env, region, service } = &binding.inject
    else {
        return Ok(());
    };
    if matches!(
        credential_in(request.headers(), &AUTHORIZATION),
        Credential::Other | Credential::UserOnly(_)
    ) {
        return Ok(());
    }
    let payload_hash = match sigv4::declared_payload_hash(request.headers())
        .map_err(|e| unusable(&binding.name, e))?
    {
        Some(declared) => declared,
        None => {
            let body = request
                .body_mut()
                .read_whole(limits::SIGNED_BODY_BYTES, &exchange.core().buffers)
                .await;
            let body =
                body.map_err(|error| unheld(error, "to be signed without x-amz-content-sha256"))?;
            let hash = hex::encode(digest::digest(&digest::SHA256, &body));
            *request.body_mut() = Body::whole(body);
            hash
        }
    };
    let signature = Signature {
        name: binding.name.clone(),
        secret_access_key: exchange.draw(&binding.name, Decoy::Secret)?,
        access_key_id: exchange.draw(access_key_env, Decoy::Secret)?,
        session_token: session_token_env
            .as_ref()
            .map(|name| exchange.draw(name, Decoy::Secret))
            .transpose()?,
        region: region.clone(),
        service: service.clone(),
        payload_hash,
    };
    exchange.edits.push(Edit::Sign(signature));
    Ok(())
}

/// Of several headers with one name, another credential decides, so that it is never overwritten or joined.
fn credential_in(fields: &HeaderMap, name: &HeaderName) -> Credential {
    let credentials = fields.get_all(name).iter().map(|value| Credential::read(value.as_bytes()));
    let rank = |credential: &Credential| match credential {
        Credential::Nothing => 0,
        Credential::Other => 2,
        _ => 1,
    };
    credentials.max_by_key(rank).unwrap_or(Credential::Nothing)
}
