//! A partition of `builtin:linux`, seen from outside by the CLI and from inside by its shell.

use cloison_system_tests::{Machine, Outcome};
use serde_json::Value;

pub const M: u64 = 1 << 20;
/// For operations that must succeed, however busy the host is.
pub const PATIENTLY: [&str; 3] = ["--timeout", "280s", "--json"];

/// What Linux prints when hot-plug goes wrong.
const COMPLAINTS: &[&str] =
    &["Call Trace", "BUG:", "ACPI Error", "ACPI BIOS", "Eject incomplete", "cloison-agent:"];

#[track_caller]
pub fn assert_no_complaint(machine: &Machine, partition: &str) {
    let console = machine.logs(partition);
    let complaint = console.lines().find(|line| COMPLAINTS.iter().any(|it| line.contains(it)));
    assert_eq!(complaint, None);
}

/// Runs an operation that must complete.
#[track_caller]
pub fn complete(machine: &Machine, command: &[&str]) {
    let outcome = machine.cloison(&[command, &PATIENTLY].concat()).json();
    assert_eq!(outcome["ending"], "completed", "{outcome:#}");
}

/// The JSON of an operation that must fall short.
#[track_caller]
pub fn shortfall(outcome: &Outcome) -> Value {
    serde_json::from_str(&outcome.exits(1).stdout).unwrap_or_else(|_| panic!("{outcome}"))
}

pub struct Linux<'a> {
    pub machine: &'a Machine,
    pub name: &'a str,
    /// The bytes of its base RAM that `MemTotal` leaves out.
    reserved: u64,
}

impl<'a> Linux<'a> {
    /// Waits until it has booted and has taken all its memory.
    #[track_caller]
    pub fn booted(machine: &'a Machine, name: &'a str, memory: u64) -> Self {
        let mut linux = Self { machine, name, reserved: 0 };
        linux.sh("true");
        linux.resize(&["--memory", &format!("{}M", memory / M)]);
        linux.reserved = memory - linux.total();
        assert!(linux.reserved < 96 * M, "{} bytes are missing", linux.reserved);
        linux
    }

    /// Runs a script that must succeed, and returns what it prints.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.machine.exec(self.name, &format!("set -e\n{script}")).exits(0).stdout.trim().into()
    }

    #[track_caller]
    pub fn resize(&self, options: &[&str]) {
        complete(self.machine, &[&["resize", self.name], options].concat());
    }

    #[track_caller]
    pub fn total(&self) -> u64 {
        self.sh("awk '/MemTotal/ { print $2 }' /proc/meminfo").parse::<u64>().unwrap() << 10
    }

    /// The hypervisor and Linux agree on this size, and each CPU runs a process and wakes it.
    #[track_caller]
    pub fn assert_size(&self, cpus: usize, memory: u64) {
        let listed = self.machine.ps(self.name);
        assert_eq!(listed["cpus"].as_array().unwrap().len(), cpus, "{listed:#}");
        assert_eq!(listed["memory"], memory, "{listed:#}");
        let script = "for cpu in $(awk '/^processor/ { print $3 }' /proc/cpuinfo); do
                          taskset -c $cpu usleep 1000
                      done
                      nproc";
        assert_eq!(self.sh(script), cpus.to_string());
        assert_eq!(self.total() + self.reserved, memory);
    }

    /// Writes noise to a file in RAM, which [`check_data`](Self::check_data) then covers.
    #[track_caller]
    pub fn write_data(&self, name: &str, size: u64) {
        self.sh(&format!(
            "[ -d /data ] || {{ mkdir /data; mount -t tmpfs -o size=4g data /data; }}
             head -c {size} /dev/urandom > /data/{name}
             md5sum /data/{name} >> /data/sums"
        ));
    }

    #[track_caller]
    pub fn check_data(&self) {
        self.sh("md5sum -c /data/sums");
    }

    /// Runs `work` while two processes keep copying and comparing a file of the data.
    #[track_caller]
    pub fn under_load(&self, file: &str, work: impl FnOnce()) {
        let script = format!(
            "set -e
             echo working
             until [ -e /data/stop ]; do cp /data/{file} /data/$$; cmp /data/{file} /data/$$; done
             rm /data/$$"
        );
        let command = ["exec", self.name, "--", "sh", "-c", &script];
        let mut load = [(); 2].map(|()| self.machine.spawn(&command, b""));
        load.iter_mut().for_each(|process| process.wait_for("working"));
        work();
        self.sh("touch /data/stop");
        load.into_iter().for_each(|process| _ = process.finish().exits(0));
        self.sh("rm /data/stop");
    }
}
