//! The memory of disks and folders, which the supervisor plugs into itself.

use crate::annex::{self, STORES};
use crate::reserve::Reserve;
use crate::{Annex, Hypervisor};
use alloc::{format, string::String, vec::Vec};
use cloison_abi::hypercall::{Error, MAX_MAP_SIZE};
use cloison_abi::{BLOCK_SIZE, GuestPhys, PartitionId};
use cloison_plan::services::Service;
use cloison_plan::{Extent, Size};
use core::ops::Range;
use serde::{Deserialize, Serialize};

/// Whole blocks in [`STORES`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Store {
    start: u64,
    size: u64,
    /// How much of it has been plugged.
    plugged: u64,
}

/// The bytes of memory that a service takes.
pub(super) fn size_of(service: &Service) -> u64 {
    match service {
        Service::Disk(disk) => disk.stored(),
        Service::Folder(folder) => folder.stored(),
        Service::Network(_) | Service::Vsock(_) => 0,
    }
}

pub(super) fn refusal(service: &Service) -> impl Fn(Error) -> String {
    move |error| match error {
        Error::Exhausted => format!(
            "Cannot make {service}: it takes {} of memory, and the supervisor has no room for that. \
             Make it smaller, or destroy a partition.",
            Size(size_of(service))
        ),
        _ => crate::platform::refusal("make", &format!("{service}"))(error),
    }
}

/// The addresses that none of `stores` has, in ascending order.
pub(super) fn gaps(stores: impl Iterator<Item = Store>) -> Vec<Range<u64>> {
    let mut stores = Vec::from_iter(stores);
    stores.sort_by_key(|store| store.start);
    let starts = [STORES.start.0].into_iter().chain(stores.iter().map(|it| it.start + it.size));
    let ends = stores.iter().map(|store| store.start).chain([STORES.end.0]);
    starts.zip(ends).map(|(start, end)| start..end).collect()
}

pub(super) fn unplug(hypervisor: &mut impl Hypervisor, range: Range<u64>) -> Result<(), Error> {
    (0..(range.end - range.start).div_ceil(MAX_MAP_SIZE)).try_for_each(|piece| {
        let start = range.start + piece * MAX_MAP_SIZE;
        hypervisor.unplug_own(GuestPhys(start), MAX_MAP_SIZE.min(range.end - start))
    })
}

impl Store {
    /// Finds addresses beside `others`. It has no memory yet.
    pub(super) fn new(size: u64, others: impl Iterator<Item = Self>) -> Result<Self, Error> {
        let gap = gaps(others).into_iter().find(|gap| gap.end - gap.start >= size);
        Ok(Self { start: gap.ok_or(Error::Exhausted)?.start, size, plugged: 0 })
    }

    pub(super) fn is_whole(&self) -> bool {
        self.plugged == self.size
    }

    /// Plugs one more block, and copies that part of `image` to it.
    pub(super) fn fill_some(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        reserve: &mut Reserve,
        image: &[u8],
    ) -> Result<(), Error> {
        let address = GuestPhys(self.start + self.plugged);
        let rest = usize::try_from(self.plugged).ok().and_then(|done| image.get(done..));
        annex::extend(hypervisor, reserve, address)?;
        self.plugged += BLOCK_SIZE;
        if let Some(rest) = rest.filter(|rest| !rest.is_empty()) {
            let mut block = hypervisor.annex(address, BLOCK_SIZE.min(rest.len() as u64))?;
            let length = block.len();
            block.copy_from_slice(&rest[..length]);
        }
        Ok(())
    }

    pub(super) fn lend(&self, hypervisor: &mut impl Hypervisor) -> Result<Annex, Error> {
        hypervisor.annex(GuestPhys(self.start), self.size)
    }

    /// Unplugs it once nobody borrows it, and returns the blocks that it had.
    pub(super) fn remove(self, hypervisor: &mut impl Hypervisor) -> Result<Vec<Extent>, Error> {
        let blocks = (0..self.plugged / BLOCK_SIZE).map(|block| {
            let address = GuestPhys(self.start + block * BLOCK_SIZE);
            let start = hypervisor.find_memory(PartitionId::SUPERVISOR, address)?;
            Ok(Extent { start, size: BLOCK_SIZE })
        });
        let blocks = blocks.collect::<Result<_, Error>>()?;
        unplug(hypervisor, self.start..self.start + self.plugged).map(|()| blocks)
    }
}
