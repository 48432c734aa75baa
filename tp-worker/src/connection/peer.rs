//! Holds the identity and grant of one authenticated client. It also signals when the connection
//! must close, because a newer one has replaced it or a reload has changed its permissions.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::Notify;
use tp_net::Authenticator;
use tp_net::access::{Grant, TokenHash, User};
use tp_proto::wire::{Code, Refusal};

use crate::connection::authorization;

pub(crate) struct Peer {
    /// What it calls itself.
    pub name: String,
    pub address: SocketAddr,
    pub grant: Grant,
    auth: Authenticator,
    token: Option<TokenHash>,
    stream: String,
    pub fence: Notify,
}

impl Peer {
    /// Signs a client in to `stream`.
    pub fn new(
        (name, address): (String, SocketAddr),
        auth: Authenticator,
        token: Option<TokenHash>,
        stream: String,
    ) -> Result<Self, Refusal> {
        let grant = authorization::sign_in(&auth, token.as_ref(), &stream)?;
        Ok(Self { name, address, grant, auth, token, stream, fence: Notify::new() })
    }

    pub fn log_connection(&self, role: &str) {
        let Self { name, address, grant, .. } = self;
        tracing::info!(client = name, user = grant.user, %address, "a {role} has connected");
    }

    /// Resolves once another connection has taken over. It must be polled before anything that
    /// reads the connection.
    pub async fn fenced(&self) -> Refusal {
        self.fence.notified().await;
        Code::TRY_AGAIN.because("another connection has taken this one's place")
    }

    /// Resolves once a reload has changed its grant. It must also be polled before any read.
    pub fn revoked(&self) -> impl Future<Output = Refusal> + use<> {
        let (auth, token) = (self.auth.clone(), self.token);
        let (stream, grant) = (self.stream.clone(), self.grant.clone());
        async move {
            let has_changed = |user: Result<Arc<User>, _>| {
                user.ok().and_then(|user| user.grant(&stream)).as_ref() != Some(&grant)
            };
            auth.changes(token.as_ref(), has_changed).await;
            Code::TRY_AGAIN.because("this user's permissions have changed")
        }
    }

    pub fn check_same_user(&self, other: Option<&Self>, what: &str) -> Result<(), Refusal> {
        // A peer with no user connected before the node had users, and is about to be closed.
        match other.and_then(|other| other.grant.user.as_ref()) {
            Some(user) if Some(user) != self.grant.user.as_ref() => {
                Err(Code::DENIED.because(format!("that {what} is another user's")))
            }
            _ => Ok(()),
        }
    }
}
