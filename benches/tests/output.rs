//! The shape of the output, from passes too short to mean anything.

use std::collections::BTreeSet;
use std::process::{Command, Output};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use serde_json::Value;

fn bench(arguments: &str) -> (Output, String) {
    let program = env!("CARGO_BIN_EXE_nearwire-bench");
    let mut command = Command::new(program);
    if !arguments.contains("--disk") {
        command.args(["--disk", env!("CARGO_TARGET_TMPDIR")]);
    }
    let output = command.args(arguments.split(' ')).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    (output, stderr)
}

/// Two CPUs that this process may use, or the only one twice.
fn cpus() -> String {
    let set = sched_getaffinity(Pid::this()).unwrap();
    let allowed: Vec<_> = (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu).unwrap()).collect();
    format!("{},{}", allowed[0], allowed[allowed.len() - 1])
}

#[test]
fn every_case_prints_a_line_per_system_and_a_verdict() {
    let systems = "--system nearwire --system floor --system uds --system single";
    let (output, stderr) =
        bench(&format!("--json --rounds 2 --pass 1ms --cpus {} {systems}", cpus()));
    assert!(output.status.success(), "{stderr}");
    let stdout = String::from_utf8(output.stdout).unwrap();
    let rows = stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    // `.ci/numa-tests` runs it with several nodes.
    assert_ne!(
        stdout.contains(r#""numa","system":"nearwire","#),
        stderr.contains("two NUMA nodes")
    );
    let mut rows = rows.filter(|row| row["case"] != "numa");

    let streams = "floor nearwire-default nearwire uds";
    let traffic = "nearwire-default nearwire";
    for (case, unit, is_latency, systems) in [
        ("rtt-spin", "ns", true, "floor-pause floor nearwire uds"),
        ("rtt-default", "ns", true, "nearwire-spin nearwire uds"),
        ("rtt-sleep", "ns", true, "floor nearwire uds"),
        ("stream", "ns", false, streams),
        ("stream-4k", "ns", false, streams),
        ("fan-in", "ns", true, "nearwire-unloaded nearwire"),
        ("paced", "ns", true, "floor nearwire uds"),
        ("blob-4k", "ns", true, "nearwire"),
        ("blob-8m", "ns", true, "nearwire"),
        ("blob-1g", "ns", true, "nearwire-4k nearwire"),
        ("frames", "ns", false, "floor nearwire"),
        ("actor-ping", "ns", false, "nearwire"),
        ("actor-fan-in", "ns", false, "nearwire"),
        ("actor-spawn", "ns", false, "nearwire"),
        ("actor-memory", "bytes", false, "nearwire"),
        ("actor-remote", "ns", true, "nearwire-workers nearwire"),
        ("death-notice", "ns", true, "floor nearwire"),
        ("pubsub", "ns", false, "nearwire-stream nearwire"),
        ("fan-out-8", "ns", false, "nearwire"),
        ("fan-out-64", "ns", false, "nearwire"),
        ("state-update", "ns", false, "nearwire"),
        ("state-sync", "ns", false, "nearwire-stream nearwire nearwire-100k"),
        ("stream-typed", "ns", false, "nearwire-without nearwire"),
        ("pubsub-typed", "ns", false, "nearwire-without nearwire"),
        ("pubsub-pattern", "ns", false, "nearwire-without nearwire"),
        ("stream-timed", "ns", false, "nearwire-without nearwire-clock nearwire"),
        ("pubsub-timed", "ns", false, "nearwire-without nearwire-clock nearwire"),
        ("queue-4", "ns", false, "nearwire"),
        ("queue-16", "ns", false, "nearwire"),
        ("latest-500", "ns", false, "nearwire-lossless nearwire"),
        ("latest-5k", "ns", false, "nearwire-lossless nearwire"),
        ("first-message", "ns", false, "nearwire nearwire-worker"),
        ("link-memory", "bytes", false, "nearwire-4m nearwire"),
        ("idle", "ns", false, "nearwire uds"),
        ("wordcount", "ns", false, "nearwire single"),
        ("pagerank", "ns", false, "nearwire single"),
        ("wordcount-10x", "ns", false, "nearwire-1x nearwire"),
        ("pagerank-10x", "ns", false, "nearwire-1x nearwire"),
        ("wordcount-peak", "bytes", false, "nearwire-1x nearwire"),
        ("pagerank-peak", "bytes", false, "nearwire-1x nearwire"),
        ("stream-top", "ns", false, "nearwire-alone nearwire"),
        ("ls", "ns", false, "nearwire-1k nearwire"),
        ("record", "ns", false, "nearwire-1g nearwire"),
        ("record-peak", "bytes", false, "nearwire-1g nearwire"),
        ("reserve", "ns", false, traffic),
        ("sizes", "ns", false, traffic),
        ("actions", "ns", false, traffic),
        ("actions-4k", "ns", false, traffic),
        ("receivers-8", "ns", false, traffic),
        ("senders-8", "ns", false, traffic),
        ("mixed", "ns", false, traffic),
        ("group-1", "ns", false, traffic),
        ("group-4", "ns", false, traffic),
        ("group-16", "ns", false, traffic),
        ("group-64", "ns", false, traffic),
        ("rtt-one", "ns", true, traffic),
        ("rtt-actions", "ns", true, traffic),
        ("rtt-senders", "ns", true, traffic),
        ("rtt-mixed", "ns", true, traffic),
        ("call", "ns", true, traffic),
        ("delay-100k", "ns", true, traffic),
        ("delay-1m", "ns", true, traffic),
        ("delay-4m", "ns", true, traffic),
        ("delay-group-100k", "ns", true, traffic),
        ("delay-group-1m", "ns", true, traffic),
        ("delay-group-4m", "ns", true, traffic),
        ("journal-append", "ns", false, "floor-short floor-long floor nearwire"),
        ("journal-one", "ns", false, "floor nearwire"),
        ("journal-catch-up", "ns", false, "nearwire"),
        ("journal-busy", "ns", false, "nearwire-alone nearwire"),
        ("journal-mixed", "ns", false, "nearwire"),
        ("state-durable", "ns", false, "nearwire"),
    ] {
        let mut keys = BTreeSet::from(["case", "system", "unit", "median", "min", "max", "rounds"]);
        keys.extend(["p50", "p99", "p999"].into_iter().filter(|_| is_latency));
        keys.extend((case == "paced").then_some("receiver_cpu_percent"));
        for system in systems.split(' ') {
            let row = rows.next().unwrap_or_else(|| panic!("no line for {case} on {system}"));
            assert_eq!([&row["case"], &row["system"], &row["unit"]], [case, system, unit]);
            assert_eq!(row["rounds"], 2, "{row}");
            let found: BTreeSet<_> = row.as_object().unwrap().keys().map(String::as_str).collect();
            assert_eq!(found, keys, "{row}");
            let rises = |keys: [&str; 3]| keys.map(|key| row[key].as_f64().unwrap()).is_sorted();
            assert!(rises(["min", "median", "max"]), "{row}");
            assert!(!is_latency || rises(["p50", "p99", "p999"]), "{row}");
            assert!(case == "idle" || row["min"].as_f64().unwrap() > 0.0, "{row}");
        }
        assert!(stderr.contains(&format!("target {case}: ")), "{stderr}");
    }
    assert_eq!(rows.next(), None);
}

#[test]
fn varied_traffic_passes_its_checks() {
    for (cases, variations) in [
        ("mixed delay-1m", "send=reserve receive=single sizes=16-4096"),
        ("actions", "group=true senders=2 receivers=3 actions=5000 action-bytes=200-255"),
        ("rtt-mixed", "round-trip=call receive=batch"),
        ("mixed group-1 group-4", "send=reserve handles=true"),
        ("call rtt-mixed", "handles=true"),
        ("rtt-one", "send=reserve sizes=64"),
        (
            "journal-one journal-catch-up state-durable",
            "writers=3 depth=7 actions=5 sizes=16-65536",
        ),
    ] {
        let variations = variations.replace(' ', " --vary ");
        let flags = format!("--system nearwire --rounds 1 --pass 1ms --cpus {}", cpus());
        let (output, stderr) = bench(&format!("{cases} --vary {variations} {flags}"));
        assert!(output.status.success(), "{cases} with {variations}: {stderr}");
    }
}

#[test]
fn large_journals_are_measured_when_named_and_then_removed() {
    let disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let cases = "journal-restart journal-seek journal-seek-time journal-peak";
    let flags = format!("--rounds 2 --pass 1ms --cpus {} --disk {}", cpus(), disk.path().display());
    let (output, stderr) = bench(&format!("{cases} {flags}"));
    assert!(output.status.success(), "{stderr}");
    assert_eq!(stderr.matches("x nearwire-1g, at most 2: ").count(), 4, "{stderr}");
    assert_eq!(disk.path().read_dir().unwrap().count(), 0);
}

/// `.ci/python-bench` runs the Python cases, with their packages.
#[test]
fn a_python_package_that_does_not_import_is_left_out_with_a_note() {
    let (output, stderr) =
        bench(&format!("python-spin --json --python /no/python --cpus {}", cpus()));
    assert!(output.status.success() && output.stdout.is_empty(), "{stderr}");
    for system in ["nearwire-python", "iceoryx2-python"] {
        let note = format!("{system} is left out: starting /no/python: No such file");
        assert!(stderr.contains(&note), "{stderr}");
    }
}

#[test]
fn a_chart_has_a_bar_for_each_system() {
    let folder = tempfile::tempdir().unwrap();
    let flags =
        format!("--rounds 1 --pass 1ms --cpus {} --charts {}", cpus(), folder.path().display());
    let (output, stderr) =
        bench(&format!("rtt-spin stream --system nearwire --system uds {flags}"));
    assert!(output.status.success(), "{stderr}");
    for file in ["latency.svg", "throughput.svg"] {
        let chart = std::fs::read_to_string(folder.path().join(file)).unwrap();
        assert!(chart.contains("nearwire") && chart.contains("uds"), "{chart}");
        assert_eq!(chart.matches("<rect").count(), 3, "{chart}");
    }
}

#[test]
fn bad_arguments_are_refused_with_their_cause() {
    for (arguments, status, cause) in [
        ("rtt-warp", 2, "rtt-warp"),
        ("--system pigeon", 2, "pigeon"),
        ("--rounds 0", 2, "--rounds"),
        ("--cpus 0", 2, "two CPUs"),
        ("--cpus 99999,99999", 1, "CPU 99999 is not among those allowed"),
        ("fan-in --system uds", 1, "no chosen system"),
        ("mixed --vary colour=red", 2, "senders=N"),
        ("mixed --vary senders=0", 1, "senders must be from 1 to 64"),
        ("mixed --vary sizes=256-16", 1, "sizes must be a range within 16-4096"),
        ("mixed --vary sizes=20", 1, "multiples of 8"),
        ("mixed --vary action-bytes=1", 1, "actions must be from 1 to 26"),
        ("mixed --vary round-trip=call", 1, "varying mixed: it makes no round trips"),
        ("call --vary group=true", 1, "a group makes no round trips"),
        ("stream --vary senders=2", 1, "no chosen case has traffic"),
        ("mixed --vary depth=2", 1, "no chosen case has traffic to vary by Depth(2)"),
        ("journal-one --vary depth=0", 1, "depth must be from 1"),
        ("journal-one --disk /dev/shm", 1, "/dev/shm is on tmpfs"),
        ("journal-one --disk /no/folder", 1, "/no/folder: ENOENT"),
        ("journal-restart --pass 1year", 1, "GB are needed"),
        ("--system pyzmq --python /no/python", 1, "pyzmq cannot run: starting /no/python"),
    ] {
        let (output, stderr) = bench(arguments);
        assert_eq!(output.status.code(), Some(status), "{arguments}: {stderr}");
        assert!(stderr.contains(cause) && output.stdout.is_empty(), "{arguments}: {stderr}");
    }
}
