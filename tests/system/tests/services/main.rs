//! What all services have in common: a hostile guest stops only its own device, and services follow
//! their partitions and the supervisor through restarts.

mod driven;
mod hostile;
mod lifetime;
mod linux;
mod scene;

use cloison_system_tests::Platform;

fn all_on(platform: Platform) {
    let machine = scene::start(scene::CONFIG, platform);
    hostile::bad_descriptors_stop_one_device(&machine);
    hostile::a_flood_leaves_the_neighbour_its_share(&machine);
    hostile::memory_that_has_been_taken_is_out_of_range(&machine);
    lifetime::a_partition_restarts(&machine);
    lifetime::the_supervisor_restarts(&machine);
    lifetime::a_partition_is_destroyed_and_created(&machine);
    lifetime::what_clashes_is_refused(&machine);
}

#[test]
fn on_qemu() {
    all_on(Platform::Qemu7);
}

#[test]
#[ignore = "slow"]
fn on_bochs() {
    all_on(Platform::Bochs);
}
