//! A folder of the host.

use crate::Folder;
use cloison_system_tests::Machine;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

pub fn sees_and_is_seen(folder: &Folder) {
    let live = folder.machine.scratch().path().join("live");
    assert_eq!(folder.run("new", "cat greeting"), "from the host\n");
    let bytes = Vec::from_iter((0..100_000u32).flat_map(u32::to_le_bytes));
    fs::write(live.join("greeting"), &bytes).unwrap();
    folder.run("new", "cp greeting copy; sync copy");
    assert!(fs::read(live.join("copy")).unwrap() == bytes);
}

pub fn is_all_that_a_guest_reaches(folder: &Folder, fixed: &Folder) {
    let home = folder.machine.scratch().path();
    // A link means what it does in the guest's own tree.
    symlink(home.join("sealed/fact"), home.join("live/absolute")).unwrap();
    folder.refuses("old", "cat absolute", "No such file");
    folder.refuses("old", "ln -s .. up && cat up/sealed/fact", "No such file");
    folder.refuses("old", "mknod null c 1 3", "Operation not permitted");
    folder.run("old", "touch program; chmod 6755 program");
    assert_eq!(fs::metadata(home.join("live/program")).unwrap().mode() & 0o7777, 0o755);

    assert_eq!(fixed.run("old", "cat fact"), "true\n");
    fixed.run("old", "mount -o remount,rw /mnt/fixed");
    fixed.refuses("old", "rm fact", "Read-only file system");
    folder.machine.exec("new", "test -e /mnt/fixed/fact").exits(1);
}

pub fn is_not_added_to_a_running_machine(machine: &Machine) {
    let config = "[partition.late]\ncpus = 1\nmemory = '16M'\nkernel = 'builtin:echo'\n\
                  [folder.more]\nbetween = ['late']\npath = 'live'";
    fs::write(machine.scratch().path().join("late.toml"), config).unwrap();
    machine.cloison(&["create", "late.toml"]).exits(1).reports("was started without it");
}
