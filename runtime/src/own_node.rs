//! Makes the credentials with which a child reaches a stream of its own node, as an ordinary client.

use anyhow::Result;
use tp_net::access::Security;
use tp_net::{Credentials, PinnedCertificates};
use tp_proto::token::Token;

/// It trusts just the certificates that the node has had, if it has TLS.
pub struct OwnNode(Option<PinnedCertificates>);

impl OwnNode {
    pub fn new(security: &Security) -> Result<Self> {
        let node = Self(security.tls.as_ref().map(|_| PinnedCertificates::default()));
        node.update_security(security).map(|()| node)
    }

    /// Has all its credentials, old and new, trust the node's present certificate.
    pub fn update_security(&self, security: &Security) -> Result<()> {
        let both = self.0.as_ref().zip(security.tls.as_ref());
        Ok(both.map_or(Ok(()), |(certificates, identity)| certificates.add(identity))?)
    }

    pub fn credentials(&self, token: Option<Token>) -> Result<Credentials> {
        let mut credentials = Credentials::default();
        // The token goes only to this node, which has TLS unless its file says `insecure`.
        (credentials.token, credentials.insecure) = (token, true);
        if let Some(certificates) = &self.0 {
            credentials.trust_pinned(certificates)?;
        }
        Ok(credentials)
    }
}
