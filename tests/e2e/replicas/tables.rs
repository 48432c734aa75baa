//! Tables on a replicated stream.

use super::nats::Nats;
use super::*;
use crate::tables::payloads;

#[test]
#[ignore = "needs nats-server"]
fn a_standby_takes_over_with_the_tables_of_the_log_whatever_its_own_file_says() {
    let nats = Nats::start(1, "");
    let with =
        |columns| yaml(&nats.addresses(), &format!("tables: {{t: {{columns: {{{columns}}}}}}}"));
    let mut leader = Node::start(&with("a: int8, b: date"));
    let publish = |node: &Node, row| node.run(&["pub", "s", "t", "--json", row]).success();
    publish(&leader, r#"{"a": 1, "b": "2026-01-15"}"#);
    let mut rows = vec![r#"{"a":1,"b":"2026-01-15"}"#];
    for standby in [with("a: int8"), with("a: text"), yaml(&nats.addresses(), "")] {
        let standby = Node::start(&standby);
        wait_for_copy(&leader, &standby);
        destroy(&mut leader, "s");
        standby.wait_for_state("s", "running");
        rows.push(r#"{"a":2,"b":"2026-01-16"}"#);
        publish(&standby, rows[1]);
        assert_eq!(payloads(&standby, "s"), rows);
        assert!(standby.stderr().contains("keeps the tables of its log"), "{}", standby.stderr());
        leader = standby;
    }
}
