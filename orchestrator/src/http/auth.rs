//! HTTP middleware that checks a request's host and origin, and signs its user in by a bearer token
//! or a Basic password.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use tp_net::{Authenticator, hash_token};
use tp_proto::token::Token;

use super::{PLAIN_TEXT, respond, streams};
use crate::cross_origin::{HostNames, check_origin};

/// Makes a browser ask for a user and a password.
const CHALLENGE: &str = "Basic realm=\"tpo\", charset=\"UTF-8\"";

/// The status page sends this, so that a token that has changed brings no prompt every second.
const FROM_SCRIPT: &str = "x-requested-with";

const SIGN_IN_HELP: &str =
    "Send a user's token as `Authorization: Bearer TOKEN`, or as the password.\n";

#[derive(Clone)]
pub(super) struct AccessPolicy {
    pub auth: Authenticator,
    pub names: HostNames,
    /// The other sites whose pages may read streams.
    pub origins: Arc<[String]>,
}

/// Passes an accepted request on, with its user and any token as extensions.
pub(super) async fn sign_in(
    State(policy): State<AccessPolicy>,
    request: Request,
    next: Next,
) -> Response {
    let is_allowed = |origin: &&HeaderValue| {
        request.uri().path().starts_with(streams::PREFIX)
            && policy.origins.iter().any(|it| it.as_bytes().eq_ignore_ascii_case(origin.as_bytes()))
    };
    let allowed = request.headers().get(header::ORIGIN).filter(is_allowed).cloned();
    let from_here = if allowed.is_some() { Ok(()) } else { check_origin(&request) };
    if let Err(reason) = policy.names.check_host(&policy.auth, &request).and(from_here) {
        return respond(StatusCode::FORBIDDEN, PLAIN_TEXT, format!("{reason}\n"));
    }
    let Some(origin) = allowed else { return authenticate(&policy.auth, request, next).await };
    let mut response = match *request.method() {
        Method::OPTIONS => respond(StatusCode::NO_CONTENT, PLAIN_TEXT, ()),
        _ => authenticate(&policy.auth, request, next).await,
    };
    response.headers_mut().extend([
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin),
        (header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true")),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, HeaderValue::from_static("authorization")),
    ]);
    response
}

async fn authenticate(auth: &Authenticator, mut request: Request, next: Next) -> Response {
    let token = request.headers().get(header::AUTHORIZATION).and_then(|it| token(it.as_bytes()));
    let Ok(user) = auth.sign_in(token.as_ref().map(|it| hash_token(it.reveal())).as_ref()) else {
        let mut refusal = respond(StatusCode::UNAUTHORIZED, PLAIN_TEXT, SIGN_IN_HELP);
        if !request.headers().contains_key(FROM_SCRIPT) {
            let challenge = HeaderValue::from_static(CHALLENGE);
            refusal.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        return refusal;
    };
    request.extensions_mut().insert(user);
    request.extensions_mut().insert(token);
    next.run(request).await
}

/// The token says who the user is, so the name that comes with a password is not looked at.
fn token(header: &[u8]) -> Option<Token> {
    let (scheme, rest) = str::from_utf8(header).ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Token::parse(rest.trim().as_bytes()).ok();
    }
    let pair = String::from_utf8(BASE64_STANDARD.decode(rest.trim()).ok()?).ok()?;
    let (_, password) = pair.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Token::parse(password.trim().as_bytes()).ok()
}
