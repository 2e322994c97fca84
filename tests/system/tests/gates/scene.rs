//! A machine with an owner of gates and rogues that call them, which perform deeds when told to.
//!
//! `probe` and `bystander` are two gates with the rogue callee's image, and `store` is `builtin:kv`.
//! No deed opens `bystander`, though `alice` may call it.

use cloison_gate_rogues::function;
use cloison_system_tests::{Machine, Platform, Scratch};
use std::fmt::Write;
use std::thread;

pub const CALLER: &[u8] = include_bytes!(env!("CLOISON_ROGUE_CALLER_ELF"));
pub const CALLEE: &[u8] = include_bytes!(env!("CLOISON_ROGUE_CALLEE_ELF"));

/// How calls are made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Vmfunc,
    VmxHypercall,
    SvmHypercall,
}

/// Who calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cast {
    /// `alice`, with two CPUs.
    Alice,
    /// `bob` too, likewise.
    AliceAndBob,
    /// `alice`, for whom `probe` and `store` are direct.
    TrustingAlice,
}

pub struct Scene {
    pub machine: Machine,
    way: Way,
    cast: Cast,
}

pub fn config(cast: Cast) -> String {
    let callers: &[_] = if cast == Cast::AliceAndBob { &["alice", "bob"] } else { &["alice"] };
    let trusting = cast == Cast::TrustingAlice;
    let mut config = String::new();
    for name in ["owner"].iter().chain(callers) {
        let (cpus, trusts) = if *name == "owner" { (1, false) } else { (2, trusting) };
        writeln!(config, "[partition.{name}]\ncpus = {cpus}\nmemory = '4M'").unwrap();
        config += if trusts { "trusts = ['owner']\n" } else { "" };
        config += "kernel = 'caller.elf'\n";
    }
    for (name, image) in [("bystander", "gate.elf"), ("probe", "gate.elf"), ("store", "builtin:kv")]
    {
        writeln!(config, "[gate.{name}]\nowner = 'owner'\nimage = '{image}'").unwrap();
        writeln!(config, "callers = {callers:?}\nbuffer = '4K'").unwrap();
        config += if trusting && name != "bystander" { "direct = ['alice']\n" } else { "" };
    }
    config
}

impl Scene {
    /// Plays `test` with `alice`, who has `probe` open. Then makes sure that no harm has been done.
    pub fn play(way: Way, test: impl FnOnce(&Guest)) {
        let scene = Self::start(way, Cast::Alice);
        let alice = scene.caller("alice", "probe");
        test(&alice);
        alice.expect(&format!("call {} 1 2 3", function::ADD), "0x3 0x3");
        assert_eq!(scene.tally("probe")[1], 0, "the callee has run from elsewhere than its entry");
        assert_eq!(scene.tally("bystander")[1], 0, "another gate has");
    }

    pub fn start(way: Way, cast: Cast) -> Self {
        let platform = if way == Way::SvmHypercall { Platform::Qemu7 } else { Platform::Bochs };
        let scratch = Scratch::new(&config(cast)).file("caller.elf", CALLER);
        Self { machine: scratch.file("gate.elf", CALLEE).start(platform), way, cast }
    }

    /// A partition, once it is ready.
    pub fn guest<'a>(&'a self, name: &'a str) -> Guest<'a> {
        let guest = Guest { scene: self, name };
        guest.answers_from(0, 1);
        guest
    }

    /// The same, with a gate open.
    pub fn caller<'a>(&'a self, name: &'a str, gate: &str) -> Guest<'a> {
        let guest = self.guest(name);
        let (suffix, route) = match self.way {
            Way::Vmfunc if self.cast == Cast::TrustingAlice => ("", "Direct"),
            Way::Vmfunc => ("", "Guarded"),
            Way::VmxHypercall => (" by-hypercall", "Hypercall"),
            Way::SvmHypercall => ("", "Hypercall"),
        };
        guest.expect(&format!("open {gate}{suffix}"), route);
        guest
    }

    /// How often a gate has run from its entry and from its tripwire, as its owner sees it.
    pub fn tally(&self, gate: &str) -> [u64; 2] {
        self.guest("owner").numbers(&format!("tally {gate}"))
    }
}

/// One partition of a scene.
pub struct Guest<'a> {
    pub scene: &'a Scene,
    name: &'a str,
}

impl Guest<'_> {
    fn answers(&self) -> Vec<String> {
        let logs = self.scene.machine.logs(self.name);
        assert!(!logs.contains("panic at"), "{} has panicked", self.name);
        let answers = logs.lines().filter_map(|line| line.strip_prefix('<')?.strip_suffix('>'));
        answers.map(str::to_owned).collect()
    }

    #[track_caller]
    fn answers_from(&self, first: usize, count: usize) -> Vec<String> {
        let mut polls = 0;
        self.scene.machine.wait("an answer", || {
            polls += 1;
            let running = polls % 16 != 0 || self.scene.machine.ps(self.name)["state"] == "running";
            assert!(running, "{} has stopped", self.name);
            self.answers().get(first..first + count).map(<[_]>::to_vec)
        })
    }

    /// Types a line, and keeps the console open while `wait` runs.
    fn perform<T>(&self, line: &str, wait: impl FnOnce() -> T) -> T {
        let line = format!("{line}\n");
        let _console = self.scene.machine.spawn(&["console", self.name], line.as_bytes());
        wait()
    }

    #[track_caller]
    pub fn ask(&self, deed: &str) -> String {
        let earlier = self.answers().len();
        self.perform(deed, || self.answers_from(earlier, 1)).remove(0)
    }

    #[track_caller]
    pub fn numbers<const N: usize>(&self, deed: &str) -> [u64; N] {
        let numbers = self.ask(deed).split(' ').map(|it| it.parse().unwrap()).collect::<Vec<_>>();
        numbers.try_into().unwrap()
    }

    #[track_caller]
    pub fn expect(&self, deed: &str, answer: &str) {
        assert_eq!(self.ask(deed), answer, "the answer to `{deed}`");
    }

    /// Has it perform deeds, each with the answer that it must give.
    #[track_caller]
    pub fn expect_all(&self, script: impl IntoIterator<Item = (String, &'static str)>) {
        let (script, earlier): (Vec<_>, _) = (script.into_iter().collect(), self.answers().len());
        let deeds: Vec<_> = script.iter().map(|(deed, _)| deed.as_str()).collect();
        let answers = self.perform(&deeds.join(";"), || self.answers_from(earlier, script.len()));
        let wrong: Vec<_> = script.iter().zip(answers).filter(|(it, got)| it.1 != got).collect();
        assert!(wrong.is_empty(), "deed, expected answer and answer: {wrong:#?}");
    }

    /// Has it perform a deed that must stop it.
    #[track_caller]
    pub fn stops_after(&self, deed: &str) {
        self.perform(deed, || self.scene.machine.wait_for_end(self.name));
    }

    /// Has the owner reset, which closes `probe` and opens it again, while this is in a call that
    /// never returns. The call must end, or it would carry on with the new state.
    #[track_caller]
    pub fn is_thrown_out_by_a_reopening(&self) {
        let (scene, [entries, _]) = (self.scene, self.scene.tally("probe"));
        thread::scope(|scope| {
            scope.spawn(|| self.expect(&format!("call {} 1000", function::MEET), "Closed"));
            scene.machine.wait("the call", || (scene.tally("probe")[0] > entries).then_some(()));
            scene.guest("owner").expect("reset", "ready");
        });
        self.expect(&format!("call {}", function::COUNT), "0x3e8 0x0");
    }

    /// Repeats a deed until it gives this answer, since the supervisor acts in its own time.
    #[track_caller]
    pub fn comes_to(&self, deed: &str, answer: &str) {
        self.scene.machine.wait(answer, || (self.ask(deed) == answer).then_some(()));
    }
}
