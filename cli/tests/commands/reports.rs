//! `demo`, `topology` and `doctor`.

use std::fs;

use crate::*;

#[test]
fn the_demo_shows_placement_latency_and_rate() {
    let stage = Stage::new();
    let report = run(&stage, &["demo"], b"").text();
    assert_says(
        report,
        &[
            "192 KiB on node",
            "64 actions",
            "round trip",
            "arrived, in order",
            "4 subscribers got all",
            "64 MiB by handle",
            "kill -9",
        ],
    );
}

#[test]
fn the_topology_is_the_kernels() {
    let stage = Stage::new();
    let nodes = run(&stage, &["topology", "--json"], b"").objects();
    let text = run(&stage, &["topology"], b"").text();
    assert!(!nodes.is_empty());
    for node in &nodes {
        let path = format!("/sys/devices/system/node/node{}/cpulist", node["node"]);
        assert_says(&text, &[fs::read_to_string(path).unwrap().trim()]);
        assert_eq!(node["distances"].as_array().unwrap().len(), nodes.len());
    }
}

#[test]
fn the_doctor_passes_here_and_fails_a_bad_rendezvous_with_the_cause() {
    let stage = Stage::new();
    let checks = run(&stage, &["doctor", "--json"], b"").objects();
    assert!(checks.iter().any(|check| check["check"] == "messages" && check["status"] == "ok"));

    let file = stage.folder().join("file");
    fs::write(&file, "").unwrap();
    let outcome = run(&stage, &["doctor", "--dir", file.to_str().unwrap()], b"");
    outcome.failed(&["rendezvous"]);
    assert_says(
        String::from_utf8(outcome.stdout).unwrap(),
        &["FAIL", "not a folder", "huge pages"],
    );
}
