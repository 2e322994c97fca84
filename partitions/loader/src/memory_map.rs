//! The memory map, which both boot protocols give in the terms of E820.

use crate::firmware::{CONVENTIONAL_END, FIRMWARE_END};
use alloc::{vec, vec::Vec};
use cloison_abi::machine::{ECAM, ECAM_SIZE, HIGH_RAM, INFO_PAGE, LOW_RAM_END, REPLIES};
use cloison_abi::{GuestPhys, PAGE_SIZE};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const RAM: u32 = 1;
const RESERVED: u32 = 2;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Entry {
    address: U64,
    size: U64,
    kind: U32,
}

/// The end of low RAM in a partition with this much memory.
pub(crate) fn low_end(memory: u64) -> GuestPhys {
    LOW_RAM_END.min(GuestPhys(memory))
}

/// The map of a partition that has at least one block of base RAM, in ascending order. It says
/// nothing of where the partition can grow, since Linux adds memory only where the map has a gap.
pub(crate) fn build(memory: u64) -> Vec<Entry> {
    let low_end = low_end(memory);
    let entry = |start: GuestPhys, end: GuestPhys, kind: u32| Entry {
        address: start.0.into(),
        size: (end.0 - start.0).into(),
        kind: kind.into(),
    };
    let mut map = vec![
        entry(GuestPhys(0), CONVENTIONAL_END, RAM),
        entry(CONVENTIONAL_END, FIRMWARE_END, RESERVED),
        entry(FIRMWARE_END, low_end, RAM),
        // Linux uses ECAM before it has read the DSDT only if this map reserves it.
        entry(ECAM, ECAM + ECAM_SIZE, RESERVED),
        // The board follows the info page.
        entry(INFO_PAGE, REPLIES + PAGE_SIZE, RESERVED),
    ];
    if memory > low_end.0 {
        map.push(entry(HIGH_RAM, HIGH_RAM + (memory - low_end.0), RAM));
    }
    map
}
