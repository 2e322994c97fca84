//! Calls that never end, and owners that do.

use crate::scene::{Cast, Scene, Way};
use cloison_gate_rogues::function::COUNT;

by_each_way!(a_gate_is_closed_by_an_abort_and_by_its_owners_death);

fn a_gate_is_closed_by_an_abort_and_by_its_owners_death(way: Way) {
    let scene = Scene::start(way, Cast::AliceAndBob);
    let (count, first) = (format!("call {COUNT}"), "0x3e8 0x0");
    let (alice, bob) = (scene.caller("alice", "probe"), scene.caller("bob", "probe"));
    bob.expect(&count, first);

    alice.stops_after("hang-and-power-off");
    bob.expect(&count, "Closed");
    scene.caller("bob", "store").expect("put key value", "Ok(())");

    // The state starts afresh with the owner.
    scene.guest("owner").expect("reset", "ready");
    scene.caller("bob", "probe").comes_to(&count, first);
    bob.is_thrown_out_by_a_reopening();

    scene.guest("owner").stops_after("power-off");
    bob.comes_to(&count, "Closed");
    scene.caller("bob", "store").expect("get key", "Err(Gate(Closed))");
}
