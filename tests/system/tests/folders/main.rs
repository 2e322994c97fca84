//! Two stock Linux partitions share folders with each other and with the host.
//!
//! A boot of Linux is dear, so one answers all the questions.

mod host;
mod memory;

use cloison_system_tests::{Machine, Platform, Scratch};

const CONFIG: &str = r#"
[partition.old]
cpus = 1
memory = "192M"
kernel = "builtin:linux-6.1"

[partition.new]
cpus = 1
memory = "192M"
kernel = "builtin:linux-6.12"

[folder.shared]
between = ["old", "new"]
size = "8M"

[folder.host]
between = ["old", "new"]
path = "live"

[folder.fixed]
between = ["old"]
path = "sealed"
read_only = true
"#;

/// A folder of a machine, in which scripts are run.
struct Folder<'a> {
    machine: &'a Machine,
    name: &'a str,
}

impl Folder<'_> {
    /// What a script prints. Each of its commands must succeed.
    #[track_caller]
    fn run(&self, partition: &str, script: &str) -> String {
        let script = format!("set -e; cd /mnt/{}; {script}", self.name);
        self.machine.exec(partition, &script).exits(0).stdout.clone()
    }

    /// The script must fail with this complaint.
    #[track_caller]
    fn refuses(&self, partition: &str, script: &str, complaint: &str) {
        let script = format!("cd /mnt/{} && {script}", self.name);
        self.machine.exec(partition, &script).exits(1).reports(complaint);
    }
}

fn scratch(config: &str) -> Scratch {
    Scratch::new(config).file("live/greeting", "from the host\n").file("sealed/fact", "true\n")
}

/// What holds for both kinds of folder.
fn each_sees_what_the_other_does(folder: &Folder) {
    for (writer, reader) in [("old", "new"), ("new", "old")] {
        let written = folder.run(
            writer,
            "mkdir -p a/b; head -c 700000 /dev/urandom | tee a/b/data | md5sum
             echo one > a/log; ln a/log a/alias; ln -s b/data a/link; mkfifo a/fifo
             printf '#!/bin/sh\necho ran\n' > a/script; chmod 750 a/script; touch -d @1234567 a/script",
        );
        let read = folder.run(
            reader,
            "md5sum < a/link; cat a/b/data | md5sum; a/script; stat -c '%a %Y' a/script
             stat -c %h a/log; echo two >> a/alias; truncate -s 5 a/b/data; mv a/b a/c; echo $(ls a)",
        );
        assert_eq!(
            read,
            format!("{written}{written}ran\n750 1234567\n2\nalias c fifo link log script\n")
        );
        let after = folder.run(
            writer,
            "cat a/log; wc -c < a/c/data; test ! -e a/link
             exec 3< a/log; rm -r a; cat <&3; test ! -e a",
        );
        assert_eq!(after, "one\ntwo\n5\none\ntwo\n");
    }

    // Both append at once, through descriptors that stay open until each has read the other's last line.
    let race = |me: &str, other: &str| {
        let script = format!(
            "exec 3>> log 4< log; for n in $(seq 40); do echo {me}$n >&3; done
             until test \"$line\" = {other}40; do read line <&4 || usleep 50000; done"
        );
        folder.run(me, &script);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| race("old", "new"));
        race("new", "old");
    });
    assert_eq!(folder.run("old", "sort -u log | wc -l; rm log"), "80\n");
}

fn are_mounted_again_after_a_crash_of_the_supervisor(folders: [&Folder; 2]) {
    folders.iter().for_each(|folder| _ = folder.run("old", "echo kept > file"));
    folders[0].machine.cloison(&["restart", "supervisor"]).exits(0);
    for folder @ Folder { machine, name } in folders {
        machine.exec("old", &format!("cat /mnt/{name}/file")).exits(1).reports("not connected");
        let again = format!("umount /mnt/{name} && mount -t virtiofs {name} /mnt/{name}");
        machine.exec("old", &again).exits(0);
        assert_eq!(folder.run("old", "cat file"), "kept\n");
    }
}

#[test]
fn two_kernels_share_folders_in_memory_and_on_the_host() {
    let machine = scratch(CONFIG).start(Platform::Qemu10);
    let [shared, live, fixed] =
        ["shared", "host", "fixed"].map(|name| Folder { machine: &machine, name });
    each_sees_what_the_other_does(&shared);
    memory::keeps_owners_runs_programs_and_fills_up(&shared);
    each_sees_what_the_other_does(&live);
    host::sees_and_is_seen(&live);
    host::is_all_that_a_guest_reaches(&live, &fixed);
    host::is_not_added_to_a_running_machine(&machine);
    memory::gets_back_what_a_partition_held(&shared);
    are_mounted_again_after_a_crash_of_the_supervisor([&shared, &live]);
}

#[test]
#[ignore = "slow"]
fn files_outlive_the_supervisor_and_a_restart_of_their_partition() {
    let machine = scratch(CONFIG).start(Platform::Qemu7);
    let [shared, live] = ["shared", "host"].map(|name| Folder { machine: &machine, name });
    shared.run("new", "echo kept > file");
    machine.cloison(&["restart", "supervisor"]).exits(0);
    machine.cloison(&["restart", "old"]).exits(0);
    assert_eq!(shared.run("old", "cat file"), "kept\n");
    assert_eq!(live.run("old", "cat greeting"), "from the host\n");
}

#[test]
fn a_folder_of_the_host_must_exist_and_cannot_be_bundled() {
    let missing = scratch(&CONFIG.replace("\"live\"", "\"absent\""));
    missing.cloison(&["check", Scratch::CONFIG]).exits(2).reports("absent as folder host");
    let bundled = scratch(CONFIG).cloison(&["bundle", Scratch::CONFIG, "-o", "out"]);
    bundled.exits(2).reports("only `cloison run` can serve");
}
