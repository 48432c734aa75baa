//! Greets a new connection and signs it in. Its password is a token, and its user's name is ignored.

use std::net::SocketAddr;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tp_client::Client;
use tp_net::access::{Grant, TokenHash};
use tp_net::{AcceptedStream, Protocol, Transport, hash_token};
use tp_proto::token::Token;
use tp_runtime::server::ConnectionSlot;

use super::context::Context;
use crate::codec::handshake::{Greeting, MAX_GREETING_BYTES};

/// Who is at the other end.
pub(super) struct Peer {
    /// What it is called in `tpo status` and the node's log.
    pub label: String,
    pub client: Client,
    token: Option<TokenHash>,
}

impl Peer {
    /// Its grant as of now.
    pub fn grant(&self, context: &Context) -> Result<Grant> {
        grant(context, self.token.as_ref())
    }

    /// Resolves once a reload has left it with none.
    pub async fn is_revoked(&self, context: &Context) {
        let is_gone = |user: Result<std::sync::Arc<tp_net::access::User>, _>| {
            user.ok().and_then(|it| it.grant(&context.stream)).is_none()
        };
        context.authenticator.changes(self.token.as_ref(), is_gone).await
    }
}

fn grant(context: &Context, token: Option<&TokenHash>) -> Result<Grant> {
    let user = context.authenticator.sign_in(token);
    let user =
        user.map_err(|_| anyhow!("its password is not the token of any user of this node"))?;
    user.grant(&context.stream)
        .with_context(|| format!("user {:?} has no grant in this stream", user.name))
}

/// Also gives whatever followed the greeting. q's only refusal is to close the connection.
pub(super) async fn greet(
    context: &Context,
    socket: TcpStream,
    address: SocketAddr,
    slot: &mut ConnectionSlot,
) -> Result<(Peer, Transport, Vec<u8>)> {
    let mut transport = match context.authenticator.accept(socket, Protocol::Stream).await? {
        AcceptedStream::Expected(transport) => transport,
        AcceptedStream::Plain(_) => bail!("this node needs TLS; in q, open `:tcps://HOST:PORT"),
    };
    let mut bytes = Vec::with_capacity(MAX_GREETING_BYTES);
    let greeting = loop {
        if let Some(greeting) = Greeting::read(&bytes) {
            break greeting;
        }
        let has_more =
            bytes.len() < MAX_GREETING_BYTES && transport.read_buf(&mut bytes).await? > 0;
        ensure!(has_more, "it does not greet as q does");
    };
    let token = Token::parse(greeting.password).ok();
    let hash = token.as_ref().map(|it| hash_token(it.reveal()));
    let given = greeting.user.map(|it| format!("{:.16}", String::from_utf8_lossy(it)));
    let user = grant(context, hash.as_ref())?.user.or(given).unwrap_or_default();
    let label = format!("q:{}@{address}", user.replace(|it: char| !it.is_ascii_graphic(), "?"));
    let client = context.client(token, &label)?;
    slot.admit()?;
    transport.write_all(&[greeting.answer]).await?;
    transport.flush().await?;
    let unread = bytes[greeting.length..].to_vec();
    Ok((Peer { label, client, token: hash }, transport, unread))
}
