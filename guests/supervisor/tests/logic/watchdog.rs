//! Partitions that have asked for a watchdog.

use crate::rig::*;
use cloison_abi::{PartitionId, status::StopReason};
use cloison_plan::OnCrash;
use std::{sync::atomic::Ordering::Relaxed, time::Duration};

const PERIOD: Duration = Duration::from_secs(1);

fn watched(on_crash: OnCrash) -> Rig {
    let mut system = system();
    (system.partitions[1].watchdog_ms, system.partitions[1].on_crash) = (Some(1000), on_crash);
    let mut rig = Rig::new(bundle(&system), crate::fake::Machine::new(6, 32));
    rig.call(cloison_protocol::Request::Hello { version: 4, session: 1 }).unwrap();
    rig
}

fn feed(rig: &Rig) {
    rig.machine().board(PartitionId(2)).replies.heartbeat.store(1, Relaxed);
}

#[test]
fn a_guest_that_stops_feeding_has_crashed() {
    let mut rig = watched(OnCrash::Stop);
    for _ in 0..100 {
        feed(&rig);
        rig.pass(PERIOD);
    }
    assert_eq!(rig.transcript("b"), "<Running>");
    rig.pass(PERIOD / 3);
    assert_eq!(rig.transcript("b"), "<Running><Crashed>");
    assert_eq!(rig.list()[1].stop_reason, Some(StopReason::Watchdog.into()));
    assert_eq!(rig.transcript("a"), "<Running>");
}

#[test]
fn one_that_never_feeds_gets_a_minute_from_each_start_and_each_recovery() {
    let mut rig = watched(OnCrash::Restart);
    for starts in [1, 2] {
        rig.pass(59 * PERIOD);
        assert_eq!(rig.guest("b").starts.len(), starts);
        rig.pass(PERIOD * 3 / 2);
    }
    rig.crash();
    rig.pass(59 * PERIOD);
    assert_eq!(rig.guest("b").starts.len(), 3);
    rig.pass(2 * PERIOD);
    assert_eq!(rig.guest("b").starts.len(), 4);
}
