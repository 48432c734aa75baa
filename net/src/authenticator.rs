//! Authenticates clients on the server's side: it does the TLS handshake, and finds the user for a
//! token. A reload can replace the certificate and the users while listeners stay open.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;
use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::NetError;
use crate::access::{Security, TokenHash, User};
use crate::tls::{Protocol, Server, TlsError};
use crate::transport::{Transport, configure_socket};

/// The first byte of a TLS handshake.
const TLS_HANDSHAKE: u8 = 0x16;

/// What a node keeps of a token.
pub fn hash_token(token: &str) -> TokenHash {
    let mut hash = TokenHash::default();
    hash.0.copy_from_slice(digest(&SHA256, token.as_bytes()).as_ref());
    hash
}

/// Why a client is not let in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignInError {
    #[error("this node needs a token; give one with --token-file or TPO_TOKEN")]
    NoToken,
    #[error("the token is not that of any user of this node")]
    WrongToken,
}

struct Policy {
    tls: Option<Server>,
    users: Option<Vec<Arc<User>>>,
    anyone: Arc<User>,
}

/// One process's current certificate and users. Clones share them.
#[derive(Clone)]
pub struct Authenticator(watch::Sender<Arc<Policy>>);

/// A new connection, once its first byte has shown whether it speaks TLS.
pub enum AcceptedStream {
    /// It uses TLS exactly if this node does, and any handshake is done.
    Expected(Transport),
    /// It is in plain text, but this node needs TLS. It must be told that, and nothing else.
    Plain(Transport),
}

impl Authenticator {
    pub fn new(security: &Security) -> Result<Self, TlsError> {
        Ok(Self(watch::Sender::new(Policy::new(security)?)))
    }

    /// Applies to new handshakes and sign-ins. Open connections learn of it from [`Self::changes`].
    pub fn replace(&self, security: &Security) -> Result<(), TlsError> {
        Policy::new(security).map(|policy| drop(self.0.send_replace(policy)))
    }

    pub fn has_tls(&self) -> bool {
        self.0.borrow().tls.is_some()
    }

    pub fn has_users(&self) -> bool {
        self.0.borrow().users.is_some()
    }

    /// Whether the node's certificate is for this host name.
    pub fn certifies(&self, host: &str) -> bool {
        self.0.borrow().tls.as_ref().is_some_and(|tls| tls.certifies(host))
    }

    /// Finds the user whose token has this hash. With no users, that is one who may do anything.
    pub fn sign_in(&self, token: Option<&TokenHash>) -> Result<Arc<User>, SignInError> {
        let policy = self.0.borrow();
        let Some(users) = &policy.users else { return Ok(policy.anyone.clone()) };
        let token = token.ok_or(SignInError::NoToken)?;
        // Every user is compared, so the time says nothing of which one matched, or how nearly.
        let matches = |user: &Arc<User>| bool::from(user.token.0.ct_eq(&token.0));
        let found = users.iter().fold(None, |found, it| if matches(it) { Some(it) } else { found });
        found.cloned().ok_or(SignInError::WrongToken)
    }

    /// Resolves once `has_changed` holds for the outcome of signing in with this token again.
    pub async fn changes(
        &self,
        token: Option<&TokenHash>,
        has_changed: impl Fn(Result<Arc<User>, SignInError>) -> bool,
    ) {
        self.until(|| has_changed(self.sign_in(token))).await;
    }

    /// Finds the user that a listener with no way to sign in acts as. With no users, a listener
    /// that names none acts as one who may do anything.
    pub fn user_named(&self, name: Option<&str>) -> Option<Arc<User>> {
        let policy = self.0.borrow();
        let Some(users) = &policy.users else {
            return name.is_none().then(|| policy.anyone.clone());
        };
        users.iter().find(|it| Some(it.name.as_str()) == name).cloned()
    }

    /// Resolves once a condition holds, which is checked now and after each replacement.
    pub async fn until(&self, condition: impl Fn() -> bool) {
        let mut policies = self.0.subscribe();
        while !condition() {
            let _ = policies.changed().await;
        }
    }

    /// Does the TLS handshake, if the node has TLS. The caller bounds the time that this may take.
    pub fn accept(
        &self,
        socket: TcpStream,
        protocol: Protocol,
    ) -> BoxFuture<'_, Result<AcceptedStream, NetError>> {
        Box::pin(async move {
            configure_socket(&socket)?;
            let mut first = [0];
            if socket.peek(&mut first).await? == 0 {
                return Err(NetError::Closed);
            }
            let policy = self.0.borrow().clone();
            match (&policy.tls, first == [TLS_HANDSHAKE]) {
                (Some(tls), true) => {
                    Ok(AcceptedStream::Expected(tls.accept(socket, protocol).await?))
                }
                (Some(_), false) => Ok(AcceptedStream::Plain(Transport::new(socket))),
                (None, false) => Ok(AcceptedStream::Expected(Transport::new(socket))),
                (None, true) => {
                    // An answer that is not TLS lets the client name the cause, unlike a reset.
                    Transport::new(socket).reject(b"This tpo node has no TLS.\n").await;
                    Err(NetError::Foreign)
                }
            }
        })
    }
}

impl Policy {
    fn new(security: &Security) -> Result<Arc<Self>, TlsError> {
        let tls = security.tls.as_ref().map(Server::new).transpose()?;
        let users = security.users.clone().map(|users| users.into_iter().map(Arc::new).collect());
        Ok(Arc::new(Self { tls, users, anyone: Arc::new(User::anyone()) }))
    }
}
