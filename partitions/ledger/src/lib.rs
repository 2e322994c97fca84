//! Who owns each CPU, block of memory, device and interrupt line.
//!
//! A resource that has an owner is an [`Owned`] value, which cannot be cloned. Dropping it makes the
//! resource dirty, so an operation that fails halfway unwinds by itself. The only way from dirty to
//! free is a finished [`Cleaning`], so no owner ever finds what the last one left.
//!
//! ```text
//!          claim             drop            begin_cleaning
//!   Free ---------> Owned ---------> Dirty <================> Cleaning
//!    ^                                           drop            |
//!    +-------------------------- finish -------------------------+
//! ```
//!
//! Each step is one compare-and-swap, so any CPU may read the ledger or drop a value without a lock.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod entry;

use alloc::boxed::Box;
use cloison_abi::{BLOCK_SIZE, CpuId, DeviceId, HostPhys};
use core::{marker::PhantomData, ops::Range};
use entry::Entry;
pub use entry::{Owner, State};

/// A kind of resource, whose units are numbered from 0.
pub trait Resource: Copy + 'static {
    /// This unit's number.
    fn index(self) -> usize;
    /// The unit with that number.
    fn from_index(index: usize) -> Self;
}

impl Resource for CpuId {
    fn index(self) -> usize {
        self.0.into()
    }
    fn from_index(index: usize) -> Self {
        Self(u16::try_from(index).unwrap_or(u16::MAX))
    }
}

impl Resource for DeviceId {
    fn index(self) -> usize {
        self.0.into()
    }
    fn from_index(index: usize) -> Self {
        Self(u16::try_from(index).unwrap_or(u16::MAX))
    }
}

/// A real interrupt line, by its global system interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line(pub u32);

impl Resource for Line {
    fn index(self) -> usize {
        self.0 as usize
    }
    fn from_index(index: usize) -> Self {
        Self(u32::try_from(index).unwrap_or(u32::MAX))
    }
}

/// A block of the machine's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block(usize);

impl Block {
    /// The block that holds `address`.
    pub fn containing(address: HostPhys) -> Self {
        Self(usize::try_from(address.0 / BLOCK_SIZE).unwrap_or(usize::MAX))
    }

    /// Its first byte.
    pub fn address(self) -> HostPhys {
        HostPhys(self.0 as u64 * BLOCK_SIZE)
    }
}

impl Resource for Block {
    fn index(self) -> usize {
        self.0
    }
    fn from_index(index: usize) -> Self {
        Self(index)
    }
}

/// The state that a unit was in, where another was needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unavailable(pub State);

/// What a unit is when the machine boots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It does not exist, or firmware keeps it.
    Absent,
    /// The hypervisor keeps it.
    Hypervisor,
    /// It can be cleaned and assigned.
    Usable,
}

/// One entry for each unit of a resource.
pub struct Ledger<R> {
    entries: Box<[Entry]>,
    resource: PhantomData<R>,
}

impl<R: Resource> Ledger<R> {
    /// A ledger of `count` units. None starts free: firmware and earlier boots leave things behind.
    pub fn new(count: usize, origin: impl Fn(R) -> Origin) -> Self {
        let state = |index| match origin(R::from_index(index)) {
            Origin::Absent => State::Absent,
            Origin::Hypervisor => State::Hypervisor,
            Origin::Usable => State::Dirty,
        };
        Self { entries: (0..count).map(state).map(Entry::new).collect(), resource: PhantomData }
    }

    /// Where `unit` stands.
    #[inline]
    pub fn state(&self, unit: R) -> State {
        self.entries.get(unit.index()).map_or(State::Absent, Entry::get)
    }

    /// How many units, from `first` on, stand as it does. It is 0 past the end of the ledger.
    pub fn run_length(&self, first: R) -> usize {
        let state = self.state(first);
        self.entries.iter().skip(first.index()).take_while(|entry| entry.get() == state).count()
    }

    /// Gives `count` free units to `owner`: all of them, or none.
    pub fn claim(
        &'static self,
        first: R,
        count: usize,
        owner: Owner,
    ) -> Result<Owned<R>, Unavailable> {
        let units = first.index()..first.index().saturating_add(count);
        let entries = self.entries.get(units.clone()).ok_or(Unavailable(State::Absent))?;
        for (taken, entry) in entries.iter().enumerate() {
            if let Err(error) = entry.change(State::Free, State::Owned(owner)) {
                // Nobody has seen these, so they are still clean.
                entries[..taken].iter().for_each(|entry| entry.set(State::Free));
                return Err(error);
            }
        }
        Ok(Owned { ledger: self, units })
    }

    /// Takes a dirty unit in order to clean it.
    pub fn begin_cleaning(&'static self, unit: R) -> Result<Cleaning<R>, Unavailable> {
        let entry = self.entries.get(unit.index()).ok_or(Unavailable(State::Absent))?;
        entry.change(State::Dirty, State::Cleaning)?;
        Ok(Cleaning { entry, unit, outcome: State::Dirty })
    }
}

/// Consecutive units that have an owner. Dropping this makes them dirty.
///
/// ```compile_fail
/// fn twice(cpu: cloison_ledger::Owned<cloison_abi::CpuId>) { let _ = (cpu.clone(), cpu); }
/// ```
#[must_use]
pub struct Owned<R: Resource> {
    ledger: &'static Ledger<R>,
    units: Range<usize>,
}

impl<R: Resource> Owned<R> {
    /// The first unit.
    pub fn first(&self) -> R {
        R::from_index(self.units.start)
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.units.len()
    }

    /// The same units as one value each, so that they can be given up one by one.
    pub fn split(mut self) -> impl Iterator<Item = Self> {
        let ledger = self.ledger;
        core::iter::from_fn(move || {
            // The closure takes all of `self`, so the units that are never asked for become dirty.
            let rest = &mut self;
            rest.units.next().map(|unit| Self { ledger, units: unit..unit + 1 })
        })
    }
}

impl<R: Resource> Drop for Owned<R> {
    fn drop(&mut self) {
        self.ledger.entries[self.units.clone()].iter().for_each(|entry| entry.set(State::Dirty));
    }
}

/// The sole right to clean one unit. Dropping this unfinished leaves the unit dirty.
#[must_use]
pub struct Cleaning<R> {
    entry: &'static Entry,
    unit: R,
    outcome: State,
}

impl<R: Resource> Cleaning<R> {
    /// The unit to clean.
    pub fn unit(&self) -> R {
        self.unit
    }

    /// Declares that nothing of the last owner is left, which makes the unit free.
    pub fn finish(mut self) {
        self.outcome = State::Free;
    }
}

impl<R> Drop for Cleaning<R> {
    fn drop(&mut self) {
        self.entry.set(self.outcome);
    }
}
