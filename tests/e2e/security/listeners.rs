//! Keeping out other sites' pages, and peers that never sign in.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use tokio::time::timeout;
use tonic::Code;
use tp_discovery::grpc::admin::ReloadRequest;
use tp_discovery::grpc::admin::admin_client::AdminClient;
use tp_discovery::grpc::discovery::WatchRequest;
use tp_discovery::grpc::discovery::discovery_client::DiscoveryClient;

use super::site::{ROOT, Site, channel, discovery, get_with, signed};
use crate::harness::{Node, PATIENCE};

#[test]
fn http_checks_host_and_origin() {
    let node = Node::start("streams: [{name: trades}]");
    for (headers, wanted) in [
        ("Host: 127.0.0.1:1\r\n", 200),
        ("Host: localhost:1\r\nOrigin: http://localhost:1\r\n", 200),
        ("Host: other.example\r\n", 403),
        ("Host: localhost.other.example\r\n", 403),
        ("Host: other.example\r\nOrigin: http://other.example\r\n", 403),
        ("Host: localhost:1\r\nOrigin: http://other.example\r\n", 403),
        ("Host: localhost:1\r\nOrigin: http://localhost:2\r\n", 403),
        ("Host: localhost:1\r\nOrigin: null\r\n", 403),
    ] {
        for path in ["/", "/status.json", "/metrics"] {
            assert_eq!(get_with(&node, path, headers).0, wanted, "{path} with {headers:?}");
        }
    }
}

#[tokio::test]
async fn the_admin_service_checks_host_and_origin() {
    let node = Node::start("streams: [{name: trades}]");
    let mut admin = AdminClient::new(channel(&node).await);
    admin.reload(ReloadRequest {}).await.unwrap();

    let mut request = signed(None, ReloadRequest {});
    request.metadata_mut().insert("origin", "http://other.example".parse().unwrap());
    assert_eq!(admin.reload(request).await.unwrap_err().code(), Code::PermissionDenied);

    // This sets the name in each request, and not where the connection goes.
    let renamed = discovery(&node).origin("http://other.example".parse().unwrap());
    let mut admin = AdminClient::new(renamed.connect().await.unwrap());
    assert_eq!(admin.reload(ReloadRequest {}).await.unwrap_err().code(), Code::PermissionDenied);
}

#[tokio::test(flavor = "multi_thread")]
async fn discovery_closes_a_guest_and_keeps_one_that_has_signed_in() {
    const PREFACE_AND_SETTINGS: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    let site = Site::plain(&[]);
    let mut member = DiscoveryClient::new(channel(&site.node).await);
    let request = signed(Some(ROOT), WatchRequest { name: "trades".into() });
    let mut watch = member.watch(request).await.unwrap().into_inner();
    watch.message().await.unwrap();

    let guests = [&[][..], PREFACE_AND_SETTINGS].map(|words| {
        let mut guest = TcpStream::connect(site.node.address()).unwrap();
        // Shorter than the keepalive, which would also end a peer that answers nothing.
        guest.set_read_timeout(Some(std::time::Duration::from_secs(25))).unwrap();
        guest.write_all(words).unwrap();
        guest
    });
    for mut guest in guests {
        let end = guest.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)), "{end:?}");
    }
    site.run(ROOT, "stream stop trades").success();
    assert!(timeout(PATIENCE, watch.message()).await.unwrap().unwrap().is_some());
}
