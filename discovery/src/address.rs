//! Parses one node's discovery address, and makes gRPC calls to it with a timeout, TLS and a token.

use std::error::Error;
use std::fmt;
use std::future::{Ready, ready};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper_util::rt::TokioIo;
use tonic::codegen::Service;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint, Uri};
use tonic::{Code, Request, Status};
use tp_net::{AddressError, Credentials, HostPort, NetError, Protocol, Transport};
use tp_proto::token::Token;

use crate::grpc::discovery::ListStreamsRequest;
use crate::grpc::discovery::discovery_client::DiscoveryClient;
use crate::{NoAnswer, ResolveError};

/// A connection to a node, on which every call carries the user's token.
pub type NodeChannel = InterceptedService<Channel, BearerToken>;

/// A checked `HOST:PORT`.
#[derive(Clone, Debug)]
pub struct NodeAddress {
    text: String,
    endpoint: Endpoint,
    credentials: Credentials,
}

impl NodeAddress {
    pub(crate) fn parse(text: &str) -> Result<Self, ResolveError> {
        let bad = |error: AddressError| ResolveError::bad_address(text, &error.to_string());
        HostPort::parse(text, None).map_err(bad)?;
        let endpoint = Endpoint::from_shared(format!("http://{text}"))
            .map_err(|_| bad(AddressError::BadHost))?;
        Ok(Self { text: text.to_owned(), endpoint, credentials: Credentials::default() })
    }

    pub(crate) fn with_credentials(self, credentials: Credentials) -> Self {
        Self { credentials, ..self }
    }

    /// Checks that a tpo node answers here.
    pub fn greet(&self, at_most: Duration) -> BoxFuture<'_, Result<(), NoAnswer>> {
        Box::pin(self.call(at_most, |channel| async {
            DiscoveryClient::new(channel).list_streams(ListStreamsRequest {}).await.map(drop)
        }))
    }

    /// Connects and runs `call`, all within `at_most`.
    ///
    /// Connections are not kept: calls are rare, and mostly follow a failure, which is when a kept
    /// connection would be stale.
    pub async fn call<T, F: Future<Output = Result<T, Status>>>(
        &self,
        at_most: Duration,
        call: impl FnOnce(NodeChannel) -> F,
    ) -> Result<T, NoAnswer> {
        let attempt = async { call(self.connect().await?).await.map_err(|it| self.failed(&it)) };
        let outcome = tokio::time::timeout(at_most, attempt).await;
        outcome.unwrap_or_else(|_| Err(self.no_answer(format!("no answer within {at_most:?}"))))
    }

    fn connect(&self) -> BoxFuture<'_, Result<NodeChannel, NoAnswer>> {
        Box::pin(async move {
            let transport = match self.credentials.connect(&self.text, Protocol::Grpc).await {
                Ok(transport) => transport,
                Err(NetError::Security(reason)) => return Err(self.refusal(&reason)),
                Err(error) => return Err(self.no_answer(error.to_string())),
            };
            let channel = self.endpoint.connect_with_connector(Connector(Some(transport))).await;
            let channel = channel.map_err(|error| self.no_answer(root_cause(&error)))?;
            Ok(InterceptedService::new(channel, BearerToken(self.credentials.token.clone())))
        })
    }

    fn failed(&self, status: &Status) -> NoAnswer {
        if matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied) {
            return self.refusal(status.message());
        }
        let cause = status.source().map_or_else(|| status.message().to_owned(), root_cause);
        self.no_answer(format!("it does not answer as a tpo node: {cause}"))
    }

    fn no_answer(&self, reason: String) -> NoAnswer {
        NoAnswer { address: self.text.clone(), reason, is_refusal: false }
    }

    fn refusal(&self, reason: &str) -> NoAnswer {
        NoAnswer { is_refusal: true, ..self.no_answer(reason.to_owned()) }
    }
}

/// Puts the token, if there is one, on each call.
#[derive(Clone, Debug)]
pub struct BearerToken(Option<Token>);

impl Interceptor for BearerToken {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(token) = &self.0 {
            let mut value = AsciiMetadataValue::try_from(format!("Bearer {}", token.reveal()))
                .map_err(|_| Status::unauthenticated("the token cannot go in a header"))?;
            value.set_sensitive(true);
            request.metadata_mut().insert("authorization", value);
        }
        Ok(request)
    }
}

/// Hands tonic a connection that is already open, since tonic would hide why connecting failed.
struct Connector(Option<Transport>);

impl Service<Uri> for Connector {
    type Response = TokioIo<Transport>;
    type Error = NetError;
    type Future = Ready<Result<Self::Response, NetError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), NetError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        ready(self.0.take().map(TokioIo::new).ok_or(NetError::Closed))
    }
}

impl fmt::Display for NodeAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// tonic's own errors say only "transport error".
fn root_cause(mut error: &(dyn Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_both_kinds_of_ip_address_are_accepted() {
        for text in ["localhost:7300", "127.0.0.1:1", "[::1]:65535"] {
            assert_eq!(NodeAddress::parse(text).unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_bad_address_says_what_is_wrong_with_it() {
        for (text, reason) in [
            ("localhost", "no port"),
            (":7300", "no host"),
            ("::1:7300", "brackets"),
            ("localhost:0", "1 to 65535"),
            ("localhost:70000", "1 to 65535"),
            ("http://localhost:7300", "URL"),
            ("local host:7300", "not a name"),
        ] {
            let message = NodeAddress::parse(text).unwrap_err().to_string();
            assert!(message.contains(reason), "{text}: {message}");
        }
    }
}
