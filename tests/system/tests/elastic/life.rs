//! Partitions are created, restarted and destroyed beside others that use them.

use crate::scene::{BASE, MIB, Scene, echo, heir, rogue};
use cloison_system_tests::Platform;
use serde_json::json;

on_each_platform!(
    what_a_destroyed_partition_had_is_clean,
    channels_and_gates_outlive_their_ends,
    echo_follows_and_is_accounted_for,
);

pub const LINE: &str = "[channel.line]\nbetween = ['client', 'server']\nsize = '16K'\n";

fn what_a_destroyed_partition_had_is_clean(platform: Platform) {
    let two_cpus = |deeds| rogue("tenant", deeds).replace("cpus = 1", "cpus = 2");
    Scene::play(platform, 5, &[two_cpus("audit"), heir()], |scene| {
        scene.exhaust_memory();
        for round in 0..2 {
            scene.expect("tenant", &format!("scan {} {MIB}", BASE - MIB), "0");
            scene.expect("tenant", &format!("fill {} {MIB}", BASE - MIB), "ok");
            scene.expect("tenant", "start litter", "halting");
            scene.expect("tenant", "halt", "halting");
            scene.complete("destroy tenant");
            // The CPU that was littered boots the next one.
            let cpus = if round == 0 { "[3, 2]" } else { "[2, 3]" };
            scene.create(&two_cpus("audit").replace("cpus = 2", &format!("cpus = {cpus}")));
            scene.await_boot("tenant", 1);
            assert_eq!(scene.answers("tenant"), ["clean", "ready"]);
        }
        scene.complete("destroy tenant");
        scene.complete(&format!("resize heir --memory +{BASE}B"));
        scene.heir_finds_zeros(BASE);
    });
}

fn channels_and_gates_outlive_their_ends(platform: Platform) {
    const STORE: &str = "[gate.store]\nowner = 'server'\nimage = 'builtin:kv'\ncallers = ['client']\nbuffer = '4K'\n";
    let (client, server) = (rogue("client", "follow"), echo("server"));
    // This channel keeps the server from powering off.
    let anchor = "[channel.anchor]\nbetween = ['witness', 'server']\nsize = '4K'\n";
    let tables = [&client, &server, LINE, STORE, anchor].map(String::from);
    Scene::play(platform, 5, &tables, |scene| {
        // The doorbells go to a CPU that then leaves.
        scene.expect("client", "on-arrival doorbells", "ok");
        assert_eq!(scene.answer_to("client", || scene.complete("resize client --cpus 2")), "true");
        scene.expect("client", "doorbells", "false");
        scene.complete("resize client --cpus 1");
        scene.expect("client", "doorbells", "true");

        scene.expect("client", "ping 20", "Ok(())");
        scene.expect("client", "put 1", "Ok(1)");
        scene.expect("client", "on-arrival put 2", "ok");
        assert_eq!(scene.answer_to("client", || scene.complete("resize client --cpus 2")), "Ok(2)");
        scene.complete("resize client --cpus 1");

        scene.complete("destroy server");
        scene.expect("client", "ping 1", "Err(PeerGone)");
        scene.expect("client", "put 3", "Err(Gate(Closed))");
        scene.create(&[&server, LINE, STORE, anchor].concat());
        scene.expect("client", "ping 20", "Ok(())");
        scene.expect("client", "put 4", "Ok(1)");

        scene.complete("destroy client");
        scene.wait_for_line("server", "The peer on line is gone; messages answered: 20");
        scene.create(&[&client, LINE, STORE].concat());
        scene.await_boot("client", 1);
        scene.expect("client", "ping 20", "Ok(())");
        assert!(scene.ask("client", "put 5").starts_with("Ok("));
    });
}

/// The machine's bundle has no echo, so its image is uploaded.
fn echo_follows_and_is_accounted_for(platform: Platform) {
    Scene::play(platform, 5, &[rogue("client", "follow")], |scene| {
        scene.create(&(echo("server") + LINE));
        scene.expect("client", "ping 3", "Ok(())");
        scene.complete("resize server --cpus 2 --memory +8M");
        scene.complete("resize server --cpus -1 --memory -6M");
        for line in ["CPU 4 added", "8 MiB added", "CPU 4 removed", "6 MiB removed"] {
            scene.wait_for_line("server", line);
        }
        scene.run("resize server --cpus +2").exits(1).reports("free");
        scene.holds("server", 1, BASE + 2 * MIB);

        let account = |name: &str, key: &str| {
            let accounts = scene.accounts();
            let all = accounts["partitions"].as_array().unwrap();
            all.iter().find(|it| it["name"] == name).unwrap()[key].as_u64().unwrap()
        };
        assert_eq!(account("server", "peak_memory"), BASE + 8 * MIB);
        // A guest that spins has no chance to say so, and its time counts all the same.
        scene.ask("client", "spin");
        let is_mostly_busy = |name| 2 * account(name, "busy_ns") > account(name, "cpu_ns");
        scene.wait("busy and idle time", || {
            (is_mostly_busy("client") && !is_mostly_busy("server")).then_some(())
        });

        scene.complete("destroy server");
        let mut history = scene.history("server");
        history.retain(|kind| !["started", "stopped"].contains(&kind.as_str()));
        history[1..5].sort();
        let changes = ["cpu_added", "cpu_removed", "memory_added", "memory_removed"];
        assert_eq!(history, [&["created"], &changes[..], &["destroyed"]].concat());
    });
}

/// On Bochs, where the host's load does not delay a guest's clock.
#[test]
fn the_watchdog_restarts_only_the_guest_that_does_not_feed_it() {
    let watched = "watchdog = '200ms'\non_crash = 'restart'\n";
    // It feeds once, which ends the grace that it has for its boot.
    let hung = rogue("hung", "feed");
    Scene::play(Platform::Bochs, 4, &[echo("fed") + watched, hung + watched], |scene| {
        scene.await_boot("hung", 3);
        assert_eq!(scene.answer("hung", 0), "Some(200ms)");
        assert_eq!(scene.why("hung")["stop"]["reason"], "watchdog");
        assert!(scene.history("hung").contains(&"crashed".into()));
        let fed = scene.why("fed");
        assert_eq!(json!([fed["state"], fed["restarts"]]), json!(["running", 0]));
    });
}
