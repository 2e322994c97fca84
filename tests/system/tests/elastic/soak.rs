//! Many operations, in a row, at once and cut short, leave a true state and lose nothing.

use crate::life::LINE;
use crate::scene::{BASE, MIB, Scene, echo, rogue};
use cloison_system_tests::Platform;
use serde_json::{Value, json};
use std::thread;

on_each_platform!(a_few_of_each);

fn a_few_of_each(platform: Platform) {
    play(platform, |scene| {
        cycles_leak_nothing(scene, 5);
        requests_in_a_row_all_end(scene, 16);
        requests_at_once_take_turns(scene);
        a_killed_command_leaves_a_true_state(scene);
    });
}

#[test]
#[ignore = "slow"]
fn a_thousand_cycles_leak_nothing() {
    play(Platform::Qemu10, |scene| cycles_leak_nothing(scene, 1000));
}

#[test]
#[ignore = "slow"]
fn five_hundred_requests_in_a_row_all_end() {
    for platform in [Platform::Qemu7, Platform::Qemu10, Platform::Bochs] {
        play(platform, |scene| requests_in_a_row_all_end(scene, 500));
    }
}

/// It has two CPUs to spare.
fn play(platform: Platform, test: impl FnOnce(&Scene)) {
    Scene::play(platform, 6, &[rogue("server", "follow"), echo("other")], test);
}

fn pools(scene: &Scene) -> Value {
    let accounts = scene.accounts();
    json!([accounts["free_cpus"], accounts["free_memory"], accounts["pool_free"]])
}

/// The guest agrees with the supervisor.
#[track_caller]
fn server_holds(scene: &Scene, cpus: usize, memory: u64) {
    scene.holds("server", cpus, memory);
    assert_eq!(scene.number("server", "memory"), memory);
}

fn cycles_leak_nothing(scene: &Scene, count: usize) {
    let cycle = || {
        scene.create(&(echo("client") + LINE));
        scene.complete("resize client --cpus +1 --memory +4M");
        scene.complete("restart client");
        scene.complete("destroy client");
    };
    // The first one leaves the channel, of which the server is still an end.
    cycle();
    let heap = || scene.accounts()["supervisor_heap"].as_u64().unwrap();
    let (first, first_heap) = (pools(scene), heap());
    (0..count).for_each(|_| cycle());
    assert_eq!(pools(scene), first);
    // Its buffers for the link come and go.
    assert!(heap() < first_heap + (16 << 10), "the heap went from {first_heap} to {}", heap());
}

fn requests_in_a_row_all_end(scene: &Scene, count: usize) {
    let requests = [
        "server --cpus 3 --memory +6M",
        "other --cpus +1 --memory +2M --from server",
        "server --cpus 1 --memory 4M",
        "other --cpus -1 --memory -2M",
    ];
    let free = pools(scene)[1].take();
    for request in requests.iter().cycle().take(count) {
        scene.complete(&format!("resize {request}"));
    }
    server_holds(scene, 1, BASE);
    scene.holds("other", 1, BASE);
    assert_eq!(pools(scene)[1], free);
}

fn requests_at_once_take_turns(scene: &Scene) {
    // Four ask for the two spare CPUs, and all get their memory.
    let lines = ["server", "other"].repeat(2).into_iter();
    let lines = lines
        .flat_map(|name| ["--cpus +1", "--memory +2M"].map(|it| format!("resize {name} {it}")));
    let running: Vec<_> = lines.map(|line| scene.begin(&line)).collect();
    let outcomes: Vec<_> = running.into_iter().map(|it| it.finish()).collect();
    let refused: Vec<_> = outcomes.iter().filter(|it| it.status != Some(0)).collect();
    assert_eq!(refused.len(), 2);
    refused.iter().for_each(|it| _ = it.exits(1).reports("free"));

    let cpus = |name| scene.ps(name)["cpus"].as_array().unwrap().clone();
    let mut all: Vec<_> =
        [cpus("server"), cpus("other")].concat().iter().map(Value::as_u64).collect();
    all.sort();
    assert_eq!(all, [2, 3, 4, 5].map(Some));
    server_holds(scene, cpus("server").len(), BASE + 4 * MIB);

    // Each of these needs both partitions.
    thread::scope(|scope| {
        for (from, to) in [("server", "other"), ("other", "server")].repeat(2) {
            scope.spawn(move || scene.complete(&format!("resize {to} --memory +2M --from {from}")));
        }
    });
    for name in ["server", "other"] {
        scene.complete(&format!("resize {name} --cpus 1 --memory -4M"));
    }
    server_holds(scene, 1, BASE);
}

fn a_killed_command_leaves_a_true_state(scene: &Scene) {
    scene.complete("resize server --memory +4M");
    scene.ask("server", "hoard 4");
    scene.ask("server", "events");
    let command = scene.begin("resize server --memory -4M --to other --timeout 5m");
    scene.await_event("server", "MemoryWantedBack");
    drop(command);
    scene.expect("server", "spare", "intact");
    // This takes its turn after the one whose command is gone.
    scene.complete("resize other --memory +2M");
    server_holds(scene, 1, BASE);
    scene.holds("other", 1, BASE + 6 * MIB);
}
