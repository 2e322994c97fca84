//! Registers in memory. The hypervisor emulates only a few instructions, and the compiler may fold
//! a volatile access into another instruction, so these are written in assembly.

use cloison_abi::GuestPhys;
use core::arch::asm;

/// `u8`, `u16`, `u32` or `u64`.
#[expect(private_bounds, reason = "the trait is sealed")]
pub trait Width: Access {}

trait Access: Copy {
    unsafe fn read(address: u64) -> Self;
    unsafe fn write(self, address: u64);
}

macro_rules! width {
    ($type:ty, $class:ident, $operand:literal) => {
        impl Width for $type {}

        impl Access for $type {
            #[inline]
            unsafe fn read(address: u64) -> Self {
                let value;
                // SAFETY: the caller answers for the address.
                unsafe {
                    asm!(concat!("mov ", $operand, ", [{1}]"), lateout($class) value, in(reg) address,
                        options(nostack, preserves_flags));
                }
                value
            }

            #[inline]
            unsafe fn write(self, address: u64) {
                // SAFETY: the caller answers for the address.
                unsafe {
                    asm!(concat!("mov [{1}], ", $operand), in($class) self, in(reg) address,
                        options(nostack, preserves_flags));
                }
            }
        }
    };
}

width!(u8, reg_byte, "{0}");
width!(u16, reg, "{0:x}");
width!(u32, reg, "{0:e}");
width!(u64, reg, "{0:r}");

/// Reads a register.
///
/// # Safety
///
/// The address must not be memory that Rust uses, and the device must not break Rust's rules in
/// response, as by DMA to memory that is in use.
#[inline]
pub unsafe fn read<T: Width>(address: GuestPhys) -> T {
    // SAFETY: the caller's promise.
    unsafe { T::read(address.0) }
}

/// Writes a register.
///
/// # Safety
///
/// As for [`read`].
#[inline]
pub unsafe fn write<T: Width>(address: GuestPhys, value: T) {
    // SAFETY: the caller's promise.
    unsafe { value.write(address.0) }
}
