//! Channels in the journal, and the way back from there.

use super::{Backing, Channel, Channels, End, Key, Role};
use crate::Hypervisor;
use crate::journal::{Journal, Topic};
use alloc::{string::String, vec::Vec};
use cloison_abi::channel::{Kind, State};
use cloison_abi::hypercall::Error;
use cloison_abi::status::{Ownership, PartitionState, Standing};
use cloison_abi::{BLOCK_SIZE, ChannelId, HostPhys, Name, PartitionId};
use cloison_plan::Extent;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Record {
    name: String,
    size: u64,
    kind: u8,
    gate_slot: u8,
    between: Vec<String>,
    /// The hypervisor's number for it, and its first block.
    made: Option<(u16, u64)>,
    ends: Vec<EndRecord>,
}

#[derive(Serialize, Deserialize)]
struct EndRecord {
    partition: u16,
    position: usize,
    slot: usize,
    offset: u64,
    hidden: bool,
    open: bool,
    left: bool,
}

impl Channels {
    /// Stages a channel's record.
    pub(crate) fn save(&self, journal: &mut Journal, key: Key) {
        let Channel { backing, name, size, role, between, ends } = &self[key];
        let ends = ends.iter().map(
            |&End { partition, position, slot, offset, hidden, state, left, .. }| {
                let (open, left) = (state == State::Open, left || state == State::Closing);
                EndRecord { partition: partition.0, position, slot, offset, hidden, open, left }
            },
        );
        let record = Record {
            name: name.as_str().into(),
            size: *size,
            kind: role.kind as u8,
            gate_slot: role.gate_slot,
            between: between.clone(),
            made: if let Backing::Made(id, it) = backing { Some((id.0, it.start.0)) } else { None },
            ends: ends.collect(),
        };
        journal.put(Topic::Channel, key.0, &record);
    }

    /// Those of the journal that the ledger confirms, with the ends whose partitions exist. No gate
    /// keeps any yet.
    pub(crate) fn recover(
        hypervisor: &mut impl Hypervisor,
        journal: &mut Journal,
    ) -> Result<Self, Error> {
        let mut this = Self::default();
        for (number, record) in journal.read::<Record>(Topic::Channel) {
            let (key, channel) = (Key(number), Channel::recover(hypervisor, record)?);
            if channel.backing == Backing::None && channel.role.kind != Kind::OnDemand {
                journal.remove(Topic::Channel, number);
                continue;
            }
            this.joined.extend(channel.ends.iter().map(|end| (end.partition, key)));
            this.all.insert(key, channel);
            this.stirred.insert(key);
            // The ids that have been dropped will be used again.
            this.save(journal, key);
        }
        Ok(this)
    }
}

impl Channel {
    fn recover(hypervisor: &mut impl Hypervisor, record: Record) -> Result<Self, Error> {
        let Record { name, size, kind, gate_slot, between, made, .. } = record;
        let (name, kind) = Name::new(&name).zip(Kind::from_number(kind)).ok_or(Error::Invalid)?;
        let role = Role { kind, gate_slot, kept: false };
        let mut this = Self { backing: Backing::None, name, size, role, between, ends: Vec::new() };
        if let Some((owner, start)) = made.map(|(id, start)| (id, HostPhys(start)))
            && hypervisor.memory(start)?.ownership
                == (Ownership { standing: Standing::Channel as u16, owner })
        {
            let memory = Extent { start, size: size.next_multiple_of(BLOCK_SIZE) };
            this.backing = Backing::Made(ChannelId(owner), memory);
        }
        for EndRecord { partition, position, slot, offset, hidden, open, left } in record.ends {
            let partition = PartitionId(partition);
            let status = hypervisor.partition(partition)?;
            if status.state == PartitionState::Vacant as u32 {
                continue;
            }
            let state = match (kind, this.id()) {
                (Kind::Channel, _) => State::Open,
                (Kind::OnDemand, Some(_)) if open => State::Open,
                // It may have been attached, or not yet detached.
                (Kind::OnDemand, Some(id))
                    if hypervisor.detach_channel(id, partition, slot, offset).is_err() =>
                {
                    State::Closing
                }
                _ => State::Closed,
            };
            let running = status.state != PartitionState::Stopped as u32;
            let wanted = running && !hidden && status.open_slots >> slot & 1 != 0;
            let left = left && this.id().is_some();
            this.ends.push(End {
                partition,
                position,
                slot,
                offset,
                hidden,
                running,
                state,
                wanted,
                left,
            });
        }
        Ok(this)
    }
}
