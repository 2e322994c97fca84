//! One partition's memory: its base RAM, and what is plugged in beyond that.
//!
//! Its `target` is what it is meant to have plugged. Whatever it lacks of that has been promised to it,
//! and stays in the reserve until it comes for it.

use crate::Hypervisor;
use crate::reserve::{Claim, Reserve};
use alloc::{collections::BTreeMap, vec::Vec};
use cloison_abi::hypercall::{Error, MAX_MAP_SIZE};
use cloison_abi::machine::{HIGH_RAM, LOW_RAM_END};
use cloison_abi::{BLOCK_SIZE, GuestPhys, PartitionId};
use cloison_plan::{Extent, Partition};
use core::ops::{Range, RangeInclusive};

pub(crate) struct Memory {
    id: PartitionId,
    base: Vec<Extent>,
    base_size: u64,
    pub(crate) growth: Range<GuestPhys>,
    /// By the guest's address. None is longer than one call maps.
    plugged: BTreeMap<GuestPhys, Extent>,
    plugged_size: u64,
    /// Unplugged, and still the partition's until it has settled.
    leaving: Vec<Extent>,
    target: u64,
    /// What the reserve has been told.
    claim: Claim,
}

impl Memory {
    /// It has none yet.
    pub(crate) fn new(id: PartitionId, description: &Partition) -> Self {
        Self {
            id,
            base: Vec::new(),
            base_size: description.base_memory(),
            growth: description.growth(),
            plugged: BTreeMap::new(),
            plugged_size: 0,
            leaving: Vec::new(),
            target: 0,
            claim: Claim::default(),
        }
    }

    /// Gives it clean `extents` as its base RAM, and returns what is left of them.
    pub(crate) fn assign_base(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        extents: &[Extent],
    ) -> Result<Vec<Extent>, Error> {
        let (mut lacking, mut rest) = (self.base_size, Vec::new());
        for mut extent in extents.iter().copied() {
            while extent.size != 0 {
                let most = if lacking == 0 { MAX_MAP_SIZE } else { lacking.min(MAX_MAP_SIZE) };
                let piece = Extent { size: extent.size.min(most), ..extent };
                if lacking == 0 {
                    rest.push(piece);
                } else {
                    hypervisor.assign_memory(self.id, piece.start, piece.size)?;
                    self.base.push(piece);
                    lacking -= piece.size;
                }
                extent = Extent { start: piece.end(), size: extent.size - piece.size };
            }
        }
        Ok(rest)
    }

    /// Learns from the hypervisor what it has. Unless it is `scattered`, the first hole is the end.
    pub(crate) fn find(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        scattered: bool,
    ) -> Result<(), Error> {
        for offset in (0..self.base_size / BLOCK_SIZE).map(|block| block * BLOCK_SIZE) {
            let high = offset.checked_sub(LOW_RAM_END.0).map(|above| HIGH_RAM + above);
            let start = hypervisor.find_memory(self.id, high.unwrap_or(GuestPhys(offset)))?;
            match self.base.last_mut() {
                Some(last) if last.end() == start => last.size += BLOCK_SIZE,
                _ => self.base.push(Extent { start, size: BLOCK_SIZE }),
            }
        }
        for block in 0..self.limit() / BLOCK_SIZE {
            let address = self.growth.start + block * BLOCK_SIZE;
            match hypervisor.find_memory(self.id, address) {
                Ok(start) => self.note_plugged(address, Extent { start, size: BLOCK_SIZE }),
                Err(Error::NotFound) if scattered => {}
                Err(Error::NotFound) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub(crate) fn base_size(&self) -> u64 {
        self.base_size
    }

    /// The most that can be plugged.
    pub(crate) fn limit(&self) -> u64 {
        self.growth.end.0 - self.growth.start.0
    }

    /// The sizes that it may have in all.
    pub(crate) fn limits(&self) -> RangeInclusive<u64> {
        self.base_size..=self.base_size + self.limit()
    }

    pub(crate) fn plugged(&self) -> u64 {
        self.plugged_size
    }

    pub(crate) fn target(&self) -> u64 {
        self.target
    }

    /// The caller has made sure that the reserve can spare what that adds.
    pub(crate) fn set_target(&mut self, reserve: &mut Reserve, target: u64) {
        self.target = target;
        self.tell(reserve);
    }

    /// What is mapped at an address, and for how many bytes from there on without a seam.
    pub(crate) fn mapped_at(&self, address: GuestPhys) -> Option<u64> {
        let low = self.base_size.min(LOW_RAM_END.0);
        let (start, size) = match self.plugged.range(..=address).next_back() {
            Some((&start, extent)) => (start, extent.size),
            None if address >= HIGH_RAM => (HIGH_RAM, self.base_size - low),
            None => (GuestPhys(0), low),
        };
        size.checked_sub(address.0 - start.0).filter(|&rest| rest != 0)
    }

    /// Plugs clean memory that has been set aside.
    pub(crate) fn plug(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        address: GuestPhys,
        extent: Extent,
    ) -> Result<(), Error> {
        hypervisor.plug_memory(self.id, extent.start, extent.size, address)?;
        self.note_plugged(address, extent);
        Ok(())
    }

    fn note_plugged(&mut self, address: GuestPhys, extent: Extent) {
        self.plugged_size += extent.size;
        match self.plugged.range_mut(..address).next_back() {
            Some((&start, below))
                if (start + below.size, below.end()) == (address, extent.start)
                    && below.size + extent.size <= MAX_MAP_SIZE =>
            {
                below.size += extent.size
            }
            _ => _ = self.plugged.insert(address, extent),
        }
    }

    /// Gives all to the reserve, once the partition has been destroyed.
    pub(crate) fn surrender(self, reserve: &mut Reserve) {
        let all = self.base.into_iter().chain(self.plugged.into_values()).chain(self.leaving);
        all.for_each(|extent| reserve.return_memory(extent));
        reserve.revise(self.claim, Claim::default());
    }

    fn tell(&mut self, reserve: &mut Reserve) {
        let held = self.plugged_size + self.leaving.iter().map(|extent| extent.size).sum::<u64>();
        let claim = Claim {
            promised: self.target.saturating_sub(held),
            room: self.limit().saturating_sub(self.target.max(held)),
        };
        reserve.revise(core::mem::replace(&mut self.claim, claim), claim);
    }
}
