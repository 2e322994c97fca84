//! Partitions in the journal, and the way back from there.

use super::{Fate, Life, Order, Partition};
use crate::agent::Agent;
use crate::channels::Channels;
use crate::images::{Images, Origin};
use crate::journal::{Journal, Topic};
use crate::load::Guest;
use crate::managers::Manager;
use crate::resize::{Estate, Holdings};
use crate::{Hypervisor, Ring};
use alloc::{collections::BTreeMap, string::String, vec, vec::Vec};
use cloison_abi::hypercall::Error;
use cloison_abi::status::PartitionState;
use cloison_abi::{Name, PartitionId};
use cloison_bundle::{system_from_json, system_to_json};
use cloison_plan::System;
use cloison_protocol::Stop;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Description {
    /// Higher for a later partition.
    rank: u64,
    /// A system of this partition alone.
    json: String,
    kernel: Origin,
    initrd: Option<Origin>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    fate: Fate,
    order: Option<Order>,
    running: bool,
    restarting: bool,
    restarts: u32,
    stop: Option<Stop>,
    earlier_crash: Option<Stop>,
}

/// A partition that both the journal and the hypervisor have.
pub(crate) struct Survivor<'a> {
    pub(crate) id: PartitionId,
    rank: u64,
    guest: Guest<'a>,
    record: Record,
}

/// Stages the removal of a partition's records.
pub(crate) fn forget(journal: &mut Journal, id: PartitionId) {
    journal.remove(Topic::Description, id.0);
    journal.remove(Topic::Life, id.0);
}

impl<'a> Survivor<'a> {
    /// All of them, oldest first, and a rank that is higher than any of theirs.
    pub(crate) fn all(
        hypervisor: &mut impl Hypervisor,
        journal: &mut Journal,
        images: &mut Images<'a>,
    ) -> Result<(Vec<Self>, u64), Error> {
        let (mut all, mut records) = (Vec::new(), BTreeMap::from_iter(journal.read(Topic::Life)));
        for (number, Description { rank, json, kernel, initrd }) in journal.read(Topic::Description)
        {
            let id = PartitionId(number);
            if hypervisor.partition(id)?.state == PartitionState::Vacant as u32 {
                forget(journal, id);
                continue;
            }
            let description = system_from_json(&json).ok().and_then(|mut it| it.partitions.pop());
            let (description, record) =
                description.zip(records.remove(&number)).ok_or(Error::Invalid)?;
            let kernel = images.recover(hypervisor, kernel)?;
            let initrd = initrd.map(|initrd| images.recover(hypervisor, initrd)).transpose()?;
            all.push(Self { id, rank, guest: Guest::new(description, kernel, initrd), record });
        }
        all.sort_by_key(|survivor| survivor.rank);
        let next = all.last().map_or(0, |last| last.rank + 1);
        Ok((all, next))
    }
}

impl<'a, R: Ring> Partition<'a, R> {
    /// Stages the record of what it is.
    pub(crate) fn describe(&self, journal: &mut Journal, rank: u64) {
        let Guest { description, kernel, initrd, .. } = &self.guest;
        let json = system_to_json(&System::new(vec![description.clone()], Vec::new()));
        let (kernel, initrd) = (kernel.origin, initrd.as_ref().map(|initrd| initrd.origin));
        journal.put(Topic::Description, self.id.0, &Description { rank, json, kernel, initrd });
    }

    /// Stages the record of where it is in its life.
    pub(crate) fn save(&self, journal: &mut Journal) {
        let record = Record {
            fate: self.fate,
            order: self.order,
            running: self.is_running(),
            restarting: self.restart_at().is_some(),
            restarts: self.restarts,
            stop: self.stop.clone(),
            earlier_crash: self.earlier_crash.clone(),
        };
        journal.put(Topic::Life, self.id.0, &record);
    }

    /// One that has stopped unnoticed counts as running, until it is looked at.
    pub(crate) fn recover(
        hypervisor: &mut impl Hypervisor<Ring = R>,
        estate: &mut Estate,
        channels: &Channels,
        Survivor { id, guest, record, .. }: Survivor<'a>,
    ) -> Result<Self, Error> {
        let Record { fate, order, running, restarting, restarts, stop, earlier_crash } = record;
        let name = Name::new(&guest.description.name).ok_or(Error::Invalid)?;
        let kind = (&guest.description, guest.boot().is_linux());
        let holdings = Holdings::recover(hypervisor, estate, id, kind)?;
        let mut this = Self {
            fate,
            order,
            restarts,
            stop,
            earlier_crash,
            ..Self::new(id, name, holdings, guest)
        };

        let now = hypervisor.now();
        if !running && hypervisor.partition(id)?.state == PartitionState::Stopped as u32 {
            this.schedule(restarting.then_some(now));
            this.console.mark_stop(hypervisor);
            return Ok(this);
        }
        this.life = Life::Running { since: now };
        this.restarts = restarts.saturating_add((!running && this.stop.is_some()).into());
        let restarts =
            hypervisor.switchboard().restarts.load(core::sync::atomic::Ordering::Relaxed);
        // Its guest may have made a ring unusable, which must not fail the recovery.
        let mut reopen = |name| {
            let view = channels.to_supervisor(id, name)?;
            hypervisor.reopen_ring(view.slot, &view.entry).ok()
        };
        this.agent =
            reopen(cloison_plan::AGENT_CHANNEL).map(|ring| Agent::resume(name, ring, restarts));
        this.manager =
            reopen(cloison_plan::MANAGE_CHANNEL).map(|ring| Manager::new(id, ring, Some(restarts)));
        Ok(this)
    }
}
