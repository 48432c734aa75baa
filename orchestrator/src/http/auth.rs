//! HTTP middleware that checks a request's host and origin, and signs its user in by a bearer token
//! or a Basic password.

use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use tp_net::access::TokenHash;
use tp_net::{Authenticator, hash_token};

use super::{PLAIN_TEXT, respond};
use crate::cross_origin::{HostNames, check_origin};

/// Makes a browser ask for a user and a password.
const CHALLENGE: &str = "Basic realm=\"tpo\", charset=\"UTF-8\"";

const SIGN_IN_HELP: &str =
    "Send a user's token as `Authorization: Bearer TOKEN`, or as the password.\n";

/// Passes an accepted request on, with its user as an extension.
pub(super) async fn sign_in(
    State((auth, names)): State<(Authenticator, HostNames)>,
    mut request: Request,
    next: Next,
) -> Response {
    if let Err(reason) = names.check_host(&auth, &request).and(check_origin(&request)) {
        return respond(StatusCode::FORBIDDEN, PLAIN_TEXT, format!("{reason}\n"));
    }
    let token = request.headers().get(header::AUTHORIZATION).and_then(|it| token(it.as_bytes()));
    let Ok(user) = auth.sign_in(token.as_ref()) else {
        let mut refusal = respond(StatusCode::UNAUTHORIZED, PLAIN_TEXT, SIGN_IN_HELP);
        refusal.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static(CHALLENGE));
        return refusal;
    };
    request.extensions_mut().insert(user);
    next.run(request).await
}

/// The token says who the user is, so the name that comes with a password is not looked at.
fn token(header: &[u8]) -> Option<TokenHash> {
    tp_discovery::server::bearer(header).or_else(|| {
        let (scheme, coded) = str::from_utf8(header).ok()?.split_once(' ')?;
        let pair = String::from_utf8(BASE64_STANDARD.decode(coded.trim()).ok()?).ok()?;
        let (_, password) =
            pair.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        Some(hash_token(password.trim()))
    })
}
