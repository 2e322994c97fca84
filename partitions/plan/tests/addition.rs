//! Partitions that are added to a running machine.

use cloison_abi::channel::{SLOTS, WINDOW_SIZE};
use cloison_abi::{CpuId, HostPhys, PartitionId};
use cloison_plan::*;

const M: u64 = 1 << 20;
const OLD: PartitionId = PartitionId(7);

/// It has the partition `old` with these places, the channel `wire` and the gate `store`.
struct Machine(Vec<Place>);

impl Running for Machine {
    fn partition(&self, name: &str) -> Option<PartitionId> {
        (name == "old").then_some(OLD)
    }

    fn places(&self, partition: PartitionId) -> Vec<Place> {
        if partition == OLD { self.0.clone() } else { Vec::new() }
    }

    fn has_channel(&self, name: &str) -> bool {
        name == "wire"
    }

    fn has_gate(&self, name: &str) -> bool {
        name == "store"
    }
}

fn system(channels: Vec<Channel>) -> System {
    System::new(vec![Partition::new("new", Cpus::Count(1), 4 * M, ImageId(0))], channels)
}

fn add(system: &System, free: u64, places: &[Place]) -> Result<Plan, String> {
    let inventory = Inventory::new([CpuId(3)], [Extent { start: HostPhys(0), size: free }]);
    plan_addition(system, &inventory, &Machine(places.into())).map_err(|it| it.to_string())
}

fn ends(channel: &ChannelPlan) -> Vec<(Owner, usize, usize, u64)> {
    channel.ends.iter().map(|end| (end.owner, end.position, end.slot, end.offset)).collect()
}

#[test]
fn a_new_channel_takes_the_first_gap_of_a_running_peer_and_skips_an_absent_one() {
    let places = [(0, 2 * M), (2, 12 * M), (3, 6 * M)];
    let places = places.map(|(slot, offset)| Place { slot, offset, size: 4096 });
    let system = system(vec![Channel::new("c", ["later", "old", "new"], 3 * M)]);
    let plan = add(&system, 8 * M, &places).unwrap();
    let expected = [(Owner::Running(OLD), 1, 1, 8 * M), (Owner::Partition(0), 2, 0, 2 * M)];
    assert_eq!(ends(&plan.channels[0]), expected);
}

#[test]
fn what_the_machine_has_is_joined_and_takes_no_memory() {
    let mut system = system(vec![Channel::new("wire", ["old", "new"], 64 * M)]);
    system.gates.push(Gate::new("store", "old", ImageId(0), &["old", "new"]));
    let plan = add(&system, 4 * M, &[]).unwrap();
    assert_eq!(ends(&plan.channels[0]), [(Owner::Partition(0), 1, 0, 2 * M)]);
    let counts: Vec<_> =
        plan.gates[0].channels().map(|it| (it.ends.len(), it.memory.size)).collect();
    assert_eq!(counts, [(0, 0), (0, 0), (0, 0), (1, 0)]);
}

#[test]
fn refusals_name_the_cause() {
    let joined = system(vec![Channel::new("c", ["old", "new"], 4096)]);
    let refusal = |system: &System, free, places: &[Place]| add(system, free, places).unwrap_err();
    assert_eq!(
        refusal(&joined, 4 * M, &[]),
        "Creating new takes 6M of memory, and the machine has 4M free. Shrink or destroy another \
         partition, or ask for less."
    );
    let full = (0..SLOTS).map(|slot| Place { slot, offset: (slot as u64 + 1) * 2 * M, size: M });
    let wide = Place { slot: 0, offset: 2 * M, size: WINDOW_SIZE - 2 * M };
    for places in [full.collect(), vec![wide]] {
        assert!(refusal(&joined, 8 * M, &places).starts_with("There is no room for c in old"));
    }

    let mut other = system(vec![]);
    other.partitions[0].cpus = Cpus::Count(2);
    assert!(refusal(&other, 8 * M, &[]).contains("takes 2 CPUs, and the machine has 1 free"));
    other.gates.push(Gate::new("g", "new", ImageId(0), &["old"]));
    assert!(refusal(&other, 8 * M, &[]).starts_with("The new gate g has the caller old"));
    other = system(vec![]);
    other.partitions[0].name = "old".into();
    assert!(refusal(&other, 8 * M, &[]).contains("`cloison destroy old`"));
    other = system(vec![Channel::new("c", ["new", "no name"], 4096)]);
    assert!(refusal(&other, 8 * M, &[]).contains("cannot be a name"));
}

#[test]
fn a_selection_keeps_what_its_partitions_use() {
    let mut whole =
        system(vec![Channel::new("c", ["new", "b"], M), Channel::new("d", ["b", "x"], M)]);
    whole.partitions.push(Partition::new("b", Cpus::Count(1), 4 * M, ImageId(0)));
    whole.gates.push(Gate::new("g", "b", ImageId(0), &["x"]));
    assert!(whole.clone().select(&["typo".into()]).is_err());
    assert_eq!(whole.select(&["new".into()]), Ok(system(vec![Channel::new("c", ["new", "b"], M)])));
}
