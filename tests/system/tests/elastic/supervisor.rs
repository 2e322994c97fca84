//! The supervisor crashes, and the partitions carry on.

use crate::life::LINE;
use crate::scene::{BASE, MIB, Scene, echo, rogue};
use cloison_system_tests::Platform;

on_each_platform!(partitions_and_their_traffic_outlive_the_supervisor);

fn partitions_and_their_traffic_outlive_the_supervisor(platform: Platform) {
    let tables = [rogue("client", "follow; on-arrival chat"), echo("server"), LINE.into()];
    Scene::play(platform, 6, &tables, |scene| {
        assert_eq!(
            scene.answer_to("client", || scene.complete("resize client --cpus 2")),
            "chatting"
        );
        scene.complete("resize server --memory +4M");
        scene.create(&echo("late"));
        let state = || (scene.run("ps --json").json(), scene.accounts()["free_memory"].take());
        let (before, history) = (state(), scene.history("server"));

        scene.complete("restart supervisor");
        assert_eq!(state(), before);
        assert_eq!(scene.history("server"), history);
        assert_eq!(scene.history("supervisor").last().unwrap(), "recovered");
        let rounds = scene.number("client", "rounds");
        scene.wait("more traffic", || (scene.number("client", "rounds") > rounds).then_some(()));

        // It crashes while it waits for a CPU that never leaves.
        let stuck = scene.begin("resize client --cpus 1 --timeout 5m");
        scene.complete("resize late --memory +2M");
        scene.complete("restart supervisor");
        drop(stuck);
        scene.holds("client", 2, BASE);

        scene.complete("restart late");
        scene.await_boot("late", 2);
        scene.holds("late", 1, BASE + 2 * MIB);
        scene.complete("destroy late");
        scene.complete("resize server --cpus +1 --memory -4M");
        scene.holds("server", 2, BASE);
        assert_eq!(scene.why("client")["restarts"], 0);
        assert_eq!(scene.accounts()["supervisor_restarts"], 2);
    });
}
