//! AND, OR, XOR, TEST and CMP on emulated registers.

use cloison_hypervisor_core::decode::{Bitness, Registers, reg};
use cloison_hypervisor_core::logic::Logic;

const CARRY: u64 = 1;
const PARITY: u64 = 1 << 2;
const ADJUST: u64 = 1 << 4;
const ZERO: u64 = 1 << 6;
const SIGN: u64 = 1 << 7;
const OVERFLOW: u64 = 1 << 11;
/// Bits that no instruction here changes.
const OTHERS: u64 = 0x602;
const RAX: u64 = 0x1111_2222_0000_00f0;

#[test]
fn each_form_reads_once_and_sets_its_destination_and_the_flags() {
    let forms: [(&[u8], _, _, _, _); 8] = [
        (&[0x80, 0x4a, 0x14, 0x01], 0xff02, Some(3), RAX, PARITY), // or byte [rdx + 0x14], 1
        (&[0x83, 0x27, 0xfe], u64::MAX, Some(0xffff_fffe), RAX, SIGN), // and dword [rdi], -2
        (&[0x30, 0x07], 0xf0, Some(0), RAX, ZERO | PARITY),        // xor [rdi], al
        (&[0x23, 0x07], 0x1f, None, 0x10, 0),                      // and eax, [rdi]
        (&[0xf6, 0x07, 0x08], 0x07, None, RAX, ZERO | PARITY),     // test byte [rdi], 8
        (&[0x66, 0x83, 0x3f, 0x10], 8, None, RAX, CARRY | SIGN),   // cmp word [rdi], 16
        (&[0x80, 0x3f, 0x01], 0x80, None, RAX, ADJUST | OVERFLOW), // cmp byte [rdi], 1
        (&[0x48, 0x3b, 0x07], RAX, None, RAX, ZERO | PARITY),      // cmp rax, [rdi]
    ];
    for (bytes, memory, stored, rax, flags) in forms {
        let logic = Logic::decode(bytes, Bitness::Bits64).unwrap();
        let (mut registers, mut accesses) = (Registers([RAX; 16]), Vec::new());
        let after = logic.execute(&mut registers, OTHERS | 0x8d5 & !flags, |written| {
            accesses.push(written);
            memory
        });
        assert_eq!(accesses, [None].into_iter().chain(stored.map(Some)).collect::<Vec<_>>());
        let found = (logic.length, registers.0[reg::RAX], after);
        assert_eq!(found, (bytes.len() as u64, rax, OTHERS | flags), "{bytes:x?}");
    }
}

#[test]
fn other_instructions_are_refused() {
    // add [rdi], eax; lock or [rdi], eax; or eax, ecx; and rsp, [rdi]; and one cut short
    for bytes in
        [&[0x01, 0x07][..], &[0xf0, 0x09, 0x07], &[0x09, 0xc8], &[0x48, 0x23, 0x27], &[0x80]]
    {
        assert!(Logic::decode(bytes, Bitness::Bits64).is_none(), "{bytes:x?}");
    }
}
