//! A caller that misbehaves. After each test, [`Scene::play`] looks for harm.

use crate::scene::{Cast, Scene, Way};
use cloison_abi::gate::{BUFFER, HOME_VIEW, callee_view};
use cloison_gate_rogues::function::{ADD, PANIC};
use cloison_guard::gate::{LIST, NUMBERS, SAVED_STACK};

by_each_way!(neither_sees_the_others_registers, what_arrives_during_a_call_waits_for_its_end);

fn neither_sees_the_others_registers(way: Way) {
    Scene::play(way, |alice| {
        alice.expect_all([("registers".into(), "0"), ("litter".into(), "ok 0")]);
    });
}

fn what_arrives_during_a_call_waits_for_its_end(way: Way) {
    Scene::play(way, |alice| {
        alice.expect_all([
            ("disturb nmi".into(), "0x0 0x0 0 1"),
            ("disturb interrupt".into(), "0x0 0x0 0 1"),
            ("pending caller".into(), "1 2"),
            ("pending callee".into(), "1 2"),
            ("disturb nmi".into(), "0x0 0x0 0 1"),
            ("from single-step".into(), "false 0"),
        ]);
    });
}

#[test]
fn no_view_can_be_entered_but_through_the_guard() {
    Scene::play(Way::Vmfunc, |alice| {
        let script =
            [("enter-views", "0"), ("from compatibility", "false 0"), ("from ring-3", "false 0")];
        alice.expect_all(script.map(|(deed, answer)| (deed.into(), answer)));

        // With IOPL 0 these fault in the guard, and with 3 in the callee's stub. Only ring 0 gets in.
        let [entries, _] = alice.scene.tally("probe");
        let outer = ["1 0", "1 3", "2 0", "2 3"].map(|it| (it, "Faulted true 0"));
        let script = outer.into_iter().chain([("0 3", "ok true 0")]);
        alice.expect_all(script.map(|(how, answer)| (format!("from-ring {how}"), answer)));
        assert_eq!(alice.scene.tally("probe")[0], entries + 1);
    });
}

/// This also shows that the deeds and the tripwire notice what the guard is there to prevent.
#[test]
fn a_direct_gate_protects_only_the_others() {
    let scene = Scene::start(Way::Vmfunc, Cast::TrustingAlice);
    let alice = scene.caller("alice", "probe");
    assert_ne!(alice.ask("registers"), "0");
    assert_ne!(alice.ask("litter"), "ok 0");
    alice.expect_all([
        ("enter-views".into(), "0"),
        (format!("call {PANIC}"), "Faulted"),
        ("cut-short".into(), "Faulted true 0"),
        (format!("call {ADD} 1 2 3"), "0x3 0x3"),
    ]);
    assert_eq!((scene.tally("probe")[1], scene.tally("bystander")), (1, [0, 0]));
    alice.is_thrown_out_by_a_reopening();
}

#[test]
fn landing_on_any_byte_of_the_guard_does_no_harm() {
    let entry = |view: u32| LIST + 8 * u64::from(view);
    let (callee, home) = (entry(callee_view(1)), entry(HOME_VIEW));
    // For the registers, and for RSP. The first is the tripwire, with a stack that is full of it.
    let values = [
        (0, BUFFER + 0x800),
        (callee, callee + 8),
        (home, home + 8),
        (LIST, LIST + 8),
        (NUMBERS, NUMBERS),
        (SAVED_STACK, SAVED_STACK + 8),
    ];
    Scene::play(Way::Vmfunc, |alice| {
        alice.expect_all(values.map(|(value, stack)| (format!("land {value:#x} {stack:#x}"), "0")));
        assert!(alice.scene.tally("probe")[0] > 12, "no landing has led to the entry");
    });
}

#[test]
fn changing_what_is_pinned_unpins() {
    let unsound =
        ["cr3-high", "write-protect", "x87", "sse", "no-execute", "idt", "gdt", "breakpoint"];
    Scene::play(Way::Vmfunc, |alice| {
        alice.expect("alter cr3-low", "NotPinned ok ok");
        alice.expect_all(
            unsound.map(|it| (format!("alter {it}"), "NotPinned WrongState NotPinned")),
        );
    });
}
