//! The real devices that a partition owns, and where it finds them in its machine.
//!
//! The lock is shared by nothing but its own CPUs and the supervisor.

mod function;
mod msi;

use super::{AtRest, Operation, Partition, Shootdown};
use crate::device::{Claim, Device, Kind, Wire};
use crate::machine::Machine;
use alloc::vec::Vec;
use cloison_abi::device::{DeviceFlags, DeviceRequest, RequestFlags};
use cloison_abi::hypercall::Error;
use cloison_abi::machine::{pin, slot};
use cloison_abi::{ApicId, GuestPhys};
use cloison_hypervisor_core::{io_apic::EOI, paging::Tlb};
use cloison_ledger::Line;
use function::Function;

struct Assignment {
    /// The virtual pin of its line.
    pin: Option<u8>,
    /// `None` for a UART. It comes before the claim, so its routes go while the device is still owned.
    function: Option<Function>,
    claim: Claim,
}

#[derive(Default)]
pub struct Passthrough {
    assignments: Vec<Assignment>,
    wires: Vec<Wire>,
}

impl Passthrough {
    fn functions(&mut self) -> impl Iterator<Item = &mut Function> {
        self.assignments.iter_mut().filter_map(|assignment| assignment.function.as_mut())
    }
}

impl Partition {
    pub fn assign_device(
        &self,
        machine: &'static Machine,
        device: &'static Device,
        request: DeviceRequest,
    ) -> Result<(), Error> {
        let live = self.is_running() && device.pci().is_some();
        let holdings = if live { self.holdings.lock() } else { self.at_rest()? };
        if !holdings.leaving.devices.is_empty() {
            // A CPU could still find the old device at an address that is to have the new one.
            return Err(Error::Busy);
        }
        let mut passthrough = self.passthrough.lock();
        let flags = RequestFlags::from_bits(request.flags).ok_or(Error::Invalid)?;
        let confined = DeviceFlags::DMA_CONFINED | DeviceFlags::INTERRUPTS_CONFINED;
        if !DeviceFlags::from_bits_truncate(device.facts.flags).contains(confined)
            && !flags.contains(RequestFlags::UNCONFINED)
        {
            return Err(Error::Denied);
        }
        let line = match &device.kind {
            Kind::Uart(uart, line) => Some((*line, uart.pin)),
            _ if !(slot::FIRST_DEVICE..32).contains(&request.slot) => return Err(Error::Invalid),
            _ if self.is_served(request.slot.into())
                || passthrough.functions().any(|other| other.slot == request.slot) =>
            {
                return Err(Error::Taken);
            }
            Kind::Pci(pci) if !flags.contains(RequestFlags::INTX) => {
                pci.function.can_hide_its_pin().then_some(None).ok_or(Error::Denied)?
            }
            _ if pin::INTX.contains(&request.pin) && device.facts.pin != 0 => {
                Some((Line(request.interrupt), request.pin))
            }
            _ => return Err(Error::Invalid),
        };
        passthrough
            .assignments
            .try_reserve(1)
            .and(passthrough.wires.try_reserve(1))
            .map_err(|_| Error::Exhausted)?;

        let wire = match line
            .map(|(line, pin)| (line, pin, passthrough.wires.iter().find(|wire| wire.pin == pin)))
        {
            Some((line, _, Some(shared))) if shared.line() != line => return Err(Error::Taken),
            Some((line, pin, None)) => {
                let level = device.pci().is_some();
                Some(machine.devices.lines.wire(
                    line,
                    self.id,
                    pin,
                    level,
                    level && flags.contains(RequestFlags::ACTIVE_LOW),
                )?)
            }
            _ => None,
        };
        let (claim, pin) = (device.claim(machine, self.id)?, line.map(|line| line.1));
        let others = passthrough.assignments.iter().filter_map(|other| other.function.as_ref());
        let function = device
            .pci()
            .map(|pci| Function::new(pci, (request.slot, pin), live, others))
            .transpose()?;
        if let Some(function) = function.as_ref().filter(|_| !live) {
            function.map(self).inspect_err(|_| function.unmap(self, &mut AtRest))?;
        }
        self.open_ports(device, true);
        passthrough.wires.extend(wire);
        passthrough.assignments.push(Assignment { pin, function, claim });
        Ok(())
    }

    fn open_ports(&self, device: &Device, open: bool) {
        if let Kind::Uart(uart, _) = device.kind {
            (uart.port..uart.port + 8).for_each(|port| self.ports.open(port, open));
        }
    }

    pub fn release_device(&self, machine: &Machine, device: &Device) -> Result<(), Error> {
        let which = |other: &Device| other.id == device.id;
        let count = if self.is_running() && device.pci().is_some() {
            let leaving = &mut self.holdings.lock().leaving.devices;
            leaving.try_reserve(1).map_err(|_| Error::Exhausted)?;
            self.release_devices(which, &mut Shootdown(machine, self), |claim| leaving.push(claim))
        } else {
            self.at_rest().map(|_holdings| self.release_devices(which, &mut AtRest, drop))?
        };
        (count > 0).then_some(()).ok_or(Error::NotFound)
    }

    /// Hands the claim of each device that it loses to `keep`, and counts them.
    pub fn release_devices(
        &self,
        which: impl Fn(&Device) -> bool,
        tlb: &mut impl Tlb,
        mut keep: impl FnMut(Claim),
    ) -> usize {
        let Passthrough { assignments, wires } = &mut *self.passthrough.lock();
        let had = assignments.len();
        for Assignment { function, claim, .. } in
            assignments.extract_if(.., |it| which(it.claim.device))
        {
            claim.device.silence();
            function.inspect(|function| function.unmap(self, tlb));
            self.open_ports(claim.device, false);
            keep(claim);
        }
        wires.retain(|wire| assignments.iter().any(|assignment| assignment.pin == Some(wire.pin)));
        if assignments.is_empty() {
            (*assignments, *wires) = Default::default();
        }
        had - assignments.len()
    }

    /// Returns when its devices see its RAM as that is mapped now.
    pub(super) fn flush_devices(&self, machine: &Machine) {
        let passthrough = self.passthrough.lock();
        passthrough.assignments.iter().for_each(|it| it.claim.device.rebind(machine, self.id));
    }

    /// Returns when none of its devices can interrupt `cpu`, which it no longer owns.
    pub(super) fn close_routes(&self, machine: &Machine, cpu: ApicId) {
        let mut passthrough = self.passthrough.lock();
        passthrough.functions().for_each(|function| function.avoid(machine, self, cpu));
        passthrough.wires.iter_mut().for_each(|wire| wire.avoid(cpu));
    }

    /// Whether its devices use its guest-physical addresses.
    pub(super) fn is_confined(&self) -> bool {
        let confined = |assignment: &Assignment| {
            assignment.claim.device.pci().is_none_or(|pci| pci.remapper.confines_dma())
        };
        self.dma.is_some() && self.passthrough.lock().assignments.iter().all(confined)
    }

    /// Its last CPU has left.
    pub(super) fn silence_devices(&self, machine: &Machine) {
        self.passthrough
            .lock()
            .assignments
            .iter()
            .for_each(|assignment| assignment.claim.device.silence());
        self.devices.io_apic.reset();
        self.follow_io_apic(machine, 0, 0);
    }

    /// Whether `address` is in a page of an MSI-X table.
    pub(super) fn traps(&self, address: GuestPhys) -> bool {
        self.passthrough.lock().functions().any(|function| function.trapped(address).is_some())
    }

    pub(super) fn access_trapped(
        &self,
        machine: &Machine,
        address: GuestPhys,
        operation: Operation,
    ) -> Option<u64> {
        let mut passthrough = self.passthrough.lock();
        let (offset, function) = passthrough
            .functions()
            .find_map(|function| Some((function.trapped(address)?, function)))?;
        function.access_table_page(machine, self, offset, operation)
    }

    /// The word of a real function's configuration space that holds `offset`, after any write.
    pub(super) fn access_function(
        &self,
        machine: &Machine,
        slot: u8,
        offset: u16,
        operation: Operation,
    ) -> Option<u32> {
        let mut passthrough = self.passthrough.lock();
        let function = passthrough.functions().find(|function| function.slot == slot)?;
        Some(function.access_config(machine, self, offset, operation))
    }

    /// The guest has written `value` to the register of its I/O APIC at `offset`.
    pub(super) fn follow_io_apic(&self, machine: &Machine, offset: u64, value: u64) {
        for wire in &mut self.passthrough.lock().wires {
            let entry = self.devices.io_apic.entry_of(wire.pin);
            wire.follow(entry, || self.target(machine, self.check_entry(machine, entry)?));
            if offset == EOI {
                wire.end_of_interrupt(value.to_le_bytes()[0]);
            }
        }
    }
}
