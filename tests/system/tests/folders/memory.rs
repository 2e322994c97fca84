//! A folder in the supervisor's memory.

use crate::Folder;

const FREE_PAGES: &str = "stat -f -c %f .";

pub fn keeps_owners_runs_programs_and_fills_up(folder: &Folder) {
    let empty = folder.run("old", FREE_PAGES);
    folder.run("old", "cp /bin/busybox echo; chown 12:34 echo");
    assert_eq!(folder.run("new", "./echo ran; stat -c %u:%g echo; rm echo"), "ran\n12:34\n");

    folder.refuses("new", "dd if=/dev/zero of=big bs=1M count=9", "No space left on device");
    assert_eq!(folder.run("old", FREE_PAGES), "0\n");
    folder.run("old", "rm big");
    folder.machine.wait("the pages", || (folder.run("new", FREE_PAGES) == empty).then_some(()));
}

/// It destroys `new`.
pub fn gets_back_what_a_partition_held(folder: &Folder) {
    let empty = folder.run("old", FREE_PAGES);
    let script = "head -c 100000 /dev/zero > held; exec 3< held; setsid sleep 999 >&- 2>&- &";
    folder.run("new", script);
    assert_ne!(folder.run("old", &format!("rm held; {FREE_PAGES}")), empty);
    folder.machine.cloison(&["destroy", "new"]).exits(0);
    assert_eq!(folder.run("old", FREE_PAGES), empty);
}
