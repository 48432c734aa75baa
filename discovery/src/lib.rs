//! The registry of streams, its gRPC service and the resolver.
