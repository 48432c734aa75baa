//! The admin service, which shares the discovery port.

use tonic::{Request, Response, Status};
use tp_discovery::Registry;
use tp_proto::grpc::admin::admin_server::{Admin, AdminServer};
use tp_proto::grpc::admin::{StatusRequest, StatusResponse};

use crate::NodeStatus;
use crate::stream::StreamHandle;

/// A request holds at most a stream's name.
const MAX_REQUEST_BYTES: usize = 4096;

pub struct Service {
    registry: Registry,
    streams: Vec<StreamHandle>,
}

pub fn server(registry: Registry, streams: Vec<StreamHandle>) -> AdminServer<Service> {
    AdminServer::new(Service { registry, streams }).max_decoding_message_size(MAX_REQUEST_BYTES)
}

#[tonic::async_trait]
impl Admin for Service {
    async fn status(
        &self,
        request: Request<StatusRequest>,
    ) -> Result<Response<StatusResponse>, Status> {
        let name = request.into_inner().name;
        let wanted = self.streams.iter().filter(|stream| name.is_empty() || stream.is_named(&name));
        // All at once, so that several hung workers cost no more time than one.
        let streams = futures_util::future::join_all(wanted.map(StreamHandle::status)).await;
        if streams.is_empty() && !name.is_empty() {
            return Err(tp_discovery::not_found(&self.registry, &name));
        }
        let json = serde_json::to_string(&NodeStatus { streams })
            .map_err(|error| Status::internal(error.to_string()))?;
        Ok(Response::new(StatusResponse { json }))
    }
}
