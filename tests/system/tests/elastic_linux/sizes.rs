//! CPUs and memory come and go under `builtin:linux`.

use crate::linux::{Linux, M, assert_no_complaint, complete, shortfall};
use cloison_system_tests::{Machine, Platform, Scratch};

fn start(platform: Platform, series: &str, machine_cpus: u32, keys: &str) -> Machine {
    let config = format!(
        "[machine]\ncpus = {machine_cpus}\n\
         [partition.db]\ncpus = 1\nkernel = 'builtin:linux-{series}'\n{keys}"
    );
    Scratch::new(&config).start(platform)
}

/// It starts and ends with one CPU and `small`. Linux puts new data in the memory that it has
/// gained, so that has to move.
fn grows_and_shrinks_under_load(db: &Linux, cpus: usize, small: u64, large: u64) {
    let resize = |cpus: usize, memory: u64| {
        db.resize(&["--cpus", &cpus.to_string(), "--memory", &format!("{}M", memory / M)]);
        db.assert_size(cpus, memory);
    };
    db.write_data("early", M);
    db.under_load("early", || {
        resize(cpus, large);
        db.write_data("late", small / 64);
        resize(1, small);
    });
    db.check_data();
}

fn memory_moves_in_single_blocks(db: &Linux, memory: u64) {
    db.resize(&["--memory", "+2M"]);
    db.assert_size(1, memory + 2 * M);
    db.resize(&["--memory", "-2M"]);
    db.assert_size(1, memory);
}

fn a_new_supervisor_carries_on(db: &Linux) {
    db.resize(&["--cpus", "2", "--memory", "640M"]);
    db.write_data("kept", M);
    let boot_id = db.sh("cat /proc/sys/kernel/random/boot_id");
    db.machine.cloison(&["restart", "supervisor"]).exits(0);
    db.assert_size(2, 640 * M);
    db.resize(&["--cpus", "3", "--memory", "768M"]);
    db.assert_size(3, 768 * M);
    db.resize(&["--cpus", "1", "--memory", "512M"]);
    db.assert_size(1, 512 * M);
    db.check_data();
    assert_eq!(db.sh("cat /proc/sys/kernel/random/boot_id"), boot_id);
}

fn a_refused_cpu_stays(db: &Linux, memory: u64) {
    let allow =
        |yes: u8| db.sh(&format!("echo {yes} > /sys/firmware/acpi/hotplug/processor/enabled"));
    db.resize(&["--cpus", "2"]);
    allow(0);
    let outcome = shortfall(&db.machine.cloison(&["resize", "db", "--cpus", "1", "--json"]));
    assert_eq!(outcome["ending"], "rolled_back", "{outcome:#}");
    db.assert_size(2, memory);
    allow(1);
    db.resize(&["--cpus", "1"]);
    db.assert_size(1, memory);
}

/// It leaves the partition with memory that it may never give back.
fn pinned_pages_end_a_removal_halfway(db: &Linux, base: u64) {
    db.sh("echo online_kernel > /sys/devices/system/memory/auto_online_blocks");
    db.resize(&["--memory", "+128M"]);
    // The pages of a ramfs cannot move, and come from the highest zone that is not movable.
    db.sh("mkdir /pinned; mount -t ramfs pinned /pinned
           head -c 8388608 /dev/urandom > /pinned/file; md5sum /pinned/file >> /data/sums");
    let options = ["resize", "db", "--memory", "-128M", "--timeout", "8s", "--json"];
    let outcome = shortfall(&db.machine.cloison(&options));
    let reached = outcome["partitions"][0]["memory"].as_u64().unwrap();
    assert_eq!(outcome["ending"], "partial", "{outcome:#}");
    assert!((base + 8 * M..base + 128 * M).contains(&reached), "{outcome:#}");
    assert!(outcome["message"].as_str().unwrap().contains(&format!("{}M", reached / M)));
    db.assert_size(1, reached);
    db.check_data();
}

fn a_hung_guest_keeps_its_size_and_restarts_with_it(db: &Linux) {
    db.resize(&["--cpus", "3", "--memory", "768M"]);
    // Without that module, nobody hears of a panic.
    let crash = "rmmod pvpanic_mmio; echo c > /proc/sysrq-trigger";
    let _crash = db.machine.spawn(&["exec", "db", "--", "sh", "-c", crash], b"");
    db.machine.wait_for_line("db", "end Kernel panic");
    for change in [["--cpus", "-1"], ["--cpus", "+1"], ["--memory", "-128M"], ["--memory", "+128M"]]
    {
        let command = [&["resize", "db", "--timeout", "1s", "--json"], &change[..]].concat();
        let outcome = shortfall(&db.machine.cloison(&command));
        assert_eq!(outcome["ending"], "rolled_back", "{change:?}: {outcome:#}");
    }
    complete(db.machine, &["restart", "db"]);
    let db = Linux::booted(db.machine, "db", 768 * M);
    db.assert_size(3, 768 * M);
    db.resize(&["--cpus", "1", "--memory", "512M"]);
    db.assert_size(1, 512 * M);
}

#[test]
fn linux_6_1_grows_shrinks_and_outlives_the_supervisor() {
    let machine = start(Platform::Qemu10, "6.1", 5, "memory = '512M'\nmax_memory = '2G'");
    let db = Linux::booted(&machine, "db", 512 * M);
    grows_and_shrinks_under_load(&db, 4, 512 * M, 2048 * M);
    memory_moves_in_single_blocks(&db, 512 * M);
    a_refused_cpu_stays(&db, 512 * M);
    a_new_supervisor_carries_on(&db);
    assert_no_complaint(&machine, "db");
    a_hung_guest_keeps_its_size_and_restarts_with_it(&db);
}

#[test]
fn linux_6_12_grows_and_shrinks_down_to_min_memory() {
    let keys = "memory = '512M'\nmin_memory = '250M'\nmax_memory = '2G'";
    let machine = start(Platform::Qemu7, "6.12", 5, keys);
    let db = Linux::booted(&machine, "db", 512 * M);
    grows_and_shrinks_under_load(&db, 4, 512 * M, 2048 * M);
    db.resize(&["--memory", "250M"]);
    db.assert_size(1, 250 * M);
    machine.cloison(&["resize", "db", "--memory", "-2M"]).exits(1).reports("min_memory");
    a_refused_cpu_stays(&db, 250 * M);
    pinned_pages_end_a_removal_halfway(&db, 250 * M);
    assert_no_complaint(&machine, "db");
}

#[test]
#[ignore = "slow"]
fn on_vmx_linux_grows_and_shrinks() {
    let machine = start(Platform::Bochs, "6.1", 3, "memory = '256M'\nmax_memory = '512M'");
    let db = Linux::booted(&machine, "db", 256 * M);
    grows_and_shrinks_under_load(&db, 2, 256 * M, 512 * M);
    assert_no_complaint(&machine, "db");
}

#[test]
#[ignore = "slow: 1,000 operations"]
fn requests_without_a_pause_all_end() {
    for series in ["6.1", "6.12"] {
        let machine = start(Platform::Qemu10, series, 3, "memory = '256M'\nmax_memory = '512M'");
        let db = Linux::booted(&machine, "db", 256 * M);
        let changes =
            [["--cpus", "+1"], ["--cpus", "-1"], ["--memory", "+6M"], ["--memory", "-6M"]];
        changes.iter().cycle().take(500).for_each(|change| db.resize(change));
        db.assert_size(1, 256 * M);
        assert_no_complaint(&machine, "db");
    }
}
