//! Fetches each NATS server's `varz` monitoring report, over HTTP or through NATS itself.
//!
//! Neither a server's greeting nor the JetStream API says whether it syncs, or how much storage it
//! has. Both are in its `varz` report. A server gives that on its monitoring port, and to an account
//! that imports the request from the system account.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, StatusCode};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Request, Uri, header};
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tp_runtime::config::jetstream::Replication;

const SYSTEM_SUBJECT: &str = "$SYS.REQ.SERVER.PING.VARZ";
const DEFAULT_PORT: u16 = 8222;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_REPORT_BYTES: usize = 1 << 20;
const MAX_REPORTS: usize = 1024;

type Connection = SendRequest<Empty<Bytes>>;
type Failure = Box<dyn Error + Send + Sync>;

/// The part of a server's report that matters here.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Varz {
    pub server_name: String,
    /// A server takes a new one each time that it starts.
    #[serde(default)]
    pub server_id: String,
    #[serde(default)]
    pub version: String,
    #[serde(default)]
    pub jetstream: JetStreamVarz,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct JetStreamVarz {
    pub config: StoreConfig,
    pub stats: StoreStats,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct StoreConfig {
    pub sync_always: bool,
    pub max_storage: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct StoreStats {
    pub storage: u64,
}

/// The reports that came, and why any others did not.
#[derive(Default)]
pub struct Reports {
    pub servers: Vec<Varz>,
    pub failures: Vec<String>,
}

pub struct Monitors {
    client: Client,
    replication: Replication,
    /// One for each of `replication.monitors`, kept between requests.
    connections: Vec<Option<Connection>>,
}

impl Monitors {
    pub fn new(client: Client, replication: Replication) -> Self {
        let connections = replication.monitors.iter().map(|_| None).collect();
        Self { client, replication, connections }
    }

    /// Asks through NATS itself if there are no monitors, and then waits only for those `wanted`.
    pub async fn fetch_reports(&mut self, wanted: &[String]) -> Reports {
        let (mut reports, replication) = (Reports::default(), &self.replication);
        if replication.monitors.is_empty() {
            let asking = request_from_system(&self.client, wanted, &mut reports.servers);
            let _ = timeout(REQUEST_TIMEOUT, asking).await;
        }
        let mut requests = Vec::new();
        for (url, connection) in replication.monitors.iter().zip(&mut self.connections) {
            requests.push(timeout(REQUEST_TIMEOUT, fetch(url, connection, replication)));
        }
        let responses = join_all(requests).await;
        for (url, response) in replication.monitors.iter().zip(responses) {
            match response.unwrap_or_else(|_| Err("no answer".into())) {
                Ok(report) => reports.servers.push(report),
                Err(error) => reports.failures.push(format!("{url}: {error}")),
            }
        }
        reports
    }
}

async fn request_from_system(
    client: &Client,
    wanted: &[String],
    reports: &mut Vec<Varz>,
) -> Result<(), Failure> {
    #[derive(Deserialize)]
    struct Response {
        data: Varz,
    }
    let inbox = client.new_inbox();
    let mut responses = client.subscribe(inbox.clone()).await?;
    client.publish_with_reply(SYSTEM_SUBJECT, inbox, Bytes::new()).await?;
    while reports.len() < MAX_REPORTS
        && let Some(response) = responses.next().await
        && response.status != Some(StatusCode::NO_RESPONDERS)
    {
        reports.extend(serde_json::from_slice(&response.payload).ok().map(|it: Response| it.data));
        let has = |name: &String| reports.iter().any(|it| it.server_name == *name);
        if !wanted.is_empty() && wanted.iter().all(has) {
            break;
        }
    }
    Ok(())
}

/// Fetches one report. The connection stays in `kept` only after a complete exchange.
async fn fetch(
    url: &str,
    kept: &mut Option<Connection>,
    replication: &Replication,
) -> Result<Varz, Failure> {
    let uri: Uri = url.parse()?;
    let mut sender = match kept.take().filter(|it| !it.is_closed()) {
        Some(sender) => sender,
        None => connect(&uri, replication).await?,
    };
    let authority = uri.authority().map_or("", |it| it.as_str());
    let request = Request::get("/varz").header(header::HOST, authority).body(Empty::new())?;
    sender.ready().await?;
    let response = sender.send_request(request).await?;
    if !response.status().is_success() {
        return Err(format!("it answered {}", response.status()).into());
    }
    let body = Limited::new(response.into_body(), MAX_REPORT_BYTES).collect().await?.to_bytes();
    *kept = Some(sender);
    Ok(serde_json::from_slice(&body).map_err(|_| "its /varz is not a NATS server's report")?)
}

async fn connect(uri: &Uri, replication: &Replication) -> Result<Connection, Failure> {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let socket = TcpStream::connect((host, uri.port_u16().unwrap_or(DEFAULT_PORT))).await?;
    if uri.scheme_str() != Some("https") {
        return handshake(socket).await;
    }
    let (name, replication) = (ServerName::try_from(host.to_owned())?, replication.clone());
    let connector = tokio::task::spawn_blocking(move || tls_connector(&replication)).await??;
    handshake(connector.connect(name, socket).await?).await
}

async fn handshake(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<Connection, Failure> {
    let (sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
    // The task ends when `sender` is dropped.
    tokio::spawn(connection);
    Ok(sender)
}

/// Trusts and presents the same certificates as the connection to NATS does.
#[allow(deprecated, reason = "the successor of the ring provider needs a far larger C build")]
fn tls_connector(replication: &Replication) -> Result<TlsConnector, Failure> {
    let read = |path| CertificateDer::pem_file_iter(path)?.collect::<Result<Vec<_>, _>>();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &replication.ca {
        Some(ca) => read(ca)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let builder =
        ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
    let config = match &replication.identity {
        Some([cert, key]) => {
            builder.with_client_auth_cert(read(cert)?, PrivateKeyDer::from_pem_file(key)?)?
        }
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}
