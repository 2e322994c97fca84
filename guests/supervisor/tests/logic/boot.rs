//! Booting, and failing to.

use crate::fake::{BLOCK, Machine, owned};
use crate::rig::*;
use cloison_abi::status::{PartitionState, Standing};
use cloison_abi::{BLOCK_SIZE, CpuId, GuestPhys, PartitionId};
use cloison_protocol::{ErrorKind, Event, Reply, Request, RequestId, State, VERSION, Vendor};

fn problems(mut rig: Rig) -> Vec<String> {
    rig.hello(1);
    let running = PartitionState::Running as u32;
    assert!(rig.machine().guests[1..].iter().all(|guest| guest.status.state != running));
    assert_eq!(rig.ask(Request::List).unwrap_err().kind, ErrorKind::NotBooted);
    let [Event::BootFailed { messages }] = &rig.events[..] else { panic!("{:?}", rig.events) };
    messages.clone()
}

#[test]
fn all_are_loaded_before_any_starts() {
    let rig = Rig::unattended(&system());
    let mut log = rig.machine().log.clone();
    log.dedup();
    assert_eq!(log, ["attach", "window", "attach", "start"]);
    for name in ["a", "b", "c"] {
        let guest = rig.guest(name);
        assert_eq!((guest.memory, &guest.starts[..]), (8 * MIB, &[GuestPhys(ENTRY as u64)][..]));
        let image =
            [&guest.ram[&0][ENTRY..], &guest.ram[&1][..ENTRY + KERNEL_SIZE - BLOCK]].concat();
        assert_eq!(image, pattern(KERNEL_SIZE));
    }
    assert!(rig.events.is_empty(), "it spoke before a hello");
}

#[test]
fn only_what_is_assigned_is_cleaned() {
    let mut rig = Rig::up(&system());
    assert!(!rig.machine().blocks.contains(&owned(Standing::Free, 0)));
    assert_eq!(rig.machine().cpus[5].ownership, owned(Standing::Dirty, 0));
    let Ok(Reply::Machine(machine)) = rig.ask(Request::Machine) else { panic!() };
    assert_eq!((machine.vendor, machine.x2apic, machine.cpus), (Vendor::Svm, false, 6));
    assert_eq!((machine.memory, machine.memory_free), (31 * BLOCK_SIZE, 13 * BLOCK_SIZE));
}

#[test]
fn directories_list_each_end() {
    let rig = Rig::up(&system());
    let listed = |name| {
        let entries = rig.guest(name).directory.unwrap().entries;
        let used = entries.iter().filter(|entry| entry.size != 0);
        used.map(|entry| format!("{} {}", entry.name, entry.end)).collect::<Vec<_>>()
    };
    assert_eq!(listed("a"), ["wire 0", "@agent 1"]);
    assert_eq!(listed("b"), ["wire 1"]);
    assert!(listed("c").is_empty());
}

#[test]
fn it_serves_while_it_zeroes_large_memory() {
    let mut system = system();
    system.partitions[0].memory = 3 << 30;
    let mut rig = Rig::new(bundle(&system), Machine::new(6, 2048));
    let hello = rig.send(Request::Hello { version: VERSION, session: 1 });
    let list = rig.send(Request::List);
    rig.step();
    assert!(rig.replies[&hello].is_ok() && rig.events.is_empty());
    assert_eq!(rig.error_of(list), ErrorKind::NotBooted);

    rig.settle();
    assert_eq!((&rig.events[0], rig.transcript("a").as_str()), (&Event::Booted, "<Running>"));
    assert_eq!(rig.guest("a").memory, 3 << 30);
    let Ok(Reply::List(list)) = rig.ask(Request::List) else { panic!() };
    let summary: Vec<_> = list.iter().map(|p| (p.name.as_str(), p.state, p.cpus.len())).collect();
    assert_eq!(
        summary,
        [("a", State::Running, 2), ("b", State::Running, 1), ("c", State::Running, 1)]
    );
}

#[test]
fn a_small_machine_gets_all_the_planners_messages() {
    let messages = problems(Rig::new(bundle(&system()), Machine::new(2, 8)));
    assert!(
        matches!(&messages[..], [a, b] if a.contains("CPU") && b.contains("memory")),
        "{messages:?}"
    );
}

#[test]
fn each_bad_kernel_is_named() {
    let mut system = system();
    system.partitions[1].kernel = NOT_A_KERNEL;
    system.partitions[2].memory = 2 * MIB;
    let messages = problems(Rig::new(bundle(&system), Machine::new(6, 32)));
    let subjects: Vec<_> = messages.iter().map(|text| text.split('.').next().unwrap()).collect();
    assert_eq!(subjects, ["Cannot load b", "Cannot load c"]);
}

#[test]
fn a_damaged_bundle_is_reported() {
    let messages = problems(Rig::new(pattern(9000), Machine::new(6, 32)));
    assert!(messages[0].contains("not a Cloison bundle"));
}

#[test]
fn a_cpu_that_never_answers_is_named() {
    let machine = Machine { deaf_cpu: Some(CpuId(2)), ..Machine::new(6, 32) };
    assert!(
        problems(Rig::new(bundle(&system()), machine))[0].starts_with("CPU 2 has not answered")
    );
}

#[test]
fn a_refused_start_leaves_none_running() {
    let machine = Machine { unstartable: Some(PartitionId(3)), ..Machine::new(6, 32) };
    assert!(problems(Rig::new(bundle(&system()), machine))[0].contains("refused to start c"));
}

#[test]
fn noise_and_bad_requests_do_no_harm() {
    let mut rig = Rig::up(&system());
    rig.machine().to_supervisor.extend(pattern(100_000));
    // Request 100 with the id 99, as a later client might send it.
    rig.machine().to_supervisor.extend(*b"\x00\x07\x63\x64\xda\x8f\xd6\x45\x00");
    let error = rig.ask(Request::Stats { partition: "é".repeat(30_000) }).unwrap_err();
    assert_eq!(error.kind, ErrorKind::NoSuchPartition);
    assert!(error.message.ends_with("The partitions are: a, b, c."));
    assert_eq!(rig.error_of(RequestId(99)), ErrorKind::UnknownRequest);
}

#[test]
fn requests_wait_while_the_client_does_not_read() {
    let mut rig = Rig::up(&system());
    rig.machine().link_room = 0;
    (0..5000).for_each(|_| _ = rig.send(Request::List));
    rig.settle();
    assert!(!rig.machine().to_supervisor.is_empty());
    rig.machine().link_room = usize::MAX;
    rig.settle();
    assert_eq!(rig.replies.len(), 5000);
}
