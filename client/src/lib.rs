//! Publish to and subscribe to tpo streams.
