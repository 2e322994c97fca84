//! Intel's VMX with EPT.

mod exit;
mod features;
mod setup;
mod views;
mod vmcs;

use crate::vendor::{
    Exit, Mode, NMI_EVENT, OtherExit, Segment, StartState, Vendor, call_guest, exception_event,
};
use crate::{machine::Machine, partition::Partition};
use cloison_abi::HostPhys;
use cloison_guard::{control::Efer, cpuid::Controls};
use cloison_hypervisor_core::decode::Registers;
use cloison_hypervisor_core::paging::{Format, Tlb};
use cloison_hypervisor_core::walk::Paging;
use features::Features;
use spin::Once;
use vmcs::{read, update, write};
use x86::vmx::vmcs::control::{self, PrimaryControls, SecondaryControls};
use x86::vmx::vmcs::{guest, ro};

/// Blocking by STI and by MOV SS, in the interruptibility state.
const SHADOW: u64 = 0b11;
const NMI_WINDOW: u64 = PrimaryControls::NMI_WINDOW_EXITING.bits() as u64;

pub struct Vmx {
    features: Features,
    vmcs: HostPhys,
    msr_bitmap: HostPhys,
    /// Of the last exit.
    reason: u64,
    /// While the CPU is pinned, its code and stack segments at that time.
    pinned: Option<[u64; views::STACK_AND_CODE.len()]>,
}

impl Tlb for Vmx {
    fn flush(&mut self) {
        vmcs::flush_all(self.features.has(SecondaryControls::ENABLE_VPID));
    }
}

impl Vendor for Vmx {
    const NAME: &'static str = "VMX";
    const FORMAT: Format = Format::Ept;

    fn probe() -> Result<Controls, &'static str> {
        Features::probe().map(|features| Controls {
            rdtscp: features.has(SecondaryControls::ENABLE_RDTSCP),
            invpcid: features.has(SecondaryControls::ENABLE_INVPCID),
            vmfunc: features.vmfunc,
        })
    }

    fn enable(machine: &Machine) -> Self {
        static MSR_BITMAP: Once<HostPhys> = Once::new();
        let features = Features::probe().unwrap_or_else(|missing| {
            fatal!("one of the CPUs lacks {missing}. Update the firmware.")
        });
        setup::turn_on();
        Self {
            features,
            vmcs: setup::region(),
            msr_bitmap: *MSR_BITMAP.call_once(|| setup::msr_bitmap(machine)),
            reason: 0,
            pinned: None,
        }
    }

    fn reset(&mut self, partition: &Partition, state: &StartState) {
        // SAFETY: the region was made for this CPU in `enable`.
        unsafe { vmcs::load_afresh(self.vmcs) };
        self.pinned = None;
        setup::controls(&self.features, partition.space.root());
        setup::bitmaps(partition, self.msr_bitmap);
        setup::host_state();
        setup::guest_state(state);
        self.flush();
    }

    fn retire(&mut self) {}

    #[inline(always)]
    fn enter(&mut self, registers: &mut Registers) -> Exit {
        // SAFETY: `reset` has confined the guest, and each call has the stack pointer of the first.
        unsafe { call_guest!("vmx_enter", registers, out("rax") self.reason) };
        exit::classify(self.reason)
    }

    fn other_exit(&mut self, registers: &Registers) -> OtherExit {
        self.decode(registers)
    }

    fn rip(&self) -> u64 {
        read(guest::RIP)
    }

    fn rflags(&self) -> u64 {
        read(guest::RFLAGS)
    }

    fn set_rflags(&mut self, rflags: u64) {
        write(guest::RFLAGS, rflags);
    }

    #[inline(always)]
    fn ring(&self) -> u8 {
        (read(guest::SS_ACCESS_RIGHTS) >> 5 & 3) as u8
    }

    #[inline(always)]
    fn cr4(&self) -> u64 {
        read(guest::CR4)
    }

    fn mode(&self) -> Mode {
        let long_mode = self.efer().contains(Efer::LONG_MODE_ACTIVE);
        Mode {
            paging: Paging {
                cr0: read(guest::CR0),
                cr3: read(guest::CR3),
                cr4: self.cr4(),
                long_mode,
            },
            bitness: Segment::bitness((read(guest::CS_ACCESS_RIGHTS) & 0xffff) as u16, self.efer()),
            code_base: read(guest::CS_BASE),
            data_base: read(guest::DS_BASE),
        }
    }

    fn efer(&self) -> Efer {
        Efer::from_bits_truncate(read(guest::IA32_EFER_FULL))
    }

    fn set_efer(&mut self, efer: Efer) {
        write(guest::IA32_EFER_FULL, efer.bits());
    }

    #[inline(always)]
    fn advance(&mut self, length: u64) {
        write(guest::RIP, read(guest::RIP).wrapping_add(length));
        let blocking = read(guest::INTERRUPTIBILITY_STATE);
        if blocking & SHADOW != 0 {
            write(guest::INTERRUPTIBILITY_STATE, blocking & !SHADOW);
        }
    }

    #[inline(always)]
    fn skip(&mut self, _usual: u64) {
        self.advance(read(ro::VMEXIT_INSTRUCTION_LEN));
    }

    fn raise(&mut self, vector: u8) {
        self.inject(exception_event(vector, read(guest::CR0)));
    }

    fn send_nmi(&mut self) {
        update(control::PRIMARY_PROCBASED_EXEC_CONTROLS, |controls| controls | NMI_WINDOW);
    }

    fn inject_nmi(&mut self) {
        self.inject(NMI_EVENT);
    }
}
