//! AND, OR, XOR, TEST and CMP on emulated registers. Compilers fold volatile accesses into these,
//! as when firmware sets or tests a status bit. None may be locked, as the emulation is not atomic.

use crate::decode::{Bitness, Part, Registers, instruction, memory_size};
use crate::truncate;
use iced_x86::{Mnemonic, OpKind};

/// CF, PF, AF, ZF, SF and OF.
const STATUS_FLAGS: u64 = 0x8d5;

#[derive(Clone, Copy)]
enum Operand {
    Memory,
    Register(Part),
    Immediate(u64),
}

/// One such instruction.
pub struct Logic {
    mnemonic: Mnemonic,
    operands: [Operand; 2],
    /// The bytes of its access.
    pub size: u8,
    /// Its length.
    pub length: u64,
}

impl Logic {
    /// The one that `bytes` start with, if they start with one.
    pub fn decode(bytes: &[u8], bitness: Bitness) -> Option<Self> {
        use Mnemonic::*;
        let found = instruction(bytes, bitness).filter(|it| !it.has_lock_prefix())?;
        let mnemonic =
            Some(found.mnemonic()).filter(|it| matches!(it, And | Or | Xor | Test | Cmp))?;
        let operand = |index| match found.op_kind(index) {
            OpKind::Memory => Some(Operand::Memory),
            OpKind::Register => Part::of(found.op_register(index)).map(Operand::Register),
            _ => found.try_immediate(index).ok().map(Operand::Immediate),
        };
        let operands = [operand(0)?, operand(1)?];
        let size =
            memory_size(&found).filter(|_| found.op_kinds().any(|it| it == OpKind::Memory))?;
        Some(Self { mnemonic, operands, size, length: found.len() as u64 })
    }

    /// Carries it out, and returns the new RFLAGS. `access` reads the memory, or writes a value to it.
    pub fn execute(
        &self,
        registers: &mut Registers,
        rflags: u64,
        mut access: impl FnMut(Option<u64>) -> u64,
    ) -> u64 {
        let [left, right] = self.operands.map(|operand| match operand {
            Operand::Memory => truncate(access(None), self.size),
            Operand::Register(part) => registers.get(part),
            Operand::Immediate(value) => truncate(value, self.size),
        });
        let result = match self.mnemonic {
            Mnemonic::Or => left | right,
            Mnemonic::Xor => left ^ right,
            Mnemonic::Cmp => truncate(left.wrapping_sub(right), self.size),
            _ => left & right,
        };
        match (self.mnemonic, self.operands[0]) {
            (Mnemonic::Test | Mnemonic::Cmp, _) => {}
            (_, Operand::Register(part)) => registers.set(part, result),
            _ => _ = access(Some(result)),
        }
        let sign = |value: u64| value >> (8 * self.size - 1);
        let is_even = (result & 0xff).count_ones().is_multiple_of(2);
        let mut flags = u64::from(is_even) << 2 | u64::from(result == 0) << 6 | sign(result) << 7;
        if self.mnemonic == Mnemonic::Cmp {
            let overflow = sign((left ^ right) & (left ^ result));
            flags |= u64::from(left < right) | (left ^ right ^ result) & 1 << 4 | overflow << 11;
        }
        rflags & !STATUS_FLAGS | flags
    }
}
