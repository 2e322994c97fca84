//! Exits for RDMSR and WRMSR, which carry out the guard's verdicts.

use super::Vcpu;
use crate::arch::{apic::Message, traps::try_read_msr};
use crate::vendor::Vendor;
use cloison_abi::status::{ExitReason, Refusal};
use cloison_abi::{GuestPhys, hypercall::Error};
use cloison_guard::control::{decide_efer, pat_is_valid};
use cloison_guard::interrupt::{decide_ipi, ipi_target, logical_id};
use cloison_guard::msr::{self, Read, Write, X2APIC, apic};
use cloison_hypervisor_core::clock::{TimeScale, wall_clock};
use cloison_hypervisor_core::decode::reg::{RAX, RCX, RDX};
use cloison_hypervisor_core::{high, low};
use zerocopy::IntoBytes;

const PAGING: u64 = 1 << 31;
const KVMCLOCK_ENABLE: u64 = 1;

pub fn reason(number: u32) -> ExitReason {
    if number >> 8 == X2APIC >> 8 { ExitReason::Apic } else { ExitReason::Msr }
}

impl<V: Vendor> Vcpu<V> {
    pub(super) fn read_msr(&mut self) {
        let number = low(self.registers.0[RCX]);
        let value = match msr::decide(number, self.machine.msr).0 {
            Read::Constant(value) => value,
            Read::Masked(mask) => try_read_msr(number).unwrap_or(0) & mask,
            Read::Apic(apic::ID) => self.cpu.apic_id.0.into(),
            Read::Apic(apic::LOGICAL_ID) => logical_id(self.cpu.apic_id).into(),
            Read::Apic(register) => self.machine.apic.read(register).into(),
            Read::ApicBase => msr::apic_base(self.boots),
            Read::Efer => self.vendor.efer().bits(),
            Read::Pat => self.pat,
            Read::Refuse(refusal) => return self.fault(refusal, number.into(), 0),
            _ => return self.fault(Refusal::UnknownMsr, number.into(), 0),
        };
        (self.registers.0[RAX], self.registers.0[RDX]) = (low(value).into(), high(value).into());
        self.vendor.skip(2);
    }

    #[inline(always)]
    pub(super) fn write_msr(&mut self) {
        let (number, value) = (low(self.registers.0[RCX]), self.edx_eax());
        if self.is_away() {
            self.cpu.count(ExitReason::Msr);
            self.fail_call(Error::Faulted, 0);
        } else if number == X2APIC + apic::COMMAND {
            self.cpu.count(ExitReason::Ipi);
            self.ipi(value);
            self.vendor.skip(2);
        } else {
            self.write_other_msr(number, value);
        }
    }

    /// An IPI that is refused is lost, as one to a CPU that does not exist would be.
    #[inline(always)]
    fn ipi(&self, command: u64) {
        match decide_ipi(command, self.cpu.apic_id, |target| {
            self.partition.owns_apic(self.machine, target)
        }) {
            Ok(request) => self.partition.deliver(self.machine, request),
            Err(refusal) => self.refuse(refusal, ipi_target(command).0.into(), command),
        }
    }

    #[inline(never)]
    fn write_other_msr(&mut self, number: u32, value: u64) {
        self.cpu.count(reason(number));
        match self.apply(number, value) {
            Ok(()) => self.vendor.skip(2),
            Err(refusal) => self.fault(refusal, number.into(), value),
        }
    }

    fn apply(&mut self, number: u32, value: u64) -> Result<(), Refusal> {
        let (machine, memory) = (self.machine, self.guest_memory());
        let publish =
            |address, bytes| memory.write(GuestPhys(address), bytes).ok_or(Refusal::MsrValue);
        match msr::decide(number, machine.msr).1 {
            Write::Ignore => {}
            Write::Apic(register, mask) if value & !u64::from(mask) == 0 => {
                machine.apic.write(register, low(value))
            }
            Write::SelfIpi if (16..256).contains(&value) => {
                machine.apic.send(self.cpu.apic_id, Message::Fixed(value.to_le_bytes()[0]))
            }
            Write::ApicBase if value == msr::apic_base(true) || value == msr::apic_base(false) => {}
            Write::ApicBase => return Err(Refusal::ApicBase),
            Write::Efer => {
                self.unpin();
                let paging = self.vendor.mode().paging.cr0 & PAGING != 0;
                self.vendor.set_efer(
                    decide_efer(self.vendor.efer(), value, paging).ok_or(Refusal::MsrValue)?,
                );
            }
            Write::Pat if pat_is_valid(value) => self.pat = value,
            Write::KvmClock if value & KVMCLOCK_ENABLE == 0 => {}
            Write::KvmClock => {
                publish(value - KVMCLOCK_ENABLE, TimeScale::new(machine.clock.tsc_hz).as_bytes())?
            }
            Write::KvmWallClock => publish(value, wall_clock(machine.clock.epoch).as_bytes())?,
            Write::Refuse(refusal) => return Err(refusal),
            _ => return Err(Refusal::MsrValue),
        }
        Ok(())
    }
}
