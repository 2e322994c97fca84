//! Lends out the memory that is plugged into the supervisor. No byte is lent twice, or unplugged while
//! it is lent.

use crate::hypercalls::Hypercalls;
use alloc::{boxed::Box, collections::BTreeMap};
use cloison_abi::hypercall::{Call, Error};
use cloison_abi::machine::HIGH_RAM;
use cloison_abi::{BLOCK_SIZE, GuestPhys, PartitionId};
use cloison_supervisor::{Annex, Elastic};
use core::ops::{Deref, DerefMut};
use core::{mem, slice, sync::atomic::AtomicU64};
use spin::mutex::SpinMutex;

/// The end of each loan, by its start. No interrupt handler takes the lock.
static LOANS: SpinMutex<BTreeMap<u64, u64>> = SpinMutex::new(BTreeMap::new());

struct Loan {
    start: u64,
    size: usize,
}

impl Loan {
    fn new(GuestPhys(start): GuestPhys, size: u64) -> Result<Self, Error> {
        let end = unlent(start, size)?;
        for block in start / BLOCK_SIZE..end.div_ceil(BLOCK_SIZE) {
            Hypercalls.find_memory(PartitionId::SUPERVISOR, GuestPhys(block * BLOCK_SIZE))?;
        }
        let size = size.try_into().or(Err(Error::Invalid))?;
        LOANS.lock().extend((size != 0).then_some((start, end)));
        Ok(Self { start, size })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if self.size != 0 {
            LOANS.lock().remove(&self.start);
        }
    }
}

impl Deref for Loan {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        // SAFETY: the range is RAM beyond the heap, which only this loan reaches while it lasts.
        unsafe { slice::from_raw_parts(self.start as *const u8, self.size) }
    }
}

impl DerefMut for Loan {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { slice::from_raw_parts_mut(self.start as *mut u8, self.size) }
    }
}

/// The end of a range, if that lies beyond the base RAM and no loan overlaps it.
fn unlent(start: u64, size: u64) -> Result<u64, Error> {
    let end = start.checked_add(size).filter(|_| start >= HIGH_RAM.0).ok_or(Error::Invalid)?;
    match LOANS.lock().range(..end).next_back() {
        Some((_, &last)) if last > start => Err(Error::Taken),
        _ => Ok(end),
    }
}

pub fn bytes(address: GuestPhys, size: u64) -> Result<Annex, Error> {
    Ok(Annex(Box::new(Loan::new(address, size)?)))
}

pub fn words(address: GuestPhys, size: u64) -> Result<&'static [AtomicU64], Error> {
    let loan = mem::ManuallyDrop::new(Loan::new(address, size)?);
    let start =
        Some(loan.start as *const AtomicU64).filter(|it| it.is_aligned()).ok_or(Error::Invalid)?;
    // SAFETY: as for a loan's bytes, and this one never ends.
    Ok(unsafe { slice::from_raw_parts(start, loan.size / size_of::<AtomicU64>()) })
}

pub fn unplug(address: GuestPhys, size: u64) -> Result<(), Error> {
    unlent(address.0, size)?;
    Hypercalls
        .request(Call::UnplugMemory, [PartitionId::SUPERVISOR.0.into(), address.0, size])
        .map(drop)
}
