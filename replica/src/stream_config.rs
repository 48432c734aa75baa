//! Defines the settings with which the JetStream stream and lease bucket are created, and rejects
//! existing ones whose settings could lose messages.

use async_nats::jetstream::stream::{
    Config, DiscardPolicy, PersistenceMode, RetentionPolicy, StorageType,
};

/// The names and replica count of one tpo stream's resources in JetStream.
#[derive(Clone)]
pub struct Layout {
    /// The name of the stream of entries, and of the lease's bucket.
    pub name: String,
    pub subject: String,
    pub replicas: usize,
}

impl Layout {
    pub fn new(prefix: &str, stream: &str, replicas: usize) -> Self {
        Self { name: format!("{prefix}_{stream}"), subject: format!("{prefix}.{stream}"), replicas }
    }

    /// The name of the stream behind the bucket.
    pub fn lease_stream(&self) -> String {
        format!("KV_{}", self.name)
    }

    pub fn for_entries(&self) -> Config {
        Config {
            name: self.name.clone(),
            description: Some("The log of a tpo stream, which tpo trims by itself".into()),
            subjects: vec![self.subject.clone()],
            storage: StorageType::File,
            num_replicas: self.replicas,
            discard: DiscardPolicy::New,
            deny_delete: true,
            allow_direct: true,
            ..Config::default()
        }
    }

    pub fn for_lease(&self) -> Config {
        Config {
            name: self.lease_stream(),
            description: Some("The lease of a tpo stream".into()),
            subjects: vec![format!("$KV.{}.>", self.name)],
            max_messages_per_subject: 1,
            allow_rollup: true,
            ..self.for_entries()
        }
    }

    pub fn check_entries(&self, config: &Config) -> Result<(), String> {
        let subject = self.subject.as_str();
        let has_limit = config.max_bytes > 0 || config.max_messages > 0;
        let discards_old = has_limit && config.discard != DiscardPolicy::New;
        let is_async = config.persist_mode == Some(PersistenceMode::Async);
        let faults = [
            (config.subjects != [subject], &*format!("subjects must be just {subject}")),
            (config.max_messages_per_subject > 0, "max_msgs_per_subject must be unlimited"),
            (discards_old, "discard must be new, with max_bytes or max_msgs"),
            (config.max_message_size > 0, "max_msg_size must be unlimited"),
            (config.deny_purge, "deny_purge must be false"),
            (is_async, "persist_mode must not be async"),
        ];
        check(config, self.replicas, &faults)
    }

    pub fn check_lease(&self, config: &Config) -> Result<(), String> {
        let is_bucket = config.max_messages_per_subject >= 1;
        check(config, self.replicas, &[(!is_bucket, "it must be a key-value bucket")])
    }
}

fn check(config: &Config, replicas: usize, more: &[(bool, &str)]) -> Result<(), String> {
    let is_copy = config.mirror.is_some() || config.sources.iter().flatten().next().is_some();
    let faults = [
        (config.storage != StorageType::File, "storage must be file"),
        (config.num_replicas < replicas, &format!("num_replicas must be at least {replicas}")),
        (config.retention != RetentionPolicy::Limits, "retention must be limits"),
        (!config.max_age.is_zero(), "max_age must be unlimited"),
        (config.no_ack, "no_ack must be false"),
        (config.sealed, "sealed must be false"),
        (is_copy, "it must have no mirror or sources"),
    ];
    let found: Vec<_> = faults.iter().chain(more).filter(|it| it.0).map(|it| it.1).collect();
    if found.is_empty() {
        return Ok(());
    }
    Err(format!(
        "JetStream's stream {} has settings that could lose messages: {}; edit it, or choose \
         another jetstream.prefix",
        config.name,
        found.join(", ")
    ))
}
