//! The promised cost of calls and messages. Only Bochs counts instructions.

use cloison_system_tests::{Platform, Scratch};

#[test]
fn ipc_on_vmx_keeps_within_its_limits() {
    let report =
        Scratch::new("").spawn(Platform::Bochs, &["bench", "ipc", "--json"]).finish().json();
    let figure = |name: &str, field: &str| {
        let found = report["results"].as_array().unwrap().iter().find(|it| it["name"] == name);
        let figure = found.and_then(|it| it[field].as_f64());
        figure.unwrap_or_else(|| panic!("no {field} of {name} in {report:#}"))
    };
    for (name, exits, limit) in [
        ("gate.round_trip", 0.0, 100.0),
        ("gate_direct.round_trip", 0.0, 30.0),
        ("gate_hypercall.round_trip", 2.0, f64::MAX),
        ("mailbox.send", 0.0, 15.0),
        ("mailbox.receive", 0.0, 12.0),
        ("mailbox.round_trip", 0.0, f64::MAX),
        ("ring.round_trip", 0.0, f64::MAX),
        ("ring_mwait.round_trip", 0.0, f64::MAX),
    ] {
        assert_eq!(figure(name, "exits"), exits, "{name} in {report:#}");
        for rank in ["p50", "p99"] {
            assert!((1.0..=limit).contains(&figure(name, rank)), "{name} in {report:#}");
        }
    }
    // The server always has to be woken. Its reply rings too, unless it comes before the client,
    // back from its own doorbell, has fallen asleep.
    let rung = |field| figure("ring_doorbell.round_trip", field);
    assert!(
        (1.0..=2.0).contains(&rung("exits")) && rung("exits") == rung("doorbells"),
        "{report:#}"
    );
    assert!((1.0..=rung("p99")).contains(&rung("p50")), "{report:#}");
    assert!(figure("async_1_doorbell.call", "doorbells") > 1.9, "{report:#}");
    assert!(figure("async_32.call", "doorbells") < 0.05, "{report:#}");
    let single = figure("async_1_doorbell.call", "p50");
    assert!(figure("async_32.call", "p50") <= single / 2.0, "{report:#}");
}

#[test]
fn without_vmfunc_its_rows_are_left_out_with_the_reason() {
    let outcome = Scratch::new("").spawn(Platform::BOCHS_RYZEN, &["bench", "ipc"]).finish();
    outcome.exits(0).prints("gate.round_trip is left out: the CPU has no VMFUNC.");
    outcome.prints("\ngate_hypercall.round_trip  ").prints("\nasync_32.call  ");
    assert_eq!(outcome.stdout.matches("gate_direct.round_trip").count(), 1);
}
