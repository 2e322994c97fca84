//! Stops, restarts, `why` and `stats`.

use crate::fake::{BLOCK, owned};
use crate::rig::*;
use cloison_abi::channel::{PeerState, WINDOW};
use cloison_abi::machine::INFO_PAGE;
use cloison_abi::status::{self, Activity, ExitReason, Refusal, Standing, StopReason};
use cloison_abi::{BLOCK_SIZE, CpuId, PartitionId};
use cloison_plan::OnCrash;
use cloison_protocol::{AddressReport, CpuSample, Owner, Region, Reply, Request, State, Why};
use std::time::Duration;

fn why(rig: &mut Rig, name: &str) -> Why {
    match rig.ask(Request::Why { partition: name.into() }) {
        Ok(Reply::Why(why)) => *why,
        other => panic!("{other:?}"),
    }
}

fn restarting() -> Rig {
    let mut system = system();
    system.partitions[0].on_crash = OnCrash::Restart;
    Rig::up(&system)
}

#[test]
fn a_reset_reloads_in_place_and_tells_only_peers() {
    let mut rig = Rig::up(&system());
    let peer =
        |rig: &Rig| PeerState::from_number(rig.guest("b").directory.unwrap().entries[0].peer);
    let blocks = rig.machine().blocks.clone();
    rig.guest("a").ram.get_mut(&1).unwrap().fill(0xee);
    rig.stop("a", StopReason::Reset);
    rig.run(Duration::from_millis(20));
    assert_eq!((peer(&rig), rig.guest("a").starts.len()), (Some(PeerState::Gone), 1));
    rig.settle();
    assert_eq!((peer(&rig), rig.guest("a").starts.len()), (Some(PeerState::Alive), 2));

    let expected = [&pattern(KERNEL_SIZE)[BLOCK - ENTRY..], &[0; BSS_SIZE], &[0xee]].concat();
    assert!(rig.guest("a").ram[&1].starts_with(&expected));
    assert_eq!(rig.machine().blocks, blocks);
    assert_eq!(rig.guest("c").publications, 1);
}

#[test]
fn only_a_crash_under_the_policy_restarts() {
    let mut rig = restarting();
    rig.stop("a", StopReason::TripleFault);
    rig.stop("b", StopReason::TripleFault);
    rig.settle();
    rig.stop("a", StopReason::PowerOff);
    rig.settle();
    assert_eq!(rig.transcript("a"), "<Crashed...><Running><Stopped>");
    assert_eq!(rig.transcript("b"), "<Crashed>");
}

#[test]
fn pauses_grow_to_a_limit_and_a_long_run_resets_them() {
    let mut rig = restarting();
    let pause = |rig: &mut Rig| {
        let then = rig.now;
        rig.stop("a", StopReason::Panic);
        rig.settle();
        (rig.now - then).as_millis() / 10 * 10
    };
    let pauses: Vec<_> = (0..10).map(|_| pause(&mut rig)).collect();
    assert_eq!(pauses, [50, 100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000]);
    rig.now += Duration::from_secs(10);
    assert_eq!(pause(&mut rig), 50);
}

#[test]
fn a_failed_restart_is_a_crash_with_a_reason() {
    let mut rig = Rig::up(&system());
    rig.machine().unstartable = Some(PartitionId(1));
    rig.stop("a", StopReason::Reset);
    rig.settle();
    assert_eq!(rig.transcript("a"), "<Stopped...><Crashed>");
    assert_eq!(rig.guest("b").directory.unwrap().entries[0].peer, PeerState::Gone as u32);
    assert!(why(&mut rig, "a").stop.unwrap().restart_error.unwrap().contains("refused to start a"));
}

#[test]
fn the_record_of_a_crash_survives_restarts() {
    let mut rig = restarting();
    rig.guest("a").status.instruction[..2].copy_from_slice(&[0x89, 0x07]);
    rig.guest("a").status.instruction_len = 2;
    rig.guest("a").status.refusals[Refusal::UnknownMsr as usize].count = 3;
    rig.stop("a", StopReason::BadWrite);
    rig.settle();
    let report = why(&mut rig, "a");
    assert_eq!((report.partition.state, report.partition.restarts), (State::Running, 1));
    assert!(report.refusals.is_empty() && report.earlier_crash.is_none());
    let crash = report.stop.unwrap();
    assert_eq!((&crash.instruction[..], crash.refusals[0].incident.count), (&[0x89, 0x07][..], 3));

    for _ in 0..2 {
        rig.stop("a", StopReason::Reset);
        rig.settle();
    }
    let report = why(&mut rig, "a");
    assert_eq!(report.stop.unwrap().reason, StopReason::Reset.into());
    assert_eq!(report.earlier_crash, Some(crash));
}

#[test]
fn an_address_is_read_both_ways() {
    let mut rig = restarting();
    let first = |ownership| {
        rig.machine().blocks.iter().rposition(|&block| block == ownership).unwrap() as u64
            * BLOCK_SIZE
    };
    let cases = [
        (5, Region::Ram, Owner::Hypervisor),
        (BLOCK_SIZE, Region::Ram, Owner::Supervisor),
        (first(owned(Standing::Partition, 2)) + 9, Region::Unmapped, Owner::Partition("b".into())),
        (first(owned(Standing::Channel, 0)), Region::Unmapped, Owner::Channel("wire".into())),
        (first(owned(Standing::Dirty, 0)), Region::Unmapped, Owner::Free),
        (INFO_PAGE.0, Region::InfoPage, Owner::Absent),
        (WINDOW.0, Region::ChannelDirectory, Owner::Absent),
        (WINDOW.0 + BLOCK_SIZE, Region::Channel("wire".into()), Owner::Absent),
        (WINDOW.0 + BLOCK_SIZE + 8192, Region::ChannelWindow, Owner::Absent),
        (u64::MAX, Region::Unmapped, Owner::Absent),
    ];
    for (address, region, host_owner) in cases {
        rig.guest("a").status.stop.address = address;
        rig.stop("a", StopReason::BadExecute);
        let report = why(&mut rig, "a").stop.unwrap().address;
        assert_eq!(report, Some(AddressReport { region, host_owner }), "{address:#x}");
    }
}

#[test]
fn samples_are_fresh_and_a_silent_cpu_is_not_waited_for() {
    let mut rig = Rig::up(&system());
    let activity = Some(Activity::InterruptsOff.into());
    assert_eq!(why(&mut rig, "a").samples[1], CpuSample { cpu: 2, activity, rip: 1 });
    rig.machine().deaf_cpu = Some(CpuId(2));
    let expected =
        [CpuSample { cpu: 1, activity, rip: 2 }, CpuSample { cpu: 2, activity: None, rip: 0 }];
    assert_eq!(why(&mut rig, "a").samples, expected);
}

#[test]
fn counters_and_refusals_are_reported() {
    let mut rig = Rig::up(&system());
    let address = rig.machine().cpus[3].apic_id.0.into();
    let incident = status::Incident { count: 4, address, ..Default::default() };
    rig.guest("a").status.refusals[Refusal::ForeignInterrupt as usize] = incident;
    rig.machine().cpus[2].exits[ExitReason::Ipi as usize] = 7;

    let Ok(Reply::Stats(stats)) = rig.ask(Request::Stats { partition: "a".into() }) else {
        panic!()
    };
    assert_eq!(stats.refusals, [(Refusal::ForeignInterrupt.into(), 4)]);
    let exits: Vec<_> = stats.cpus.into_iter().map(|cpu| (cpu.cpu, cpu.exits)).collect();
    assert_eq!(exits, [(1, vec![]), (2, vec![(ExitReason::Ipi.into(), 7)])]);
    assert_eq!(why(&mut rig, "a").refusals[0].target, Some(Owner::Partition("b".into())));
}
