//! The devices of the guest's machine.

use cloison_abi::GuestPhys;
use cloison_abi::hypercall::CONSOLE_HISTORY;
use cloison_abi::set::Set;
use cloison_hypervisor_core::clock::{TimeScale, rtc, rtc_register, unix_time};
use cloison_hypervisor_core::io_apic::IoApic;
use cloison_hypervisor_core::pci::{BAR_64, Bars, Function, WordWrite, offset};
use cloison_hypervisor_core::uart::Uart;
use proptest::prelude::*;

#[test]
fn the_console_keeps_the_newest_output() {
    let mut uart = Uart::default();
    let text: Vec<u8> = (0..=250).cycle().take(CONSOLE_HISTORY + 100).collect();
    text.iter().for_each(|byte| uart.write(0, *byte));
    let mut buffer = [0; 64];
    assert_eq!((uart.history(0, &mut buffer), &buffer[..]), (64, &text[100..164]));
    assert_eq!(uart.history(uart.written() - 3, &mut buffer), 3);
    assert_eq!(uart.history(u64::MAX, &mut buffer), 0);
}

#[test]
fn the_console_interrupts_for_input_first_and_then_for_room() {
    let mut uart = Uart::default();
    assert_eq!((uart.receive(&[b'x'; 300]), uart.interrupting()), (256, false));
    uart.write(1, 0b11);
    assert_eq!(uart.read(2), 4);
    (0..256).for_each(|_| assert_eq!(uart.read(0), b'x'));
    assert_eq!((uart.read(2), uart.read(2), uart.interrupting()), (2, 1, false));
}

fn io_apic_with(entry: u32) -> IoApic {
    let chip = IoApic::default();
    chip.reset();
    chip.write(0, 0x10 + 2 * 16);
    chip.write(0x10, entry);
    chip
}

#[test]
fn a_level_fires_again_only_after_its_eoi() {
    let chip = io_apic_with(1 << 15 | 0x30);
    assert_eq!((chip.edge(16), chip.level(16), chip.level(16)), (None, Some(1 << 15 | 0x30), None));
    chip.write(0x40, 0x31);
    assert_eq!(chip.level(16), None);
    chip.write(0x40, 0x30);
    assert!(chip.level(16).is_some());
}

#[test]
fn an_edge_fires_each_time_unless_it_is_masked() {
    let chip = io_apic_with(0x30);
    assert_eq!((chip.edge(16), chip.edge(16), chip.level(16)), (Some(0x30), Some(0x30), None));
    assert_eq!(
        (io_apic_with(1 << 16 | 0x30).edge(16), chip.edge(15), chip.edge(200)),
        (None, None, None)
    );
}

#[test]
fn a_bar_can_be_sized_but_not_moved() {
    let function =
        Function::new(1, 2, 3, 0, Bars::default().with(2, GuestPhys(1 << 38), 1 << 33, BAR_64));
    let both = |value| {
        [0x18, 0x1c].map(|at| {
            function.write(WordWrite::new(at, 4, value));
            function.read(at, false)
        })
    };
    assert_eq!(both(0xffff_ffff), [BAR_64, 0xffff_fffe]);
    assert_eq!(both(0x10_0000), [BAR_64, 0x40]);
    function.write(WordWrite::new(offset::COMMAND + 1, 1, 4));
    assert!(!function.intx_enabled());
}

#[test]
fn the_rtc_shows_known_dates() {
    let show = |now| {
        [
            rtc::CENTURY,
            rtc::YEAR,
            rtc::MONTH,
            rtc::DAY,
            rtc::HOUR,
            rtc::MINUTE,
            rtc::SECOND,
            rtc::WEEKDAY,
        ]
        .map(|at| rtc_register(at, now))
    };
    assert_eq!(show(1_709_251_199), [0x20, 0x24, 0x02, 0x29, 0x23, 0x59, 0x59, 5]);
    assert_eq!(show(1_709_251_200), [0x20, 0x24, 0x03, 0x01, 0, 0, 0, 6]);
}

#[test]
fn a_set_lists_its_members() {
    let set = Set::default();
    [255, 0, 64, 63, 256].into_iter().for_each(|member| _ = set.insert(member));
    set.remove(63);
    assert_eq!(set.iter().collect::<Vec<_>>(), [0, 64, 255]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_date_survives_the_rtc(now in 946_684_800..4_102_444_800u64) {
        prop_assert_eq!(unix_time(|register| rtc_register(register, now)), now);
    }

    #[test]
    fn kvmclock_counts_a_second_to_a_part_in_a_million(hz in 1_000_000..10_000_000_000u64) {
        let scale = TimeScale::new(hz);
        let ticks = if scale.shift < 0 { hz >> -scale.shift } else { hz << scale.shift };
        prop_assert!(((u128::from(ticks) * u128::from(scale.multiplier)) >> 32).abs_diff(1_000_000_000) < 1000);
    }

    #[test]
    fn no_writes_change_a_devices_identity(writes in prop::collection::vec((0..0x48u16, 1..=8u8, any::<u32>()), 0..64)) {
        let (mut uart, chip, function) = (Uart::default(), IoApic::default(), Function::new(1, 2, 3, 0, Bars::default()));
        for (at, size, value) in writes {
            uart.write(at % 8, value.to_le_bytes()[0]);
            uart.read(at / 8 % 8);
            chip.write((at & !15).into(), value);
            chip.read((at & !15).into());
            function.write(WordWrite::new(at, size, value.into()));
        }
        chip.write(0, 1);
        prop_assert_eq!((uart.read(5) & 0x60, chip.read(0x10), function.read(0, false)), (0x60, 0x17_0020, 0x2_0001));
    }
}
