//! Implements the gRPC services on a node's discovery port: discovery, health and reflection.

use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tonic_reflection::pb::{v1, v1alpha};
use tp_net::Authenticator;

use super::health::NODE;
use super::registry::Watcher;
use super::{Caller, Registry};
use crate::error::NO_BUS_ADVICE;
use crate::grpc::discovery::discovery_server::{Discovery, DiscoveryServer};
use crate::grpc::discovery::{
    ListStreamsRequest, ListStreamsResponse, ResolveBusRequest, ResolveRequest, WatchRequest,
};
use crate::{BusEntry, StreamEntry};

const MAX_WATCHERS: usize = 10_000;

/// Those who watch the node's own health need not sign in, so they have a limit of their own.
const MAX_ANONYMOUS_WATCHERS: usize = 256;

/// A request holds at most a stream's name.
const MAX_REQUEST_BYTES: usize = 4096;

/// The services of a node's discovery port. Reflection also describes the admin service, which
/// the caller adds.
pub fn routes(registry: Registry, auth: Authenticator) -> Routes {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(crate::grpc::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(v1::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(v1alpha::FILE_DESCRIPTOR_SET)
            .include_reflection_service(false)
    };
    let v1 = reflection().build_v1().expect("the descriptors are compiled in");
    let v1alpha = reflection().build_v1alpha().expect("the descriptors are compiled in");
    let watchers = Arc::new(Semaphore::new(MAX_WATCHERS));
    let anonymous = Arc::new(Semaphore::new(MAX_ANONYMOUS_WATCHERS));
    let service = Service { registry, auth: auth.clone(), watchers, anonymous };
    let sign_in = move |request: Request<()>| Caller::of(&auth, &request).map(|_| request);
    Routes::new(DiscoveryServer::new(service.clone()).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(HealthServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(InterceptedService::new(v1, sign_in.clone()))
        .add_service(InterceptedService::new(v1alpha, sign_in))
}

#[derive(Clone)]
struct Service {
    registry: Registry,
    auth: Authenticator,
    watchers: Arc<Semaphore>,
    anonymous: Arc<Semaphore>,
}

type RpcResult<T> = Result<Response<T>, Status>;
type ResponseStream<T> = ReceiverStream<Result<T, Status>>;

impl Service {
    /// Streams `items` until the caller disconnects, or a reload changes what it may see.
    fn stream_to<T: Send + 'static>(
        &self,
        caller: Option<Caller>,
        items: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> RpcResult<ResponseStream<T>> {
        let limit = if caller.is_some() { &self.watchers } else { &self.anonymous };
        let permit = limit.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted("this node has too many watchers; use Resolve instead")
        })?;
        let (auth, (sender, receiver)) = (self.auth.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            let (_permit, mut items) = (permit, std::pin::pin!(items));
            let revoked = async {
                match &caller {
                    Some(caller) => caller.revoked(&auth).await,
                    None => std::future::pending().await,
                }
            };
            let forward = async {
                while let Some(item) = items.next().await
                    && sender.send(item).await.is_ok()
                {}
            };
            tokio::select! {
                biased;
                status = revoked => drop(sender.send(Err(status)).await),
                () = forward => {}
                () = sender.closed() => {}
            }
        });
        Ok(Response::new(ReceiverStream::new(receiver)))
    }

    /// The node's health is public. A stream's needs a token, since it would reveal the name.
    fn admit(&self, request: &Request<HealthCheckRequest>) -> Result<Option<Caller>, Status> {
        (request.get_ref().service != NODE).then(|| Caller::of(&self.auth, request)).transpose()
    }
}

#[tonic::async_trait]
impl Discovery for Service {
    async fn list_streams(
        &self,
        request: Request<ListStreamsRequest>,
    ) -> RpcResult<ListStreamsResponse> {
        let streams = Caller::of(&self.auth, &request)?.list(&self.registry);
        Ok(Response::new(ListStreamsResponse { streams }))
    }

    async fn resolve(&self, request: Request<ResolveRequest>) -> RpcResult<StreamEntry> {
        let caller = Caller::of(&self.auth, &request)?;
        caller.find(&self.registry, &request.get_ref().name).map(Response::new)
    }

    async fn resolve_bus(&self, request: Request<ResolveBusRequest>) -> RpcResult<BusEntry> {
        let caller = Caller::of(&self.auth, &request)?;
        let entry = self.registry.bus().filter(|_| caller.user.sees_bus());
        let no_bus = || Status::not_found(format!("no bus; {NO_BUS_ADVICE}"));
        entry.map(Response::new).ok_or_else(no_bus)
    }

    type WatchStream = ResponseStream<StreamEntry>;

    async fn watch(&self, request: Request<WatchRequest>) -> RpcResult<Self::WatchStream> {
        let caller = Caller::of(&self.auth, &request)?;
        let name = Some(request.into_inner().name).filter(|name| !name.is_empty());
        if let Some(name) = &name {
            caller.find(&self.registry, name)?;
        }
        let next = async |mut watcher: Watcher| Some((watcher.next().await?, watcher));
        let user = caller.user.clone();
        let entries = futures_util::stream::unfold(self.registry.watch(name).await, next);
        let visible = entries.filter(move |it| user.grant(&it.name).is_some());
        self.stream_to(Some(caller), visible.map(Ok))
    }
}

#[tonic::async_trait]
impl Health for Service {
    async fn check(&self, request: Request<HealthCheckRequest>) -> RpcResult<HealthCheckResponse> {
        let name = &request.get_ref().service;
        if let Some(caller) = self.admit(&request)? {
            caller.find(&self.registry, name)?;
        }
        match self.registry.health().get(name) {
            ServingStatus::ServiceUnknown => Err(Status::not_found("the stream has been removed")),
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    type WatchStream = ResponseStream<HealthCheckResponse>;

    /// A name that is unknown is no error here, since a reload may add it. A stream that the caller
    /// may not see stays unknown to it.
    async fn watch(&self, request: Request<HealthCheckRequest>) -> RpcResult<Self::WatchStream> {
        let (caller, name) = (self.admit(&request)?, request.into_inner().service);
        let answer = |status: ServingStatus| Ok(HealthCheckResponse { status: status.into() });
        if caller.as_ref().is_some_and(|it| !it.sees(&name)) {
            let unknown = tokio_stream::once(answer(ServingStatus::ServiceUnknown));
            return self.stream_to(caller, unknown.chain(tokio_stream::pending()));
        }
        self.stream_to(caller, self.registry.health().watch(name).map(answer))
    }
}
