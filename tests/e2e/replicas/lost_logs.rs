//! A replicated stream whose directory is deleted under it.

use super::nats::Nats;
use super::*;

#[test]
#[ignore = "needs nats-server"]
fn a_standby_or_a_running_worker_copies_its_log_again_unless_jetstream_has_lost_it_too() {
    let mut nats = Nats::start(1, "");
    let nodes = [(); 2].map(|()| Node::start(&yaml(&nats.addresses(), "")));
    let first = running(&nodes, "s");
    let (runner, standby) = (&nodes[first], &nodes[1 - first]);
    publish(runner, 1..=5);
    wait_for_copy(runner, standby);
    let delete = |node: &Node| fs::remove_dir_all(node.log_path("s")).unwrap();

    delete(standby);
    wait_until("the standby's directory", || standby.log_path("s").exists());
    wait_for_copy(runner, standby);
    standby.run(&["stream", "stop", "s"]).success();
    delete(runner);
    publish(runner, 6..=7);
    assert_eq!(stored(runner), lines(1..=7));

    runner.run(&["stream", "stop", "s"]).success();
    nats.kill(0);
    fs::remove_dir_all(nats.store(0)).unwrap();
    nats.restart(0);
    delete(runner);
    runner.run(&["stream", "start", "s"]);
    wait_until("the failure", || runner.stream("s").to_string().contains("has gone from"));
    runner.run(&["stream", "reset", "s"]);
    publish(runner, 8..=8);
    assert_eq!(stored(runner), lines(8..=8));
}
