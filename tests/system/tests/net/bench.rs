//! `cloison bench net`.

use cloison_system_tests::{Platform, Scratch};

#[test]
#[ignore = "slow"]
fn the_benchmark_reports_both_paths_and_the_exits_of_each_side() {
    let report =
        Scratch::new("").spawn(Platform::Qemu10, &["bench", "net", "--json"]).finish().json();
    let row = |name: &str| {
        let found = report["results"].as_array().unwrap().iter().find(|it| it["name"] == name);
        found.unwrap_or_else(|| panic!("no {name} in {report:#}"))
    };
    assert!(row("tcp.loopback")["p50"].as_u64() > Some(0), "{report:#}");
    for side in ["sender_exits", "receiver_exits"] {
        assert!(row("tcp.between")[side].as_f64().unwrap() <= 1.0, "{report:#}");
    }
}
