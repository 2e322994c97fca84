//! Devices that change hands.

use crate::fake::owned;
use crate::fake_devices::Device;
use crate::faulty::{Fault, Fuse};
use crate::players::Manner;
use crate::routing::{FIRMWARE, compile};
use crate::world::*;
use cloison_abi::CpuId;
use cloison_abi::device::{DeviceRequest, RequestFlags};
use cloison_abi::machine::pin;
use cloison_abi::status::{Standing, StopReason};
use cloison_board::Subject;
use cloison_protocol::{Owner, Reply, Request};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);

fn uses(world: &World, name: &str, slot: u8) -> bool {
    world.player(name).using.contains(&Subject::Slot(slot).to_bits())
}

#[test]
fn a_device_takes_the_next_free_slot_and_keeps_it_through_a_restart_and_a_crash() {
    let mut world = World::new();
    world.complete(move_device("nic", Some("b"), TERMS));
    assert!(!uses(&world, "a", 2) && uses(&world, "b", 3));
    world.complete(move_device("nic", Some("b"), TERMS));
    world.complete(move_device("0000:00:03.0", None, TERMS));
    world.rig.crash();
    world.pass(SECOND);
    world.complete(Request::Restart { partition: "b".into(), terms: TERMS });
    world.pass(SECOND);
    assert!(!uses(&world, "b", 2) && uses(&world, "b", 3));
    let Ok(Reply::Devices(list)) = world.ask(Request::Devices { first: 0 }) else { panic!() };
    assert_eq!(
        [&list.devices[0].owner, &list.devices[1].owner],
        [&Owner::Partition("b".into()), &Owner::Free]
    );
}

#[test]
fn devices_that_nobody_has_can_be_given_by_name_or_address() {
    let mut world = World::new();
    world.complete(move_device("spare", Some("linux"), TERMS));
    world.complete(move_device("00:09.0", Some("linux"), TERMS));
    assert_eq!(world.get("linux").devices, ["spare", "pci-00-09-0"]);
    world.complete(move_device("pci-00-09-0", Some("a"), TERMS));
    world.refuse(move_device("nothing", None, TERMS), "`cloison device list` lists them");
    world.refuse(move_device("nic", Some("nobody"), TERMS), "No partition is named nobody");
}

#[test]
fn the_planner_judges_a_device_that_is_given_late() {
    let mut machine = machine();
    machine.devices[3] = Device::pci(3, [0, 4, 0], (0x1af4, 0x1042)).with_virtio(1 << 32);
    machine.devices[5].status.ownership = owned(Standing::Partition, 0);
    let mut world = World::on(&system(), machine);
    world.refuse(move_device("spare", Some("a"), TERMS), "lacks ACCESS_PLATFORM");
    world.refuse(move_device("00:09.0", Some("a"), TERMS), "the supervisor's link");
}

#[test]
fn a_group_moves_whole() {
    let mut world = World::new();
    world.complete(move_device("right", Some("b"), TERMS));
    world.complete(move_device("right", Some("a"), TERMS));
    assert_eq!((world.get("a").devices.len(), world.get("b").devices.len()), (3, 0));
    world.behave("a", Manner::Late(Duration::from_millis(200)));
    world.roll_back(move_device("left", Some("b"), TERMS), "a did not release");
    world.pass(2 * SECOND);
    assert!([2, 3, 4].iter().all(|&slot| uses(&world, "a", slot)));
}

#[test]
fn a_uart_moves_only_between_stopped_partitions() {
    let mut world = World::new();
    for name in ["fixed", "a"] {
        world.refuse(move_device("serial", Some("a"), TERMS), &format!("while {name} runs"));
        world.rig.stop(name, StopReason::PowerOff);
        world.pass(SECOND);
    }
    world.complete(move_device("serial", Some("a"), TERMS));
    world.complete(Request::Restart { partition: "a".into(), terms: TERMS });
    assert_eq!(world.get("a").devices, ["nic", "serial"]);
}

#[test]
fn a_device_that_cannot_arrive_goes_back_to_its_slot() {
    let mut world = World::new();
    for (manner, words) in [(Manner::Hung, "b did not notice"), (Manner::Refusing, "b refused nic")]
    {
        world.behave("b", manner);
        world.roll_back(move_device("nic", Some("b"), TERMS), words);
        assert!(uses(&world, "a", 2));
    }
    world.rig.machine().devices[3].too_large = true;
    world.roll_back(move_device("spare", Some("a"), TERMS), "BARs do not fit");
    world.rig.machine().devices[0].reset_calls = None;
    world.fall_short(move_device("nic", Some("linux"), TERMS), "nic (00:02.0) now has no owner");
}

#[test]
fn a_hung_guest_keeps_its_device_unless_it_is_forced() {
    let mut world = World::new();
    world.behave("a", Manner::Hung);
    world.roll_back(move_device("nic", Some("b"), TERMS), "use --force");
    world.wronged.insert("a".into());
    world.complete(move_device("nic", Some("b"), FORCE));
    world.behave("a", Manner::Obedient);
    world.pass(SECOND);
    assert!(!uses(&world, "a", 2) && uses(&world, "b", 3));
}

#[test]
fn moves_that_are_sent_together_follow_the_device() {
    let mut world = World::new();
    world.rig.send(move_device("nic", Some("b"), TERMS));
    world.rig.send(move_device("nic", Some("linux"), TERMS));
    assert_eq!(world.complete(move_device("nic", Some("fixed"), TERMS)).partitions.len(), 3);
    assert_eq!(world.get("fixed").devices, ["serial", "nic"]);
}

#[test]
fn a_device_with_intx_gets_the_pin_of_its_line_or_an_unused_one() {
    let (mut system, mut machine) = (system(), machine());
    system.devices[..4].iter_mut().for_each(|device| device.intx = true);
    machine.aml = vec![compile("DSDT", FIRMWARE)];
    machine.devices[3] = Device::pci(3, [0, 2, 1], (0x1234, 3));
    system.devices[3].selector = cloison_plan::Selector::Address(machine.devices[3].status.address);
    let mut world = World::on(&system, machine);
    // The pin that the hypervisor and the guest have both been given, and the real line.
    let wiring = |world: &World, name, device: usize| {
        let id = world.id(name);
        let mut machine = world.rig.machine();
        let DeviceRequest { slot, pin, flags, interrupt } =
            *machine.devices[device].requests.last().unwrap();
        assert!(RequestFlags::from_bits_retain(flags).contains(RequestFlags::INTX));
        assert_eq!(machine.board(id).notices.pins[usize::from(slot)].load(Relaxed), pin);
        assert!(pin::INTX.into_iter().any(|it| it == pin));
        (pin, interrupt)
    };

    world.refuse(move_device("spare", Some("b"), TERMS), "line");
    for device in ["nic", "right", "spare"] {
        world.complete(move_device(device, Some("b"), TERMS));
    }
    let all = [0, 1, 2, 3].map(|device| wiring(&world, "b", device));
    let [nic, left, right, spare] = all;
    assert_eq!((nic.1, left.1, right, spare), (16, 22, left, nic));
    assert_ne!(nic.0, left.0);
    world.refuse(move_device("nic", Some("a"), TERMS), "line");

    world.rig.crash();
    world.pass(SECOND);
    world.complete(Request::Restart { partition: "b".into(), terms: TERMS });
    assert_eq!([0, 1, 2, 3].map(|device| wiring(&world, "b", device)), all);
    world.complete(move_device("left", Some("linux"), TERMS));
    assert_eq!(wiring(&world, "linux", 1), wiring(&world, "linux", 2));
}

#[test]
fn a_device_waits_for_a_holder_that_is_being_destroyed() {
    let mut world = World::new();
    world.stall(CpuId(2), Duration::from_millis(700));
    world.fall_short(Request::Destroy { partition: "a".into(), terms: TERMS }, "has not stopped");
    world.roll_back(move_device("nic", Some("b"), TERMS), "It is being destroyed");
    world.complete(move_device("nic", Some("b"), TERMS));
    assert!(uses(&world, "b", 3) && world.check().len() == 3);
}

#[test]
fn a_device_that_cannot_settle_before_a_recovery_can_still_be_moved() {
    for call in 0..200 {
        let mut world = World::new();
        world.rig.machine().elastic.books = None;
        world.rig.machine().elastic.unsettled = Some(world.id("a"));
        world.rig.machine().fuse = Some(Fuse(Fault::CrashAfter, call));
        world.rig.send(move_device("nic", None, TERMS));
        world.run_until(SECOND, |it| it.crashes() != 0);
        if world.rig.machine().elastic.leaving_devices.is_empty() {
            continue;
        }
        world.pass(SECOND);
        world.rig.machine().elastic.unsettled = None;
        world.pass(SECOND);
        world.complete(move_device("nic", Some("b"), TERMS));
        return;
    }
    panic!("no crash came just after the release");
}
