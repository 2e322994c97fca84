//! A real PCI function as its owner sees it: BARs that are mapped, and configuration that is mediated.

use super::msi::{Context, Msi, Msix};
use crate::device::Pci;
use crate::partition::{Operation, Partition};
use crate::{arch, machine::Machine};
use cloison_abi::hypercall::Error;
use cloison_abi::machine::{PCI_WINDOW_64, PCI_WINDOW_64_SIZE, served};
use cloison_abi::{ApicId, GuestPhys, HostPhys, PAGE_SIZE, channel};
use cloison_guard::device::{self as guard, Word};
use cloison_hypervisor_core::paging::{Access, Tlb};
use cloison_hypervisor_core::pci::{BAR_64, BAR_PREFETCHABLE, Bars, WordWrite, command, find_room};
use core::ops::Range;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// Smaller BARs stay below 4 GiB, where firmware and 32-bit guests can reach them.
const LARGE_BAR: u64 = 32 << 20;
/// The parts of the guest's two windows that virtual devices leave free.
const WINDOWS: [Range<u64>; 2] = [
    channel::REGISTERS.0 + PAGE_SIZE..served::REGISTERS.0,
    channel::WINDOW.0 + channel::WINDOW_SIZE..PCI_WINDOW_64.0 + PCI_WINDOW_64_SIZE,
];

pub struct Function {
    pci: &'static Pci,
    pub slot: u8,
    /// The guest's addresses for the pages of each of the function's BARs.
    places: [Range<u64>; 6],
    bars: Bars,
    /// It has been hot-plugged, and its BARs are not mapped yet. Linux chooses their addresses anew.
    movable: bool,
    has_intx: bool,
    interrupt_line: AtomicU32,
    msi: Msi,
    msix: Msix,
    /// The TSC until which a reset by the guest runs. Meanwhile the function seems to be absent, since
    /// what it answers then must never be written back to it.
    resetting: Option<u64>,
}

impl Function {
    /// Places its BARs clear of those of the `others`.
    pub fn new<'a>(
        pci: &'static Pci,
        (slot, pin): (u8, Option<u8>),
        movable: bool,
        others: impl Iterator<Item = &'a Self> + Clone,
    ) -> Result<Self, Error> {
        let (mut places, mut bars) = ([const { 0..0 }; 6], Bars::default());
        for (position, bar) in pci.function.bars.iter().enumerate() {
            let size = bar.size.max(PAGE_SIZE);
            let offset = bar.address.0 % PAGE_SIZE;
            (!movable || offset == 0).then_some(()).ok_or(Error::Denied)?;
            let is_large = !bar.flags & (BAR_64 | BAR_PREFETCHABLE) == 0 && size >= LARGE_BAR;
            let window = WINDOWS[usize::from(is_large)].clone();
            let taken = others.clone().flat_map(|other| other.places.clone()).chain(places.clone());
            let start = find_room(window, size, taken).ok_or(Error::Exhausted)?;
            places[position] = start..start + size;
            let shown = if movable { size } else { bar.size };
            bars = bars.with(bar.index.into(), GuestPhys(start + offset), shown, bar.flags);
        }
        let (msi, msix) = (
            Msi::default(),
            Msix::new(pci.function.msix.as_ref().map_or(0, |table| table.vectors))?,
        );
        Ok(Self {
            pci,
            slot,
            places,
            bars,
            movable,
            has_intx: pin.is_some(),
            interrupt_line: u32::from(pin.unwrap_or(0)).into(),
            msi,
            msix,
            resetting: None,
        })
    }

    /// The guest's address of each BAR's first page, with the real pages.
    fn windows(&self) -> impl Iterator<Item = (u64, Range<u64>)> {
        self.places
            .iter()
            .zip(&self.pci.function.bars)
            .map(|(place, bar)| (place.start, bar.pages()))
    }

    /// Maps all but the pages of the MSI-X table.
    pub fn map(&self, partition: &Partition) -> Result<(), Error> {
        let hole = self.pci.function.msix.as_ref().map_or(0..0, |table| table.pages.clone());
        self.windows().try_for_each(|(place, real)| {
            let inside = |address: u64| address.clamp(real.start, real.end);
            [real.start..inside(hole.start), inside(hole.end)..real.end].into_iter().try_for_each(
                |part| {
                    partition.map(
                        GuestPhys(place + (part.start - real.start)),
                        HostPhys(part.start),
                        part.end - part.start,
                        Access::Device,
                    )
                },
            )
        })
    }

    /// Maps the BARs where the guest has put them, for good, once all of them lie in its windows. If
    /// it has put one over another of its own, only it suffers.
    fn settle_down(&mut self, partition: &Partition) {
        let mut places = self.places.clone();
        for (place, bar) in places.iter_mut().zip(&self.pci.function.bars) {
            let start = self.bars.address(bar.index).0;
            *place = start..start.saturating_add(place.end - place.start);
            if !WINDOWS.iter().any(|window| window.start <= place.start && place.end <= window.end)
            {
                return;
            }
        }
        (self.places, self.movable) = (places, false);
        let _ = self.map(partition);
    }

    pub fn unmap(&self, partition: &Partition, tlb: &mut impl Tlb) {
        for place in self.places.iter().filter(|place| !self.movable && !place.is_empty()) {
            partition.space.unmap(place.start, place.end - place.start, tlb);
        }
    }

    /// Turns off the interrupts that lead to `cpu`, which its partition no longer owns.
    pub fn avoid(&mut self, machine: &Machine, partition: &Partition, cpu: ApicId) {
        // The reset turns its interrupts off, and it must not be touched until that has ended.
        let context =
            (!self.is_resetting()).then_some(Context { machine, partition, pci: self.pci });
        self.msi.avoid(context, cpu);
        self.msix.avoid(context, cpu);
    }

    /// Where `address` lies in the pages of the MSI-X table, if it does.
    pub fn trapped(&self, address: GuestPhys) -> Option<u64> {
        let pages = &self.pci.function.msix.as_ref().filter(|_| !self.movable)?.pages;
        let within = |(place, real): (u64, Range<u64>)| {
            Some(real.start.checked_add(address.0.checked_sub(place)?)?)
                .filter(|at| real.contains(at))
        };
        self.windows()
            .find_map(within)
            .filter(|real| pages.contains(real))
            .map(|real| real - pages.start)
    }

    fn is_resetting(&mut self) -> bool {
        self.resetting.take_if(|until| arch::tsc() >= *until && self.pci.function.config.answers());
        self.resetting.is_some()
    }

    pub fn access_table_page(
        &mut self,
        machine: &Machine,
        partition: &Partition,
        offset: u64,
        operation: Operation,
    ) -> Option<u64> {
        (!self.is_resetting()).then_some(())?;
        self.msix.access(Context { machine, partition, pci: self.pci }, offset, operation)
    }

    /// The word that holds `offset`. What a write returns is not used.
    pub fn access_config(
        &mut self,
        machine: &Machine,
        partition: &Partition,
        offset: u16,
        operation: Operation,
    ) -> u32 {
        if self.is_resetting() {
            return u32::MAX;
        }
        let (real, at) = (&self.pci.function, offset & !3);
        let Some(write) =
            operation.written.map(|value| WordWrite::new(offset, operation.size, value))
        else {
            return match guard::decide(at, &real.capabilities) {
                Word::ReadOnly(0) => 0,
                Word::ReadOnly(mask) => real.config.read(at) & mask,
                Word::Command => {
                    let pin = if self.has_intx { 0 } else { command::INTX_STATUS };
                    real.config.read(at) & !pin & !if self.movable { command::MEMORY } else { 0 }
                }
                Word::Bar => self.bars.read(at),
                Word::Interrupt => u32::from(self.has_intx) << 8 | self.interrupt_line.load(SeqCst),
                Word::Msi(within) => self.msi.read(real.config.read(at - within), within),
                _ => real.config.read(at),
            };
        };
        let ticks = real.reset_time(write) * (machine.clock.tsc_hz / 1000);
        self.resetting = (ticks > 0).then(|| arch::tsc() + ticks);
        let update = |half: u16, writable: u32| {
            if write.mask & writable != 0 {
                real.config.update_half(at + half, |word| write.merge(word, writable));
            }
        };
        match guard::decide(at, &real.capabilities) {
            Word::LowHalf(writable) => update(0, writable),
            Word::HighHalf(writable) => update(2, writable),
            Word::Command => {
                // The guest may have reset the function, which loses its BARs and enables its pin.
                let writable = guard::command(self.has_intx);
                real.restore(write.merge(
                    real.config.read(at) & writable | command::INTX_DISABLE & !writable,
                    writable,
                ));
                if self.movable && write.value & command::MEMORY != 0 {
                    self.settle_down(partition);
                }
            }
            Word::Bar if self.movable => self.bars.relocate(write),
            Word::Bar => self.bars.write(write),
            Word::Interrupt => write.apply(&self.interrupt_line, 0xff),
            Word::Msi(within) => {
                self.msi.write(Context { machine, partition, pci: self.pci }, within, write)
            }
            _ => {}
        }
        0
    }
}
