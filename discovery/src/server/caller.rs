//! Authenticates a gRPC caller by its bearer token, and hides the streams that it may not see.

use std::sync::Arc;

use tonic::{Request, Status};
use tp_net::access::{TokenHash, User};
use tp_net::{Authenticator, hash_token};

use super::Registry;
use crate::StreamEntry;
use crate::error::unknown_stream;

/// A caller that has signed in, or any caller of a node with no users.
pub struct Caller {
    pub user: Arc<User>,
    token: Option<TokenHash>,
}

/// The hash of the token in an `authorization: Bearer …` header.
pub fn bearer(header: &[u8]) -> Option<TokenHash> {
    let (scheme, token) = str::from_utf8(header).ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| hash_token(token.trim()))
}

impl Caller {
    pub fn of<T>(auth: &Authenticator, request: &Request<T>) -> Result<Self, Status> {
        let token = request.metadata().get("authorization").and_then(|it| bearer(it.as_bytes()));
        let user =
            auth.sign_in(token.as_ref()).map_err(|it| Status::unauthenticated(it.to_string()))?;
        Ok(Self { user, token })
    }

    pub fn sees(&self, stream: &str) -> bool {
        self.user.grant(stream).is_some()
    }

    /// The streams that it may see.
    pub fn list(&self, registry: &Registry) -> Vec<StreamEntry> {
        registry.list().into_iter().filter(|entry| self.sees(&entry.name)).collect()
    }

    /// A stream that it may not see gets the same answer as one that is not there.
    pub fn find(&self, registry: &Registry, name: &str) -> Result<StreamEntry, Status> {
        registry.get(name).filter(|_| self.sees(name)).ok_or_else(|| {
            let known: Vec<_> = self.list(registry).into_iter().map(|entry| entry.name).collect();
            // The message travels in a header, and those are small.
            let name: String = name.chars().take(256).collect();
            Status::not_found(unknown_stream(&name, &known, &[]))
        })
    }

    /// Resolves once a reload has changed or removed its user, to the status that ends its call.
    pub async fn revoked(&self, auth: &Authenticator) -> Status {
        auth.changes(self.token.as_ref(), |now| now.ok().as_ref() != Some(&self.user)).await;
        Status::aborted("this user's permissions have changed; call again")
    }
}
