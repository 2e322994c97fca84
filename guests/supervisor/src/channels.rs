//! The machine's channels, those that gates are made from included, and the directories that list
//! them.
//!
//! A directory is always built whole from this table, so it cannot drift from it.

mod on_demand;

use crate::Hypervisor;
use alloc::vec::Vec;
use cloison_abi::channel::{DIRECTORY_VERSION, Directory, Entry, Kind, PeerState, State};
use cloison_abi::hypercall::Error;
use cloison_abi::{ChannelId, Name, PartitionId};
use cloison_plan::{ChannelPlan, Extent, Owner};
use zerocopy::FromZeros;

struct End {
    partition: PartitionId,
    slot: usize,
    offset: u64,
    /// Its partition runs or is about to.
    running: bool,
    /// What its directory says.
    state: State,
    /// Its partition was last seen to have the on-demand channel open.
    wanted: bool,
    /// It has given up the memory that the on-demand channel has now.
    left: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Backing {
    None,
    /// These blocks are set aside for it, and so many bytes of them are clean.
    Cleaning(Extent, u64),
    Made(ChannelId),
}

struct Channel {
    backing: Backing,
    /// What it has taken from the reserve, if it opens on demand.
    taken: Option<Extent>,
    name: Name,
    size: u64,
    kind: Kind,
    gate_slot: u8,
    ends: Vec<End>,
}

/// One channel as one of its partitions sees it.
pub(crate) struct View {
    pub(crate) slot: usize,
    pub(crate) entry: Entry,
}

#[derive(Default)]
pub(crate) struct Channels {
    all: Vec<Channel>,
    /// Where the search for a channel to open or close begins.
    turn: usize,
}

impl Channels {
    /// Makes a channel from clean memory, and attaches its ends. `gate_slot` is for a gate's buffer.
    pub(crate) fn create(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        plan: &ChannelPlan,
        (kind, gate_slot): (Kind, u8),
        id_of: impl Fn(Owner) -> PartitionId,
    ) -> Result<ChannelId, Error> {
        let id = hypervisor.create_channel(plan.memory.start, plan.size)?;
        let channel = Channel::new(plan, kind, id_of)?;
        for end in &channel.ends {
            hypervisor.attach_channel(id, end.partition, end.slot, end.offset)?;
        }
        self.all.push(Channel { backing: Backing::Made(id), gate_slot, ..channel });
        Ok(id)
    }

    /// Lists a channel that has no memory until an end opens it.
    pub(crate) fn declare(
        &mut self,
        plan: &ChannelPlan,
        id_of: impl Fn(Owner) -> PartitionId,
    ) -> Result<(), Error> {
        self.all.push(Channel::new(plan, Kind::OnDemand, id_of)?);
        Ok(())
    }

    pub(crate) fn name(&self, id: ChannelId) -> Option<Name> {
        self.all.iter().find(|it| it.backing == Backing::Made(id)).map(|channel| channel.name)
    }

    /// The channels of one partition.
    pub(crate) fn of(&self, partition: PartitionId) -> impl Iterator<Item = View> {
        self.all.iter().filter_map(move |channel| channel.view(partition))
    }

    /// The supervisor's end of the channel to a partition's agent.
    pub(crate) fn to_agent(&self, partition: PartitionId) -> Option<View> {
        self.shared_with(partition).find_map(|channel| channel.view(PartitionId::SUPERVISOR))
    }

    fn shared_with(&self, partition: PartitionId) -> impl Iterator<Item = &Channel> {
        self.all.iter().filter(move |it| it.ends.iter().any(|end| end.partition == partition))
    }

    fn ends_of(&mut self, partition: PartitionId) -> impl Iterator<Item = &mut End> {
        let ends = self.all.iter_mut().flat_map(|channel| &mut channel.ends);
        ends.filter(move |end| end.partition == partition)
    }

    pub(crate) fn publish(
        &self,
        hypervisor: &mut impl Hypervisor,
        partition: PartitionId,
    ) -> Result<(), Error> {
        let mut directory = Directory { version: DIRECTORY_VERSION, ..Directory::new_zeroed() };
        for view in self.of(partition) {
            *directory.entries.get_mut(view.slot).ok_or(Error::Invalid)? = view.entry;
        }
        hypervisor.publish_directory(partition, &directory)
    }

    /// Publishes the directory of each of these ends' partitions once.
    fn tell<'e>(&self, hypervisor: &mut impl Hypervisor, ends: impl Iterator<Item = &'e End>) {
        let mut partitions: Vec<_> = ends.map(|end| end.partition).collect();
        partitions.sort_unstable();
        partitions.dedup();
        for partition in partitions.into_iter().filter(|&it| it != PartitionId::SUPERVISOR) {
            // The same call worked at boot, and one peer's trouble must not keep the news from the rest.
            let _ = self.publish(hypervisor, partition);
        }
    }

    /// Tells a partition's peers, and nobody else, what has become of it. One that starts again
    /// gets its own directory anew.
    pub(crate) fn announce(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        partition: PartitionId,
        state: PeerState,
    ) {
        let running = state == PeerState::Alive;
        self.ends_of(partition).for_each(|end| (end.running, end.wanted) = (running, false));
        let ends = self.shared_with(partition).flat_map(|channel| &channel.ends);
        self.tell(hypervisor, ends.filter(|end| running || end.partition != partition));
    }

    /// Tells the ends of a gate's channels whether it lets calls in.
    pub(crate) fn announce_gate(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        ids: &[ChannelId],
        state: State,
    ) {
        let is_meant = |it: &Channel| ids.iter().any(|&id| it.backing == Backing::Made(id));
        let ends = self.all.iter_mut().filter(|it| is_meant(it)).flat_map(|it| &mut it.ends);
        ends.for_each(|end| end.state = state);
        self.tell(hypervisor, self.all.iter().filter(|it| is_meant(it)).flat_map(|it| &it.ends));
    }
}

impl Channel {
    fn new(
        plan: &ChannelPlan,
        kind: Kind,
        id_of: impl Fn(Owner) -> PartitionId,
    ) -> Result<Self, Error> {
        let ends = plan.ends.iter().map(|end| End {
            partition: id_of(end.owner),
            slot: end.slot,
            offset: end.offset,
            running: true,
            state: if kind == Kind::Channel { State::Open } else { State::Closed },
            wanted: false,
            left: false,
        });
        let (name, ends) = (Name::new(&plan.name).ok_or(Error::Invalid)?, ends.collect());
        Ok(Self {
            backing: Backing::None,
            taken: None,
            name,
            size: plan.size,
            kind,
            gate_slot: 0,
            ends,
        })
    }

    fn view(&self, partition: PartitionId) -> Option<View> {
        let (position, own) = (0..).zip(&self.ends).find(|(_, end)| end.partition == partition)?;
        let mut entry = Entry {
            name: self.name,
            offset: own.offset,
            size: self.size,
            end: position,
            kind: self.kind as u8,
            state: own.state as u8,
            gate_slot: self.gate_slot,
            ..Entry::new_zeroed()
        };
        let mut has_peer = own.state == State::Open;
        if matches!(self.kind, Kind::Channel | Kind::OnDemand) {
            for end in &self.ends {
                entry.alive |= u16::from(end.running && !end.left) << entry.ends;
                entry.opened |= u16::from(end.is_attached()) << entry.ends;
                entry.ends += 1;
            }
            has_peer = entry.alive & !(1 << position) != 0;
        }
        entry.peer = if has_peer { PeerState::Alive } else { PeerState::Gone } as u32;
        Some(View { slot: own.slot, entry })
    }
}

impl End {
    fn is_attached(&self) -> bool {
        matches!(self.state, State::Open | State::Closing)
    }
}
