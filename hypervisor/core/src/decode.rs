//! Decodes the instructions with which guests reach emulated registers.
//!
//! MOV, MOVZX, MOVSX and MOVSXD work at every width and in every encoding, and OUTS works on ports.
//! [`logic`](crate::logic) has the others.

use crate::truncate;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

/// The general registers, in the order of their encoding. The slot of RSP is not used.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Registers(pub [u64; 16]);

/// Indices into [`Registers`].
#[expect(missing_docs, reason = "the names are the manual's")]
pub mod reg {
    pub const RAX: usize = 0;
    pub const RCX: usize = 1;
    pub const RDX: usize = 2;
    pub const RBX: usize = 3;
    pub const RSP: usize = 4;
    pub const RSI: usize = 6;
    pub const RDI: usize = 7;
    pub const R8: usize = 8;
    pub const R9: usize = 9;
    pub const R10: usize = 10;
}

/// Some bytes of a general register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    index: usize,
    size: u8,
    shift: u8,
}

impl Part {
    /// The low `size` bytes of a register, such as AL, AX or EAX.
    pub const fn low(index: usize, size: u8) -> Self {
        Self { index, size, shift: 0 }
    }

    pub(crate) fn of(register: Register) -> Option<Self> {
        let from = |first: Register| register as usize - first as usize;
        let part = match register {
            _ if (Register::AL..=Register::BL).contains(&register) => {
                Self::low(from(Register::AL), 1)
            }
            _ if (Register::AH..=Register::BH).contains(&register) => {
                Self { shift: 8, ..Self::low(from(Register::AH), 1) }
            }
            _ if (Register::SPL..=Register::R15L).contains(&register) => {
                Self::low(from(Register::AH), 1)
            }
            _ if (Register::AX..=Register::R15W).contains(&register) => {
                Self::low(from(Register::AX), 2)
            }
            _ if (Register::EAX..=Register::R15D).contains(&register) => {
                Self::low(from(Register::EAX), 4)
            }
            _ if (Register::RAX..=Register::R15).contains(&register) => {
                Self::low(from(Register::RAX), 8)
            }
            _ => return None,
        };
        (part.index != reg::RSP).then_some(part)
    }
}

impl Registers {
    /// The value of a part.
    pub fn get(&self, part: Part) -> u64 {
        truncate(self.0[part.index % 16] >> part.shift, part.size)
    }

    /// Writes a part as the CPU would: 32 bits clear the upper half, and fewer keep the rest.
    pub fn set(&mut self, part: Part, value: u64) {
        let register = &mut self.0[part.index % 16];
        let kept = if part.size >= 4 {
            0
        } else {
            *register & !(truncate(u64::MAX, part.size) << part.shift)
        };
        *register = kept | truncate(value, part.size) << part.shift;
    }
}

/// What an instruction does with memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// It stores this value.
    Store(u64),
    /// It loads into this part, and extends with zeros.
    Load(Part),
    /// It loads into this part, and extends the sign.
    LoadSigned(Part),
}

/// One access to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    /// The bytes that it moves.
    pub size: u8,
    /// Which way they go.
    pub transfer: Transfer,
    /// The length of the instruction.
    pub length: u64,
}

impl Move {
    /// Completes a load with the `value` that the device gave.
    pub fn complete(&self, registers: &mut Registers, value: u64) {
        let unused = 64 - 8 * self.size;
        match self.transfer {
            Transfer::Store(_) => {}
            Transfer::Load(part) => registers.set(part, truncate(value, self.size)),
            Transfer::LoadSigned(part) => {
                registers.set(part, ((value << unused).cast_signed() >> unused).cast_unsigned())
            }
        }
    }
}

/// The default width of the guest's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bitness {
    /// Real mode, or a 16-bit segment.
    Bits16 = 16,
    /// A 32-bit segment.
    Bits32 = 32,
    /// A 64-bit segment.
    Bits64 = 64,
}

pub(crate) fn instruction(bytes: &[u8], bitness: Bitness) -> Option<Instruction> {
    Some(Decoder::try_new(bitness as u32, bytes, DecoderOptions::NONE).ok()?.decode())
}

pub(crate) fn memory_size(instruction: &Instruction) -> Option<u8> {
    use iced_x86::MemorySize::*;
    Some(match instruction.memory_size() {
        UInt8 | Int8 => 1,
        UInt16 | Int16 => 2,
        UInt32 | Int32 => 4,
        UInt64 | Int64 => 8,
        _ => return None,
    })
}

/// Builds the decoder's tables, so that no exit has to allocate.
pub fn prepare() {
    instruction(&[], Bitness::Bits64);
}

/// The move that `bytes` start with, if they start with one.
pub fn memory_move(bytes: &[u8], bitness: Bitness, registers: &Registers) -> Option<Move> {
    let instruction = instruction(bytes, bitness)?;
    let part = |operand| Part::of(instruction.op_register(operand));
    let transfer = match (instruction.mnemonic(), instruction.op0_kind(), instruction.op1_kind()) {
        (Mnemonic::Mov | Mnemonic::Movzx, OpKind::Register, OpKind::Memory) => {
            Transfer::Load(part(0)?)
        }
        (Mnemonic::Movsx | Mnemonic::Movsxd, OpKind::Register, OpKind::Memory) => {
            Transfer::LoadSigned(part(0)?)
        }
        (Mnemonic::Mov, OpKind::Memory, OpKind::Register) => {
            Transfer::Store(registers.get(part(1)?))
        }
        (Mnemonic::Mov, OpKind::Memory, _) => Transfer::Store(instruction.try_immediate(1).ok()?),
        _ => return None,
    };
    let size = memory_size(&instruction)?;
    let transfer = if let Transfer::Store(value) = transfer {
        Transfer::Store(truncate(value, size))
    } else {
        transfer
    };
    Some(Move { size, transfer, length: instruction.len() as u64 })
}

/// An OUTS that reads through DS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StringOut {
    /// SI, ESI or RSI.
    pub source: Part,
    /// CX, ECX or RCX, if the instruction repeats.
    pub count: Option<Part>,
}

/// The OUTS that `bytes` start with, if they start with one.
pub fn string_out(bytes: &[u8], bitness: Bitness) -> Option<StringOut> {
    let instruction =
        instruction(bytes, bitness).filter(|found| found.memory_segment() == Register::DS)?;
    let size = match (instruction.op0_register(), instruction.op1_kind()) {
        (Register::DX, OpKind::MemorySegSI) => 2,
        (Register::DX, OpKind::MemorySegESI) => 4,
        (Register::DX, OpKind::MemorySegRSI) => 8,
        _ => return None,
    };
    let count = instruction.has_rep_prefix().then_some(Part::low(reg::RCX, size));
    Some(StringOut { source: Part::low(reg::RSI, size), count })
}
