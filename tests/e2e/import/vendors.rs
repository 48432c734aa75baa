//! The manual's command for each vendor's file gives the message that it shows.

use super::*;
use crate::manual::type_command;

const PAGE: &str = include_str!("../../../docs/reference/vendors.md");

#[test]
fn each_vendors_file_imports_as_the_manual_shows() {
    let (node, blocks) = (Node::start("streams: [{name: md}]"), PAGE.split("```console\n").skip(1));
    let mut count = 0;
    for block in blocks {
        let block = block.split_once("```").unwrap().0.replace(" \\\n", " ");
        let [cat, import, sub] = Vec::from_iter(block.split("$ ").skip(1))[..] else {
            panic!("{block}")
        };
        let (name, text) = cat.strip_prefix("cat ").unwrap().split_once('\n').unwrap();
        save(&node, name, text);
        type_command(&node, import.trim()).finish().success();
        let (line, shown) = sub.split_once('\n').unwrap();
        let printed = type_command(&node, line).finish().success();
        assert_eq!(printed.split_once(' ').unwrap().1, shown.split_once(' ').unwrap().1);
        count += 1;
    }
    assert_eq!(count, 11);
}
