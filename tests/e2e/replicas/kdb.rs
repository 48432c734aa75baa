//! The kdb+ gateway of a replicated stream.

use super::nats::Nats;
use super::*;
use crate::harness::Port;
use crate::kdb::TABLES;
use crate::kdb::connection::Connection;

#[test]
#[ignore = "needs nats-server"]
fn a_standbys_port_is_closed_until_it_takes_over_with_the_same_day_and_the_whole_log() {
    let (nats, port) = (Nats::start(1, ""), Port::reserve());
    let with = |port| yaml(&nats.addresses(), &format!("{TABLES}, kdb: {{listen: {port}}}"));
    let mut leader = Node::start(&with(0));
    leader.wait_for_state("s", "running");
    let standby = Node::start(&with(port.number()));
    let mut feed = Connection::to(&leader);
    feed.publish("trade", "F", [0]);
    feed.run(".u.endofday[]");
    feed.publish("trade", "F", 1..100);
    let day = feed.day();
    wait_for_copy(&leader, &standby);
    wait_until("its gateway", || standby.stream("s")["kdb"]["state"] == "standby");
    assert!(std::net::TcpStream::connect(port.address()).is_err());

    destroy(&mut leader, "s");
    standby.wait_for_state("s", "running");
    wait_until("its port", || std::net::TcpStream::connect(port.address()).is_ok());
    let mut rdb = Connection::to(&standby);
    assert_eq!((rdb.recover().replay(), rdb.day()), (Vec::from_iter(1..100), day));
    rdb.publish("quote", "F", [100]);
    assert_eq!(rdb.take_through(100), [100]);
}
