//! Requests that change which partitions there are, and a picture of the machine to compare.

use crate::fake::{Machine, owned};
use crate::fake_devices::Device;
use crate::rig::*;
use cloison_abi::BLOCK_SIZE;
use cloison_abi::channel::Entry;
use cloison_abi::status::{Ownership, PartitionState, Standing};
use cloison_bundle::{digest, system_to_json};
use cloison_plan::{Channel, Cpus, Gate, ImageId, Opening, Partition, PciId, Selector, System};
use cloison_protocol::{Create, Ending, Error, MAX_UPLOAD_CHUNK, Reply, Request, State, Terms};
use std::{collections::BTreeMap, time::Duration};

pub const TERMS: Terms = Terms { timeout_ms: 30_000, force: false };
/// The bundle lacks this kernel.
pub const FOREIGN: ImageId = ImageId(5);

pub fn foreign_kernel() -> Vec<u8> {
    [images().swap_remove(KERNEL.0), pattern(40_000)].concat()
}

pub fn partition(name: &str) -> Partition {
    Partition::new(name, Cpus::Count(1), 8 * MIB, KERNEL)
}

pub fn gate(name: &str, owner: &str, callers: &[&str]) -> Gate {
    let mut gate = Gate::new(name, owner, GATE, callers);
    gate.state = 3 * MIB;
    gate
}

/// [`system`], in which `a` and `b` call `c`'s `kv`, and `b` owns `log`, which `a` calls.
pub fn with_gates() -> System {
    let mut system = system();
    system.gates = vec![gate("kv", "c", &["a", "b"]), gate("log", "b", &["a"])];
    system
}

/// `b` of [`with_gates`], and `n`, which brings one of everything.
pub fn addition() -> System {
    let mut system = with_gates();
    system.partitions = vec![partition("b"), partition("n")];
    let n = &mut system.partitions[1];
    (n.kernel, n.agent, n.devices) = (FOREIGN, true, vec!["nic".into()]);
    (n.min_memory, n.max_memory) = (Some(6 * MIB), Some(12 * MIB));
    system
        .devices
        .push(cloison_plan::Device::new("nic", Selector::Id(PciId { vendor: 1, device: 1 })));
    system
        .channels
        .extend([Channel::new("fresh", ["a", "n"], 4096), Channel::new("later", ["n", "c"], 4096)]);
    system.channels[2].open = Opening::OnDemand;
    system.gates.extend([gate("adopted", "c", &["n"]), gate("own", "n", &["b"])]);
    system
}

/// It has room for the [`addition`].
pub fn roomy_machine() -> Machine {
    let mut machine = Machine::new(8, 64);
    machine.devices.push(Device::pci(0, [0, 2, 0], (1, 1)));
    machine
}

pub fn roomy(system: &System) -> Rig {
    let mut rig = Rig::on(system, roomy_machine());
    rig.hello(1);
    rig.events.clear();
    rig
}

pub fn create(system: &System) -> Request {
    let partitions = system.partitions.iter().map(|it| it.name.clone()).collect();
    let images =
        images().into_iter().chain([foreign_kernel()]).map(|image| digest(&image)).collect();
    Request::Create(Create { system: system_to_json(system), partitions, images }, TERMS)
}

pub fn destroy(name: &str) -> Request {
    Request::Destroy { partition: name.into(), terms: TERMS }
}

pub fn restart(name: &str) -> Request {
    Request::Restart { partition: name.into(), terms: TERMS }
}

pub fn pieces(bytes: &[u8]) -> Vec<Request> {
    let (image, size) = (digest(bytes), bytes.len() as u64);
    let chunks = (0..).step_by(MAX_UPLOAD_CHUNK).zip(bytes.chunks(MAX_UPLOAD_CHUNK));
    chunks
        .map(|(offset, data)| Request::Upload { image, size, offset, data: data.into() })
        .collect()
}

/// All that a leak or a half-done operation would show in, without addresses and numbers.
#[derive(Clone, Debug, PartialEq)]
pub struct Picture {
    /// The CPUs, blocks and devices of each owner.
    holdings: BTreeMap<String, [usize; 3]>,
    /// Each partition's state in the hypervisor, and its directory.
    guests: BTreeMap<String, (u32, Vec<String>)>,
    /// How many ends each channel has.
    channels: Vec<usize>,
    /// Whether each gate is open, and how many callers it has.
    gates: Vec<(bool, usize)>,
    listed: Vec<(String, State, bool)>,
}

impl Picture {
    pub fn without_order(mut self) -> Self {
        self.listed.sort_by(|one, other| one.0.cmp(&other.0));
        self
    }
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

impl Rig {
    /// Like [`Self::ask`], and no more time passes than it takes.
    pub fn call(&mut self, request: Request) -> Result<Reply, Error> {
        let id = self.send(request);
        for _ in 0..10_000 {
            self.run(Duration::ZERO);
            if let Some(reply) = self.replies.remove(&id) {
                return reply;
            }
            self.now += Duration::from_millis(5);
        }
        panic!("there is no reply");
    }

    pub fn ending(&mut self, request: Request) -> Ending {
        match self.call(request) {
            Ok(Reply::Outcome(outcome)) => outcome.ending,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn complete(&mut self, request: Request) {
        assert_eq!(self.ending(request), Ending::Completed);
    }

    pub fn upload(&mut self, bytes: &[u8]) {
        pieces(bytes).into_iter().for_each(|piece| assert_eq!(self.call(piece), Ok(Reply::Done)));
    }

    pub fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        self.run(time);
        self.now = end;
        self.run(Duration::ZERO);
    }

    pub fn list(&mut self) -> Vec<cloison_protocol::Partition> {
        let Ok(Reply::List(list)) = self.call(Request::List) else { panic!("there is no list") };
        list
    }

    pub fn entry(&self, partition: &str, name: &str) -> Option<Entry> {
        let entries = self.guest(partition).directory.unwrap().entries;
        entries.into_iter().find(|entry| entry.name.as_str() == name)
    }

    /// It also checks that the supervisor counts as free just what the ledger does.
    pub fn picture(&mut self) -> Picture {
        let listed = self.list().into_iter().map(|it| (it.name, it.state, it.restarting)).collect();
        let Ok(Reply::Usage(usage)) = self.call(Request::Usage) else {
            panic!("there is no usage")
        };
        let machine = self.machine();
        let owner = |ownership: Ownership| match Standing::from_number(ownership.standing).unwrap()
        {
            Standing::Free | Standing::Dirty | Standing::Cleaning => "nobody".into(),
            _ if ownership == owned(Standing::Partition, 0) => "supervisor".into(),
            Standing::Partition => machine.guests[usize::from(ownership.owner)].name.to_string(),
            other => format!("{other:?}"),
        };
        let mut holdings = BTreeMap::<String, [usize; 3]>::new();
        let cpus = machine.cpus.iter().map(|cpu| (0, cpu.ownership));
        let devices = machine.devices.iter().map(|device| (2, device.status.ownership));
        for (kind, ownership) in
            cpus.chain(machine.blocks.iter().map(|&block| (1, block))).chain(devices)
        {
            holdings.entry(owner(ownership)).or_default()[kind] += 1;
        }
        let [cpus, blocks, _] = holdings["nobody"];
        assert_eq!(
            (usage.free_cpus as usize, usage.free_memory),
            (cpus, blocks as u64 * BLOCK_SIZE)
        );

        let guests = machine.guests[1..]
            .iter()
            .filter(|it| it.status.state != PartitionState::Vacant as u32);
        let guests = guests.map(|guest| {
            let entries = guest.directory.iter().flat_map(|directory| directory.entries);
            let entries = entries.filter(|entry| entry.name != Default::default()).map(|it| {
                format!(
                    "{} {:?}",
                    it.name,
                    (it.offset, it.size, it.state, it.peer, it.alive, it.opened)
                )
            });
            (guest.name.to_string(), (guest.status.state, entries.collect()))
        });
        let gates = machine.gates.iter().filter(|gate| gate.exists);
        Picture {
            holdings,
            guests: guests.collect(),
            channels: sorted(machine.channels.values().map(|channel| channel.ends.len())),
            gates: sorted(gates.map(|gate| (gate.open, gate.grants.len()))),
            listed,
        }
    }
}
