//! The gRPC face of a registry: discovery, health and reflection.

use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Routes;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::HealthService;
use tonic_reflection::pb::{v1, v1alpha};
use tp_proto::grpc::discovery::discovery_server::{Discovery, DiscoveryServer};
use tp_proto::grpc::discovery::{
    ListStreamsRequest, ListStreamsResponse, ResolveRequest, WatchRequest,
};

use crate::error::unknown_stream;
use crate::{Registry, StreamEntry};

const MAX_WATCHERS: usize = 10_000;

/// A request holds at most a stream's name.
const MAX_REQUEST_BYTES: usize = 4096;

/// The services of a node's discovery port. Reflection also describes the admin service, which
/// the caller adds.
pub fn routes(registry: Registry) -> Routes {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(tp_proto::grpc::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(v1::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(v1alpha::FILE_DESCRIPTOR_SET)
            .include_reflection_service(false)
    };
    let health = HealthServer::new(HealthService::from_health_reporter(registry.health()));
    let service = Service { registry, watchers: Arc::new(Semaphore::new(MAX_WATCHERS)) };
    Routes::new(DiscoveryServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(health.max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(reflection().build_v1().expect("the descriptors are compiled in"))
        .add_service(reflection().build_v1alpha().expect("the descriptors are compiled in"))
}

/// The answer to a request for a stream that the registry does not have.
pub fn not_found(registry: &Registry, name: &str) -> Status {
    let known: Vec<_> = registry.list().into_iter().map(|entry| entry.name).collect();
    // The message travels in a header, and those are small.
    let name: String = name.chars().take(256).collect();
    Status::not_found(unknown_stream(&name, &known, &[]))
}

struct Service {
    registry: Registry,
    watchers: Arc<Semaphore>,
}

impl Service {
    fn entry(&self, name: &str) -> Result<StreamEntry, Status> {
        self.registry.get(name).ok_or_else(|| not_found(&self.registry, name))
    }
}

#[tonic::async_trait]
impl Discovery for Service {
    async fn list_streams(
        &self,
        _: Request<ListStreamsRequest>,
    ) -> Result<Response<ListStreamsResponse>, Status> {
        Ok(Response::new(ListStreamsResponse { streams: self.registry.list() }))
    }

    async fn resolve(
        &self,
        request: Request<ResolveRequest>,
    ) -> Result<Response<StreamEntry>, Status> {
        self.entry(&request.get_ref().name).map(Response::new)
    }

    type WatchStream = ReceiverStream<Result<StreamEntry, Status>>;

    async fn watch(
        &self,
        request: Request<WatchRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let name = Some(request.into_inner().name).filter(|name| !name.is_empty());
        if let Some(name) = &name {
            self.entry(name)?;
        }
        let permit = self.watchers.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted("this node has too many watchers; use Resolve instead")
        })?;
        let mut watcher = self.registry.watch(name).await;
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            let _permit = permit;
            let forward = async {
                while let Some(entry) = watcher.next().await
                    && sender.send(Ok(entry)).await.is_ok()
                {}
            };
            tokio::select! {
                () = forward => {}
                () = sender.closed() => {}
            }
        });
        Ok(Response::new(ReceiverStream::new(receiver)))
    }
}
