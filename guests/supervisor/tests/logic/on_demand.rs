//! Channels with several ends, and channels that open and close at run time.

use crate::fake::{Machine, owned};
use crate::rig::{MIB, Rig, system};
use cloison_abi::PartitionId;
use cloison_abi::channel::{Entry, PeerState, State};
use cloison_abi::status::{Standing, StopReason};
use cloison_plan::{Channel, Opening, System};
use cloison_protocol::Request;
use std::time::Duration;

const ALL: [&str; 3] = ["a", "b", "c"];

/// Each partition has channel `n` in slot `n`.
fn with_channels(open: Opening, sizes: &[u64]) -> System {
    let mut system = system();
    let channels = sizes.iter().enumerate();
    system.channels = channels.map(|(n, &size)| Channel::new(format!("c{n}"), ALL, size)).collect();
    system.channels.iter_mut().for_each(|channel| channel.open = open);
    system
}

fn on_demand(sizes: &[u64]) -> Rig {
    Rig::up(&with_channels(Opening::OnDemand, sizes))
}

fn set_slots(rig: &Rig, name: &str, slots: u64) {
    rig.guest(name).status.open_slots = slots;
    rig.machine().event = true;
}

fn ask(rig: &mut Rig, name: &str, slots: u64) {
    set_slots(rig, name, slots);
    rig.settle();
}

fn entry(rig: &Rig, name: &str, slot: usize) -> Entry {
    rig.guest(name).directory.unwrap().entries[slot]
}

/// The state, who is alive, who has the pages, and whether all peers are gone.
fn seen(rig: &Rig, name: &str) -> (State, u16, u16, bool) {
    let Entry { state, alive, opened, peer, .. } = entry(rig, name, 0);
    (State::from_number(state).unwrap(), alive, opened, peer == PeerState::Gone as u32)
}

/// The blocks of channels, without that of the agent's.
fn blocks_in_use(rig: &Rig) -> usize {
    rig.machine().blocks.iter().filter(|it| it.standing == Standing::Channel as u16).count() - 1
}

fn calls(rig: &Rig, kind: &str) -> usize {
    rig.machine().log.iter().filter(|&&call| call == kind).count()
}

#[test]
fn the_peers_of_a_channel_with_three_ends_are_gone_only_when_both_are() {
    let mut rig = Rig::up(&with_channels(Opening::AtBoot, &[4096]));
    assert_eq!(
        ALL.map(|it| (entry(&rig, it, 0).end, entry(&rig, it, 0).ends)),
        [(0, 3), (1, 3), (2, 3)]
    );
    rig.stop("a", StopReason::PowerOff);
    rig.settle();
    assert_eq!(seen(&rig, "c"), (State::Open, 0b110, 0b111, false));
    rig.stop("b", StopReason::PowerOff);
    rig.settle();
    assert_eq!(seen(&rig, "c"), (State::Open, 0b100, 0b111, true));
}

#[test]
fn a_restarted_partition_learns_what_happened_while_it_was_stopped() {
    let mut rig = Rig::up(&with_channels(Opening::AtBoot, &[4096]));
    rig.stop("a", StopReason::Reset);
    rig.stop("b", StopReason::PowerOff);
    rig.settle();
    assert_eq!(seen(&rig, "a").1, 0b101);
}

#[test]
fn a_channel_has_memory_from_the_first_opening_to_the_last_closing() {
    let mut rig = on_demand(&[3 * MIB]);
    assert_eq!((seen(&rig, "a"), blocks_in_use(&rig)), ((State::Closed, 0b111, 0, false), 0));
    ask(&mut rig, "b", 1);
    assert_eq!((seen(&rig, "b"), blocks_in_use(&rig)), ((State::Open, 0b111, 0b010, false), 2));
    assert_eq!(seen(&rig, "a"), (State::Closed, 0b111, 0b010, false));
    ask(&mut rig, "a", 1);
    ask(&mut rig, "c", 1);
    ask(&mut rig, "b", 0);
    assert_eq!((seen(&rig, "a"), blocks_in_use(&rig)), ((State::Open, 0b101, 0b101, false), 2));
    rig.stop("c", StopReason::TripleFault);
    rig.settle();
    assert_eq!(seen(&rig, "a"), (State::Open, 0b001, 0b001, true));
    ask(&mut rig, "a", 0);
    assert_eq!((seen(&rig, "a"), blocks_in_use(&rig)), ((State::Closed, 0b011, 0, false), 0));

    // The fake makes channels only from blocks that have been cleaned.
    ask(&mut rig, "b", 1);
    assert_eq!(
        (seen(&rig, "b").0, blocks_in_use(&rig), calls(&rig, "destroy")),
        (State::Open, 2, 1)
    );
}

#[test]
fn an_end_that_opens_again_before_it_can_have_seen_closing_is_not_detached() {
    let mut rig = on_demand(&[4096]);
    ask(&mut rig, "a", 1);
    rig.machine().racing_open = Some((PartitionId(1), 1));
    ask(&mut rig, "a", 0);
    assert_eq!((seen(&rig, "a").0, calls(&rig, "detach")), (State::Open, 0));
}

#[test]
fn a_partition_restarts_with_its_channels_closed() {
    let mut rig = on_demand(&[4096]);
    ask(&mut rig, "a", 1);
    ask(&mut rig, "b", 1);
    rig.stop("b", StopReason::Reset);
    rig.settle();
    assert_eq!((seen(&rig, "b").0, rig.guest("b").starts.len()), (State::Closed, 2));
    assert_eq!(seen(&rig, "a"), (State::Open, 0b101, 0b001, false));
    ask(&mut rig, "b", 1);
    assert_eq!(seen(&rig, "a"), (State::Open, 0b111, 0b011, false));
}

#[test]
fn a_lack_of_memory_is_said_and_channels_that_open_together_get_their_own() {
    // The partitions and the agent's channel leave 14 blocks.
    let mut rig = on_demand(&[14 * MIB, 14 * MIB, 14 * MIB]);
    ask(&mut rig, "a", 0b111);
    let states =
        |rig: &Rig| [0, 1, 2].map(|slot| State::from_number(entry(rig, "a", slot).state).unwrap());
    assert_eq!(states(&rig), [State::Open, State::Open, State::NoMemory]);
    ask(&mut rig, "a", 0b001);
    assert_eq!(states(&rig), [State::Open, State::Closed, State::Closed]);
    ask(&mut rig, "a", 0b101);
    assert_eq!(
        (states(&rig), blocks_in_use(&rig)),
        ([State::Open, State::Closed, State::Open], 14)
    );
}

#[test]
fn slots_that_hold_no_such_channel_are_ignored() {
    let mut rig = Rig::up(&with_channels(Opening::AtBoot, &[4096]));
    let work =
        |rig: &Rig| (calls(rig, "attach") + calls(rig, "detach"), rig.guest("b").publications);
    let before = work(&rig);
    ask(&mut rig, "a", u64::MAX);
    ask(&mut rig, "a", 0);
    assert_eq!(work(&rig), before);
}

#[test]
fn opening_and_closing_in_a_loop_starves_nobody_and_leaks_nothing() {
    let mut rig =
        Rig::on(&with_channels(Opening::OnDemand, &[64 * MIB, 4096]), Machine::new(6, 64));
    rig.hello(1);
    set_slots(&rig, "b", 0b10);
    let list = rig.send(Request::List);
    let clean = |rig: &Rig| {
        rig.machine().blocks.iter().filter(|&&it| it == owned(Standing::Free, 0)).count()
    };
    for step in 0..5000_u64 {
        // Periods of every length, so that a closing meets each stage of an opening.
        set_slots(&rig, "a", step.isqrt() % 2);
        let before = clean(&rig);
        rig.now += Duration::from_millis(1);
        rig.step();
        assert!(clean(&rig) <= before + 1 && blocks_in_use(&rig) <= 33);
        if step == 20 {
            assert!(rig.replies.contains_key(&list) && entry(&rig, "b", 1).opened == 0b010);
        }
    }
    ask(&mut rig, "a", 0);
    assert!(calls(&rig, "destroy") > 10 && blocks_in_use(&rig) == 1);
}
