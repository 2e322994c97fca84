//! A device reaches nothing that its owner has given up, and moves between running guests.

use crate::scene::{BASE, BRIEFLY, GROWTH, MIB, Scene, heir, partition};
use cloison_system_tests::Platform;
use serde_json::json;

/// What the driver has `edu` write.
const MARK: &str = "0x5a";

#[test]
fn qemu_7_vtd() {
    play(Platform::Qemu7, "intel");
}

#[test]
fn qemu_7_amd_vi() {
    play(Platform::Qemu7, "amd");
}

#[test]
fn qemu_10_vtd() {
    play(Platform::Qemu10, "intel");
}

#[test]
fn qemu_10_amd_vi() {
    play(Platform::Qemu10, "amd");
}

fn play(platform: Platform, iommu: &str) {
    let tables = [
        format!("iommu = '{iommu}'\nqemu_args = ['-device', 'edu,dma_mask=0xffffffffffffffff']\n"),
        "[device.edu]\nid = '1234:11e8'\n".into(),
        partition("first", "driver.elf") + "devices = ['edu']\n",
        partition("second", "driver.elf"),
        heir(),
    ];
    Scene::play(platform, 6, &tables, |scene| {
        scene.expect("first", "follow", "following");
        scene.expect("second", "follow", "following");
        a_device_moves_once_its_driver_lets_go(scene);
        dma_misses_memory_that_has_moved(scene);
        an_msi_misses_a_cpu_that_has_moved(scene);
        a_device_that_is_busy_changes_hands_clean(scene);
    });
}

fn a_device_moves_once_its_driver_lets_go(scene: &Scene) {
    scene.expect("first", "hold", "1 held");
    scene.fall_short("device move edu --to second", "rolled_back");
    assert_eq!(scene.ps("first")["devices"], json!(["edu"]));
    scene.await_event("first", "DeviceWantedBack(2)");

    let operation = scene.begin("device move edu --to second --timeout 5m");
    scene.await_event("first", "DeviceWantedBack(2)");
    scene.expect("first", "let-go", "0 held");
    operation.finish().exits(0);
    scene.expect("first", "hold", "0 held");
    scene.expect("second", "events", "[DeviceOffered(2)]");
    scene.expect("second", "copy", "1 intact");
    assert_eq!(scene.history("second").last().unwrap(), "device_added");
}

fn dma_misses_memory_that_has_moved(scene: &Scene) {
    const SIZE: u64 = 2 * MIB;

    scene.complete(&format!("resize second --memory +{SIZE}B"));
    scene.exhaust_memory();
    // This leaves the translation in the IOTLB.
    scene.expect("second", &format!("poke {GROWTH}"), "done");
    scene.expect("second", &format!("peek {GROWTH}"), MARK);
    scene.complete(&format!("resize second --memory {BASE}B --to heir"));
    scene.expect("second", &format!("poke {GROWTH}"), "done");
    scene.heir_finds_zeros(SIZE);
}

fn an_msi_misses_a_cpu_that_has_moved(scene: &Scene) {
    scene.complete("resize second --cpus +1");
    scene.expect("second", &format!("aim {}", scene.ps("second")["cpus"][1]), "ok");
    scene.wait("an interrupt", || (scene.ask("second", "raise") != "0").then_some(()));
    scene.complete("resize second --cpus -1 --to heir");
    scene.ask("second", "raise");
    scene.expect("heir", "tally", "fixed [0, 0] nmi [0, 0]");
    scene.complete("resize heir --cpus -1");
}

/// The driver never lets go, and always has a copy to its own RAM under way.
fn a_device_that_is_busy_changes_hands_clean(scene: &Scene) {
    const TARGET: u64 = 0x8_0000;

    scene.expect("second", &format!("flood {TARGET}"), "flooding");
    scene.complete(&format!("device move edu --to first --force {BRIEFLY}"));
    // Its next look at the registers stops it.
    assert_eq!(scene.wait_for_end("second")["state"], "crashed");
    scene.expect("first", "copy", "1 intact");
    scene.expect("first", &format!("peek {TARGET}"), "0x0");

    scene.expect("first", &format!("flood {TARGET}"), "flooding");
    scene.complete("destroy first");
    scene.complete(&format!("resize heir --memory +{BASE}B"));
    scene.complete("destroy second");
    scene.create(&(partition("third", "driver.elf") + "devices = ['edu']\n"));
    scene.await_boot("third", 1);
    scene.expect("third", "copy", "1 intact");
    scene.expect("third", &format!("peek {TARGET}"), "0x0");
    scene.heir_finds_zeros(BASE);
}
