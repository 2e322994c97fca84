//! The partitions and channels of a machine that has booted, and the work of keeping them going.

use crate::channels::Channels;
use crate::console::Chunk;
use crate::gates::Gates;
use crate::outbox::{Outbox, failure};
use crate::partition::Partition;
use crate::partitions::Partitions;
use crate::resize::{Estate, Operations};
use crate::stuck::Watch;
use crate::work::Work;
use crate::{Hypervisor, Next, Ring};
use alloc::{format, vec::Vec};
use cloison_abi::{PartitionId, set::Set, status::PartitionState};
use cloison_protocol::{Error, ErrorKind};
use core::time::Duration;

/// How often the IOMMUs' faults are collected, which is all the time that a device can make the
/// supervisor spend.
const FAULT_PERIOD: Duration = Duration::from_millis(100);

pub(crate) struct Roster<'a, R> {
    pub(crate) partitions: Partitions<'a, R>,
    pub(crate) estate: Estate,
    pub(crate) operations: Operations<Work>,
    pub(crate) channels: Channels,
    pub(crate) gates: Gates<'a>,
    pub(crate) watch: Watch,
    /// The partitions that may be waiting for a restart.
    stopped: Set,
    /// The id from which the next round begins.
    turn: u16,
    collect_at: Duration,
}

impl<'a, R: Ring> Roster<'a, R> {
    pub(crate) fn new(estate: Estate) -> Self {
        Self {
            partitions: Partitions::new(),
            estate,
            operations: Operations::default(),
            stopped: Set::default(),
            channels: Channels::default(),
            gates: Gates::default(),
            watch: Watch::default(),
            turn: 0,
            collect_at: Duration::ZERO,
        }
    }

    pub(crate) fn position(&self, name: &str) -> Result<PartitionId, Error> {
        self.partitions.find(name).ok_or_else(|| {
            let names = self.partitions.iter().map(|partition| partition.name.as_str());
            let names = names.collect::<Vec<_>>().join(", ");
            let message = format!("No partition is named {name:.64}. The partitions are: {names}.");
            failure(ErrorKind::NoSuchPartition, message)
        })
    }

    pub(crate) fn running(&mut self, name: &str) -> Result<&mut Partition<'a, R>, Error> {
        let id = self.position(name)?;
        let partition = &mut self.partitions[id];
        if partition.is_running() { Ok(partition) } else { Err(partition.not_running()) }
    }

    /// Looks at the partitions that the hypervisor's event was about.
    pub(crate) fn scan(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        now: Duration,
        outbox: &mut Outbox,
    ) {
        let events = &hypervisor.switchboard().events;
        for id in events.iter().map(PartitionId) {
            events.remove(id.0);
            let Some(partition) = self.partitions.get_mut(id).filter(|it| it.is_running()) else {
                continue;
            };
            match hypervisor.partition(partition.id) {
                Ok(status) if status.state == PartitionState::Stopped as u32 => {
                    // Its devices' last faults belong in the record of its stop.
                    let collected = partition.has_devices() && hypervisor.collect_faults().is_ok();
                    let newer = collected.then(|| hypervisor.partition(partition.id).ok());
                    let status = newer.flatten().unwrap_or(status);
                    let stop = self.explain_stop(hypervisor, &self.partitions[id], &status);
                    self.watch.forget(id);
                    self.gates.stopped(hypervisor, &mut self.channels, id);
                    self.partitions[id].stopped(hypervisor, &mut self.channels, stop, now, outbox);
                    self.stopped.insert(id.0);
                    self.after_stop(hypervisor, id);
                }
                status => {
                    if let Ok(status) = status {
                        self.channels.note_open_slots(partition.id, status.open_slots);
                    }
                    partition.console.mark_unread();
                    partition.console.feed(hypervisor, outbox);
                }
            }
        }
    }

    /// Collects faults if that is due, and any partition has a device.
    pub(crate) fn watch_faults(&mut self, hypervisor: &mut impl Hypervisor, now: Duration) -> Next {
        if !self.estate.reserve.any_device_is_held() {
            return Next::Idle;
        }
        if self.collect_at <= now {
            // Faults stay blocked whether or not they are collected.
            let _ = hypervisor.collect_faults();
            self.collect_at = now + FAULT_PERIOD;
        }
        Next::At(self.collect_at)
    }

    /// Works on the restart that has been due for longest, if any is. A partition stays stopped
    /// while an operation on it has its turn.
    pub(crate) fn restart_one(
        &mut self,
        hypervisor: &mut impl Hypervisor<Ring = R>,
        now: Duration,
    ) -> Next {
        let waiting = self.stopped.iter().map(PartitionId).filter_map(|id| {
            let Some(due) = self.partitions.get(id).and_then(Partition::restart_at) else {
                self.stopped.remove(id.0);
                return None;
            };
            (!self.operations.is_busy(self.partitions[id].name.as_str())).then_some((due, id))
        });
        match waiting.min() {
            Some((due, id)) if due <= now => {
                let Self { partitions, channels, gates, estate, .. } = self;
                partitions[id].restart(hypervisor, channels, gates, estate, now);
                Next::Now
            }
            other => Next::at(other.map(|(due, _)| due)),
        }
    }

    /// Gives each partition in turn a share of the link, until the outbox is full. The next round
    /// carries on from there.
    pub(crate) fn relay(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        chunk: &mut Chunk,
        now: Duration,
        outbox: &mut Outbox,
    ) -> Next {
        let (mut next, mut round) = (Next::Idle, Vec::from_iter(self.partitions.touched.iter()));
        let earlier = round.partition_point(|&id| id < self.turn);
        round.rotate_left(earlier);
        for id in round {
            if !outbox.has_room_for_output() {
                return Next::Now;
            }
            self.turn = id + 1;
            let mut stays = false;
            if let Some(partition) = self.partitions.get_mut(PartitionId(id)) {
                let more = partition.console.send(hypervisor, chunk, outbox);
                next = next.min(Next::now_if(more));
                if let Some(agent) = &mut partition.agent {
                    next = next.min(agent.relay(now, outbox));
                }
                // A doorbell does not say which agent has rung it.
                stays = more || partition.agent.is_some();
            }
            if !stays {
                self.partitions.touched.remove(id);
            }
        }
        next
    }
}
