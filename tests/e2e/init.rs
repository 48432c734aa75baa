//! `tpo init`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use tempfile::TempDir;

use crate::harness::{Node, run, tpo};

#[test]
fn a_plain_init_writes_one_valid_file() {
    let dir = TempDir::new().unwrap();
    let said = run(tpo(&["init"]).current_dir(&dir)).success();
    assert!(said.contains("tpo start ems.yaml\n"), "{said}");
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    let shown = run(tpo(&["check", "ems.yaml"]).current_dir(&dir)).success();
    assert!(shown.contains("host: 127.0.0.1\n") && shown.contains("- name: default\n"), "{shown}");
    assert!(shown.contains("\nbus:\n") && shown.contains("nothing leaves this host"), "{shown}");
}

#[test]
fn a_secure_init_keeps_its_secrets_private() {
    let dir = TempDir::new().unwrap();
    let args = ["init", "new/node", "--secure", "--host", "node1.test", "--host", "192.0.2.1"];
    let outcome = run(tpo(&args).current_dir(&dir));
    let said = outcome.stderr.clone() + &outcome.success();
    assert!(said.contains("--discovery node1.test:7300 --ca ca.pem"), "{said}");
    let node = dir.path().join("new/node");
    let shown = run(tpo(&["check"]).arg(node.join("ems.yaml"))).success();
    assert!(shown.contains("host: 0.0.0.0\nadvertise: node1.test\ninsecure: false\n"), "{shown}");
    for name in ["ca.key", "node.key", "admin.token", "bus.key"] {
        assert_eq!(node.join(name).metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let secret = fs::read_to_string(node.join(name)).unwrap();
        assert!(secret.lines().all(|line| !said.contains(line) && !shown.contains(line)));
    }
    assert_eq!(fs::read(node.join("admin.token")).unwrap().len(), 65);
}

#[test]
fn the_first_user_can_publish_over_tls() {
    let dir = TempDir::new().unwrap();
    run(tpo(&["init", "--secure"]).current_dir(&dir)).success();
    let shown = run(tpo(&["check", "ems.yaml"]).current_dir(&dir)).success();
    let (before, after) = shown.split_once("# listen: 127.0.0.1:7310").expect(&shown);
    let node = Node::spawn(&format!("{}listen: 0{after}", &before[before.find("tls:").unwrap()..]));
    for args in [["pub", "default", "A", "1"], ["bus", "pub", "A", "1"]] {
        let signed = ["--ca", "ca.pem", "--token-file", "admin.token"];
        run(node.command(&args).args(signed).current_dir(&dir)).success();
    }
}

#[test]
fn nothing_is_written_if_any_file_is_in_the_way() {
    for name in ["ems.yaml", "ca.key", "admin.token"] {
        let dir = TempDir::new().unwrap();
        symlink("elsewhere", dir.path().join(name)).unwrap();
        run(tpo(&["init", "--secure"]).current_dir(&dir)).failure(2, &[name, "already exists"]);
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    }
}

#[test]
fn a_host_needs_secure_and_is_one_that_clients_can_name() {
    let dir = TempDir::new().unwrap();
    run(tpo(&["init", "--host", "node1"]).current_dir(&dir)).failure(2, &["--secure"]);
    for host in ["", "0.0.0.0", "node1:7300", "a b", "10.0.0.256", "é"] {
        run(tpo(&["init", "--secure", "--host", host]).current_dir(&dir)).failure(2, &["no port"]);
    }
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}
