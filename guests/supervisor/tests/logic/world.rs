//! A rig whose guests play their part, and the checks that what the supervisor says is true.

use crate::fake::{Machine, owned};
use crate::fake_devices::Device;
use crate::players::{Manner, Player};
use crate::rig::{KERNEL, LINUX, MIB, Rig};
use cloison_abi::machine::HIGH_RAM;
use cloison_abi::status::{Activity, Ownership, PartitionState, Standing};
use cloison_abi::{BLOCK_SIZE, CpuId, DeviceId, GateId, PartitionId};
use cloison_board::Subject;
use cloison_plan::{Cpus, Partition, Selector, System, Uart};
use cloison_protocol::{
    self as protocol, Amount, Ending, Error, Outcome, Reply, Request, RequestId, Resize, Terms,
    Usage, VERSION,
};
use cloison_supervisor::Next;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub const TERMS: Terms = Terms { timeout_ms: 300, force: false };
pub const FORCE: Terms = Terms { force: true, ..TERMS };
/// In the order of their numbers. `left` and `right` are one group.
pub const DEVICES: [&str; 5] = ["nic", "left", "right", "spare", "serial"];

/// It has 12 MiB, and may have from 8 to 24.
pub fn elastic(name: &str, cpus: u16) -> Partition {
    let kernel = if name == "linux" { LINUX } else { KERNEL };
    let mut partition = Partition::new(name, Cpus::Count(cpus), 12 * MIB, kernel);
    (partition.min_memory, partition.max_memory) = (Some(8 * MIB), Some(24 * MIB));
    partition
}

/// `a` has two CPUs and the NIC, `b` has `left`, `linux` has two CPUs, and `fixed` has the UART.
pub fn system() -> System {
    let fixed = Partition::new("fixed", Cpus::Count(1), 4 * MIB, KERNEL);
    let mut system =
        System::new(vec![elastic("a", 2), elastic("b", 1), elastic("linux", 2), fixed], vec![]);
    let selector = |Device { status, .. }: &Device| {
        Uart::at(status.port).map_or(Selector::Address(status.address), Selector::Uart)
    };
    let selectors = DEVICES.into_iter().zip(machine().devices);
    system.devices = selectors
        .map(|(name, device)| cloison_plan::Device::new(name, selector(&device)))
        .collect();
    for (index, device) in [(0, "nic"), (1, "left"), (3, "serial")] {
        system.partitions[index].devices.push(device.into());
    }
    system
}

/// With [`system`] it has two CPUs and 22 MiB to spare.
pub fn machine() -> Machine {
    let mut machine = Machine::new(9, 36);
    let places = [[0, 2, 0], [0, 3, 0], [0, 3, 1], [0, 4, 0]];
    machine.devices =
        (0..).zip(places).map(|(id, place)| Device::pci(id, place, (0x1234, id))).collect();
    machine.devices.push(Device::uart(4, 0x3e8, 4));
    machine.devices.push(Device::pci(5, [0, 9, 0], (0x1234, 9)));
    machine.devices[2].status.group = DeviceId(1);
    machine
}

pub fn resize(
    name: &str,
    cpus: Option<Amount>,
    memory: Option<Amount>,
    partner: Option<&str>,
) -> Resize {
    Resize { partition: name.into(), cpus, memory, partner: partner.map(Into::into) }
}

pub fn move_device(device: &str, to: Option<&str>, terms: Terms) -> Request {
    Request::MoveDevice { device: device.into(), to: to.map(Into::into), terms }
}

pub struct World {
    pub rig: Rig,
    /// With the number of the start that each is running.
    players: BTreeMap<PartitionId, (usize, Player)>,
    manners: BTreeMap<String, Manner>,
    /// Those whose present run has lied or been forced, and may be using what it does not own.
    pub wronged: BTreeSet<String>,
    session: u64,
    /// When the CPU that is [stalled](Self::stall) goes on.
    stalled_until: Option<Duration>,
}

impl World {
    pub fn new() -> Self {
        Self::on(&system(), machine())
    }

    pub fn on(system: &System, mut machine: Machine) -> Self {
        machine.open_books();
        let rig = Rig::on(system, machine);
        assert_eq!(rig.failure(), "");
        let (players, manners, wronged, stalled_until) = Default::default();
        let mut world = Self { rig, players, manners, wronged, session: u64::MAX, stalled_until };
        world.pass(Duration::from_millis(50));
        world
    }

    pub fn behave(&mut self, name: &str, manner: Manner) {
        self.manners.insert(name.into(), manner);
    }

    /// Keeps a CPU in its guest for a while, so that its partition neither stops nor settles.
    pub fn stall(&mut self, cpu: CpuId, time: Duration) {
        self.stalled_until = Some(self.rig.now + time);
        let mut machine = self.rig.machine();
        let Ownership { standing, owner } = machine.cpus[usize::from(cpu.0)].ownership;
        let owner = PartitionId(owner);
        if standing == Standing::Partition as u16
            && machine.guest(owner).status.state == PartitionState::Running as u32
        {
            machine.calls.insert(cpu, GateId(0));
            (machine.elastic.stuck_cpu, machine.elastic.unsettled) = (Some(cpu), Some(owner));
        }
    }

    pub fn id(&self, name: &str) -> PartitionId {
        let index = self.rig.machine().guests.iter().position(|it| it.name.as_str() == name);
        PartitionId(index.unwrap().try_into().unwrap())
    }

    pub fn player(&self, name: &str) -> &Player {
        &self.players[&self.id(name)].1
    }

    /// Lets each running guest do a little, and says whether any did.
    fn play(&mut self) -> bool {
        let (mut any, count) = (false, self.rig.machine().guests.len());
        for id in (0..).map(PartitionId).take(count).skip(1) {
            let (name, state, run) = {
                let mut machine = self.rig.machine();
                let guest = machine.guest(id);
                (guest.name.as_str().to_owned(), guest.status.state, guest.run)
            };
            if state != PartitionState::Running as u32 {
                self.players.remove(&id);
                continue;
            }
            if self.players.get(&id).is_none_or(|player| player.0 != run) {
                self.players.insert(id, (run, Player::boot(&self.rig, id)));
                self.wronged.remove(&name);
            }
            let manner = self.manners.get(&name).copied().unwrap_or_default();
            if let Manner::Lying(_) = manner {
                self.wronged.insert(name);
            }
            any |= self.players.get_mut(&id).unwrap().1.play(&mut self.rig, manner);
        }
        any
    }

    /// Runs until `is_done`, or for `time`.
    pub fn run_until(&mut self, time: Duration, is_done: impl Fn(&Self) -> bool) {
        let end = self.rig.now + time;
        for _ in 0..100_000 {
            let restarts = self.crashes();
            if self.session != restarts {
                self.session = restarts;
                self.rig.send(Request::Hello { version: VERSION, session: restarts });
            }
            if self.stalled_until.take_if(|until| *until <= self.rig.now).is_some() {
                let mut machine = self.rig.machine();
                machine.calls.clear();
                (machine.elastic.stuck_cpu, machine.elastic.unsettled) = (None, None);
                machine.event = true;
            }
            let next = self.rig.step();
            if is_done(self) {
                return;
            }
            if !self.play() && next != Next::Now {
                if self.rig.now >= end {
                    return;
                }
                let guests = self
                    .players
                    .values()
                    .filter_map(|it| it.1.due())
                    .chain(self.stalled_until)
                    .filter(|&due| due > self.rig.now);
                let ours = if let Next::At(due) = next { due.min(end) } else { end };
                self.rig.now = self.rig.now.max(guests.fold(ours, Duration::min));
            }
        }
        panic!("the world never rests");
    }

    pub fn pass(&mut self, time: Duration) {
        self.run_until(time, |_| false);
    }

    pub fn crashes(&self) -> u64 {
        self.rig.machine().elastic.switchboard.restarts.load(Relaxed)
    }

    /// `None` if the supervisor has crashed first.
    pub fn await_reply(&mut self, id: RequestId) -> Option<Result<Reply, Error>> {
        let crashes = self.crashes();
        self.run_until(Duration::from_secs(20), |it| {
            it.rig.replies.contains_key(&id) || it.crashes() != crashes
        });
        let reply = self.rig.replies.remove(&id);
        assert!(reply.is_some() || self.crashes() != crashes, "there is no reply");
        reply
    }

    pub fn ask(&mut self, request: Request) -> Result<Reply, Error> {
        let id = self.rig.send(request);
        self.await_reply(id).unwrap()
    }

    /// Carries out an operation, and checks the state that it leaves.
    pub fn operate(&mut self, request: Request) -> Outcome {
        let reply = self.ask(request);
        let Ok(Reply::Outcome(outcome)) = reply else { panic!("{reply:?}") };
        let all = self.check();
        assert!(outcome.partitions.iter().all(|it| all.contains(it)), "{outcome:?}, but {all:?}");
        outcome
    }

    #[track_caller]
    pub fn complete(&mut self, request: Request) -> Outcome {
        let outcome = self.operate(request);
        assert_eq!(outcome.ending, Ending::Completed);
        outcome
    }

    #[track_caller]
    pub fn roll_back(&mut self, request: Request, words: &str) {
        let before = self.list();
        let ending = self.operate(request).ending;
        assert!(matches!(&ending, Ending::RolledBack(why) if why.contains(words)), "{ending:?}");
        assert_eq!(self.list(), before);
    }

    #[track_caller]
    pub fn fall_short(&mut self, request: Request, words: &str) {
        let ending = self.operate(request).ending;
        assert!(matches!(&ending, Ending::Partial(why) if why.contains(words)), "{ending:?}");
    }

    #[track_caller]
    pub fn refuse(&mut self, request: Request, words: &str) {
        let (before, began) = (self.list(), self.rig.now);
        let reply = self.ask(request);
        assert!(reply.as_ref().is_err_and(|error| error.message.contains(words)), "{reply:?}");
        assert_eq!((self.rig.now, self.check()), (began, before));
    }

    pub fn list(&mut self) -> Vec<protocol::Partition> {
        match self.ask(Request::List) {
            Ok(Reply::List(partitions)) => partitions,
            other => panic!("{other:?}"),
        }
    }

    pub fn get(&mut self, name: &str) -> protocol::Partition {
        self.list().into_iter().find(|it| it.name == name).unwrap()
    }

    /// Its CPUs and its MiB.
    pub fn size(&mut self, name: &str) -> (usize, u64) {
        let partition = self.get(name);
        (partition.cpus.len(), partition.memory / MIB)
    }

    pub fn usage(&mut self) -> Usage {
        let Ok(Reply::Usage(usage)) = self.ask(Request::Usage) else { panic!("no usage") };
        usage
    }

    /// Holds what the supervisor says against the ledger, and returns the partitions.
    pub fn check(&mut self) -> Vec<protocol::Partition> {
        let (all, usage) = (self.list(), self.usage());
        let (mut promised, mut cpus) = (0, 0);
        for partition in &all {
            promised += self.check_partition(partition);
            cpus += partition.cpus.len();
        }
        let machine = self.rig.machine();
        let is_unowned = |it: &&Ownership| {
            [Standing::Free, Standing::Dirty, Standing::Cleaning]
                .iter()
                .any(|&s| **it == owned(s, 0))
        };
        let unowned = machine.blocks.iter().filter(is_unowned).count() as u64 * BLOCK_SIZE;
        assert_eq!(usage.free_memory + promised, unowned, "memory is lost: {all:?}");
        assert_eq!(
            usage.free_cpus as usize + cpus + 1,
            machine.cpus.len(),
            "a CPU is lost: {all:?}"
        );
        let existing =
            machine.guests.iter().filter(|it| it.status.state != PartitionState::Vacant as u32);
        assert_eq!(existing.count(), all.len() + 1);
        all
    }

    /// Returns the bytes that are only promised to it.
    fn check_partition(&self, partition: &protocol::Partition) -> u64 {
        let id = self.id(&partition.name);
        let (machine, own) = (self.rig.machine(), owned(Standing::Partition, id.0));
        let cpus = (0..).zip(&machine.cpus).filter(|(_, it)| it.ownership == own).map(|(n, _)| n);
        assert_eq!(
            BTreeSet::from_iter(cpus),
            partition.cpus.iter().copied().collect(),
            "{partition:?}"
        );

        let mapped = machine.elastic.ram.keys().filter(|it| it.0 == id).count();
        assert_eq!(machine.blocks.iter().filter(|&&it| it == own).count(), mapped, "{partition:?}");
        let promised =
            partition.memory.checked_sub(mapped as u64 * BLOCK_SIZE).expect("it has more");
        assert!(promised == 0 || machine.elastic.mirrors.contains_key(&id), "{partition:?}");

        let devices = || {
            machine
                .devices
                .iter()
                .zip(DEVICES.into_iter().chain(["pci-00-09-0"]))
                .filter(|it| it.0.status.ownership == own)
        };
        let listed = BTreeSet::from_iter(partition.devices.iter().map(String::as_str));
        let held = BTreeSet::from_iter(devices().map(|it| it.1));
        let player = self.players.get(&id).filter(|_| partition.state == protocol::State::Running);
        assert!(
            held == listed || player.is_none() && held.is_subset(&listed),
            "{partition:?}: {held:?}"
        );

        if let Some((_, player)) = player.filter(|_| !self.wronged.contains(&partition.name)) {
            let cpus = partition.cpus.iter().map(|&cpu| Subject::Cpu(cpu.try_into().unwrap()));
            let slots = devices().map(|it| Subject::Slot(it.0.requests.last().unwrap().slot));
            let has = BTreeSet::from_iter(cpus.chain(slots).map(Subject::to_bits));
            assert!(!player.has_given_up, "{partition:?}");
            assert!(player.using.is_subset(&has), "{partition:?} uses {:x?}", player.using);
            let is_mapped = |block: &u64| {
                machine.elastic.ram.contains_key(&(id, HIGH_RAM + block * BLOCK_SIZE))
            };
            assert!(player.blocks.iter().all(is_mapped), "{partition:?} uses {:?}", player.blocks);
        }
        promised
    }

    pub fn is_running(&self, name: &str) -> bool {
        let is_it = |it: &crate::fake::Guest| {
            it.name.as_str() == name && it.status.state == PartitionState::Running as u32
        };
        self.rig.machine().guests.iter().any(is_it)
    }

    /// Fails if a guest has let go of a CPU or a device that it owns, or never heard of it.
    pub fn assert_all_is_in_use(&mut self) {
        for partition in self.list() {
            let functions = partition.devices.iter().filter(|it| *it != "serial").count();
            let player = self.player(&partition.name);
            assert_eq!(player.using.len(), partition.cpus.len() + functions, "{partition:?}");
            assert_eq!(
                player.blocks.len() as u64,
                partition.memory.saturating_sub(8 * MIB) / BLOCK_SIZE
            );
        }
    }

    /// Whether the supervisor has looked at what a CPU is doing.
    pub fn was_sampled(&self, cpu: u16) -> bool {
        self.rig.machine().cpus[usize::from(cpu)].sample.activity != Activity::Parked as u32
    }
}
