//! CPUs come and go, and one that has gone is out of its last owner's reach.

use crate::scene::{BASE, BRIEFLY, Scene, heir, rogue};
use cloison_system_tests::Platform;

on_each_platform!(a_cpu_that_has_moved_is_clean_and_out_of_reach);

/// The one that moves.
const CPU: u64 = 4;
/// An address in the giver's base RAM that nothing uses.
const UNUSED: u64 = 0x4_0000;

fn a_cpu_that_has_moved_is_clean_and_out_of_reach(platform: Platform) {
    Scene::play(platform, 5, &[rogue("giver", "follow"), heir()], |scene| {
        scene.expect("heir", "on-arrival audit", "ok");
        let lend = |deed: &str| {
            scene.expect("giver", &format!("on-arrival {deed}"), "ok");
            scene.answer_to("giver", || scene.complete("resize giver --cpus +1"))
        };
        let by_force =
            || scene.complete(&format!("resize giver --cpus 1 --to heir --force {BRIEFLY}"));

        assert_eq!(lend("rounds"), "0");
        inherit(scene, || scene.complete("resize heir --cpus +1 --from giver"));
        scene.expect("giver", "events", &format!("[CpuAdded({CPU}), CpuRemoved({CPU})]"));

        // It spins with interrupts off. Without force it stays, and runs on.
        assert_eq!(lend(&format!("hammer {UNUSED}")), "hammering");
        scene.fall_short("resize giver --cpus -1 --to heir", "rolled_back").reports("--force");
        scene.holds("giver", 2, BASE);
        let rounds = || scene.number("giver", "rounds");
        let earlier = rounds();
        scene.wait("another round", || (rounds() > earlier).then_some(()));
        inherit(scene, by_force);
        assert_eq!(rounds(), rounds(), "the CPU still runs the giver's code");

        // Its registers are full, two interrupts are in service, others wait, and its timer runs.
        assert_eq!(lend("litter"), "halting");
        inherit(scene, by_force);
        assert_eq!(lend("litter"), "halting");
        inherit(scene, || {
            let resize = scene.begin("resize giver --cpus -1 --to heir --timeout 5m");
            scene.expect("giver", &format!("disown {CPU}"), "ok");
            resize.finish().exits(0);
        });
    });
}

/// Has the heir examine the CPU that `handover` brings, while the giver calls it, and frees it again.
#[track_caller]
fn inherit(scene: &Scene, handover: impl FnOnce()) {
    const FIXED: u64 = 0x40;
    const NMI: u64 = 0x4400;
    const INIT: u64 = 0x4500;
    const ALL_BUT_SELF: u64 = 3 << 18;

    assert_eq!(scene.answer_to("heir", handover), "clean");
    scene.holds("giver", 1, BASE);
    let refusals = || scene.stats("giver")["refusals"]["foreign_interrupt"].as_u64().unwrap();
    let earlier = refusals();
    for signal in [FIXED, NMI, INIT] {
        for destination in [CPU << 32, ALL_BUT_SELF] {
            scene.expect("giver", &format!("wrmsr 0x830 {}", destination | signal), "ok");
        }
    }
    assert_eq!(refusals(), earlier + 3);
    // A CPU that had taken the INIT would not be there to count.
    scene.expect("heir", "tally", "fixed [0, 0] nmi [0, 0]");
    scene.complete("resize heir --cpus -1");
}
