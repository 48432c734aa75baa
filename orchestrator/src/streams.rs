//! The node's table of streams, which everything that reports on them or acts on them shares.

use std::sync::{Arc, PoisonError, RwLock};

use futures_util::future::join_all;

use crate::NodeStatus;
use crate::handle::StreamHandle;

/// The streams, in the order of the file. Clones share the table.
#[derive(Clone, Default)]
pub struct Streams(Arc<RwLock<Vec<StreamHandle>>>);

impl Streams {
    pub fn all(&self) -> Vec<StreamHandle> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn get(&self, name: &str) -> Option<StreamHandle> {
        self.all().into_iter().find(|stream| stream.is_named(name))
    }

    pub fn set(&self, streams: Vec<StreamHandle>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = streams;
    }

    /// The status of one stream or all, with current figures from each worker that answers soon.
    pub async fn status(&self, name: Option<&str>) -> NodeStatus {
        let all = self.all();
        let wanted = all.iter().filter(|stream| name.is_none_or(|name| stream.is_named(name)));
        // All at once, so that several hung workers cost no more time than one.
        NodeStatus { streams: join_all(wanted.map(StreamHandle::status)).await }
    }

    /// The present states, with whatever figures the workers last gave.
    pub fn last_known(&self) -> NodeStatus {
        NodeStatus { streams: self.all().iter().map(StreamHandle::last_known).collect() }
    }
}
