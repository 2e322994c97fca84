//! Memory comes and goes, and what has gone is out of its last owner's reach.

use crate::scene::{BASE, BRIEFLY, GROWTH, MIB, Scene, heir, rogue};
use cloison_system_tests::Platform;
use serde_json::json;

on_each_platform!(
    the_heap_grows_and_gives_back_what_is_free,
    memory_that_has_moved_is_zero_and_out_of_reach
);

fn the_heap_grows_and_gives_back_what_is_free(platform: Platform) {
    let tables =
        [rogue("giver", "follow")
            .replace("memory = '4194304B'", "memory = '8M'\nmin_memory = '4M'")];
    Scene::play(platform, 3, &tables, |scene| {
        // What it has beyond its base RAM at the start is in its heap too.
        assert_eq!(scene.number("giver", "memory"), 8 * MIB);
        assert_eq!(scene.number("giver", "hoard 99"), 2 + 3);
        scene.complete("resize giver --memory 20M");
        assert_eq!(scene.number("giver", "hoard 4"), 9);
        let used = scene.accounts()["partitions"][0]["memory_used"].as_u64().unwrap();
        assert!((10 * MIB..11 * MIB).contains(&used), "{used}");

        // Seven pieces and the allocator's tables are in the first four blocks.
        scene.fall_short("resize giver --memory 4M", "partial").reports("12M");
        scene.holds("giver", 1, 12 * MIB);
        assert_eq!(scene.number("giver", "memory"), 12 * MIB);
        scene.await_event("giver", "MemoryWantedBack");

        let resize = scene.begin("resize giver --memory 4M --timeout 5m");
        scene.await_event("giver", &format!("MemoryWantedBack({})", 8 * MIB));
        scene.expect("giver", "spare", "intact");
        resize.finish().exits(0);
        assert_eq!(scene.number("giver", "hoard 99"), 2);
        scene.run("resize giver --memory -2M").exits(1).reports("min_memory");
        scene.run("resize giver --memory 128M").exits(1).reports("free");

        // A guest that has hung gives nothing, and a restart keeps its size.
        scene.complete("resize giver --memory 6M");
        scene.expect("giver", "halt", "halting");
        scene.fall_short("resize giver --memory 4M", "rolled_back");
        scene.complete("restart giver");
        scene.await_boot("giver", 2);
        assert_eq!(scene.number("giver", "memory"), 6 * MIB);
    });
}

fn memory_that_has_moved_is_zero_and_out_of_reach(platform: Platform) {
    const SIZE: u64 = 2 * MIB;
    const TARGET: u64 = GROWTH + SIZE - 8;

    Scene::play(platform, 5, &[rogue("giver", "follow"), heir()], |scene| {
        scene.complete(&format!("resize giver --memory +{SIZE}B"));
        scene.exhaust_memory();
        for (boots, by_force) in [(2, false), (3, true)] {
            scene.expect("giver", &format!("fill {GROWTH} {SIZE}"), "ok");
            scene.expect("giver", &format!("on-arrival hammer {TARGET}"), "ok");
            let grow = || scene.complete("resize giver --cpus 2");
            assert_eq!(scene.answer_to("giver", grow), "hammering");

            // The heap has nothing there, so the runtime agrees, unless its CPU has hung.
            let mut line = format!("resize giver --memory {BASE}B --to heir");
            if by_force {
                scene.expect("giver", "halt", "halting");
                line += &format!(" --force {BRIEFLY}");
            }
            scene.complete(&line);
            assert_eq!(scene.ps("giver")["memory"], BASE);
            scene.heir_finds_zeros(SIZE);
            let stop = scene.wait_for_end("giver")["stop"].take();
            assert_eq!(json!([stop["address"], stop["cpu"]]), json!([TARGET, 4]), "{stop:#}");

            scene.complete("restart giver");
            scene.await_boot("giver", boots);
            scene.complete(&format!("resize giver --memory +{SIZE}B --from heir"));
            scene.complete("resize giver --cpus 1");
        }
    });
}
