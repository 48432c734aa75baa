//! Changing users under open connections.

use tokio::time::timeout;
use tp_discovery::grpc::discovery::WatchRequest;
use tp_discovery::grpc::discovery::discovery_client::DiscoveryClient;
use tp_proto::position::PublisherId;
use tp_proto::wire::{Code, Reply};

use super::site::{ROOT, Site, channel, get, printed_through, signed};
use crate::harness::{PATIENCE, wait_until};
use crate::wire::batch;

const ALL: &str = "publish: {trades: ['>']}, subscribe: {trades: ['>']}";
const STOCKS: &str = "publish: {trades: ['STOCK.>']}, subscribe: {trades: ['STOCK.>']}";

#[tokio::test(flavor = "multi_thread")]
async fn a_removed_user_is_cut_off_and_others_stay_connected() {
    let site = Site::plain(&[("leaver", ALL), ("stayer", ALL)]);
    let (mut leaver, stayer) = (site.follow("leaver"), site.follow("stayer"));
    let (mut leaving, _) = site.open("leaver", PublisherId(1), false);
    let (mut staying, _) = site.open("stayer", PublisherId(2), false);
    let mut discovery = DiscoveryClient::new(channel(&site.node).await);
    let request = signed(Some("leaver"), WatchRequest { name: "trades".into() });
    let mut watch = discovery.watch(request).await.unwrap().into_inner();
    watch.message().await.unwrap();
    let address = site.subscriber_address("stayer");

    site.reload(&[("stayer", ALL)]);
    leaving.refusal();
    leaver.finish().failure(1, &["token"]);
    assert!(timeout(PATIENCE, watch.message()).await.unwrap().is_err());
    assert_eq!(get(&site.node, "/metrics", Some("leaver")).0, 401);

    staying.write(&batch(PublisherId(2), 1, "after"));
    assert!(matches!(staying.reply(), Reply::Ack(_)));
    assert_eq!(printed_through(&stayer, "after"), "after\n");
    assert_eq!(site.subscriber_address("stayer"), address);
}

#[test]
fn a_narrowed_grant_holds_for_clients_that_were_already_connected() {
    let site = Site::plain(&[("desk", ALL)]);
    let (follower, id) = (site.follow("desk"), PublisherId(1));
    let (mut publisher, _) = site.open("desk", id, false);
    site.run(ROOT, "pub trades FX.A before").success();
    printed_through(&follower, "before");
    let address = site.subscriber_address("desk");

    site.reload(&[("desk", STOCKS)]);
    publisher.refusal();
    let (mut publisher, _) = site.open("desk", id, true);
    publisher.write(&batch(id, 1, "no"));
    assert_eq!(publisher.refusal().code, Code::DENIED);

    wait_until("the old connection to end", || site.subscriber_address("desk") != address);
    site.run(ROOT, "pub trades FX.A no").success();
    site.run(ROOT, "pub trades STOCK.A after").success();
    assert_eq!(printed_through(&follower, "after"), "before\nafter\n");
}
