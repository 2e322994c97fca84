use crate::*;
use cloison_abi::GuestPhys;
use cloison_abi::machine::{ECAM, served};
use cloison_virtio::driver::common::*;

const BAR: GuestPhys = GuestPhys(served::REGISTERS.0 + 31 * served::SLOT_SIZE);

#[test]
fn it_is_a_modern_function_whose_notifications_are_kicks() {
    let Guest { mut function, driver, .. } = Guest::probed();
    assert_eq!(function.read(driver.pci, 4), 0x1042_1af4);
    assert_eq!(function.read(driver.pci + 8, 4), 0x0180_0001);
    assert_eq!(function.read(driver.pci + 6, 2), 0x10);
    assert_eq!(function.read(driver.pci + 0x3d, 1), 0, "no pin");
    assert_eq!(function.read(driver.pci + 0x100, 4), 0, "no extended capabilities");
    assert_eq!(function.read(driver.msix + 2, 2), 2, "three vectors");
    assert_eq!(function.read(driver.pci + 0x1000, 2), 0xffff, "no second function");
    assert_eq!(function.read(ECAM, 4), 0xffff_ffff, "another slot");
    assert_eq!(driver.notify, BAR + served::NOTIFY);
    let addresses = [driver.pci, driver.isr, served::REGISTERS, ECAM + (1 << 20)];
    assert_eq!(addresses.map(slot_of), [Some(SLOT), Some(SLOT), Some(0), None]);
}

#[test]
fn the_bar_can_be_sized_but_not_moved() {
    let Guest { mut function, driver, .. } = Guest::probed();
    for (written, read) in [(0xffff_ffff, 0xffff_0000), (BAR.0, BAR.0), (0xc000_0000, BAR.0)] {
        function.write(driver.pci + 0x10, 4, written);
        assert_eq!(function.read(driver.pci + 0x10, 4), read);
    }
    for other in [0x14, 0x18, 0x1c, 0x20, 0x24, 0x30] {
        function.write(driver.pci + other, 4, 0xffff_ffff);
        assert_eq!(function.read(driver.pci + other, 4), 0);
    }
}

#[test]
fn the_command_register_gates_decoding_and_mastering() {
    let mut guest = Guest::started(0, 8);
    guest.driver.rings[0].add(&[Span::new(0, 1)], &[]);
    guest.function.write(guest.driver.pci + 4, 2, 0);
    guest.function.transport.interrupt_config();
    assert_eq!(guest.get(NUM_QUEUES, 2), 0xffff);
    assert!(guest.pop().is_none() && guest.flush().is_empty());
    guest.function.write(guest.driver.pci + 4, 2, 6);
    assert!(guest.pop().is_some());
    assert_eq!(guest.flush(), [Driver::msi(0)]);
}

#[test]
fn only_offered_features_are_agreed_and_then_they_are_fixed() {
    let mut guest = Guest::probed();
    let offered = [0, 1, 2].map(|half| {
        guest.set(DEVICE_FEATURE_SELECT, 4, half);
        guest.get(DEVICE_FEATURE, 4)
    });
    assert_eq!(offered, [0x3000_0020, 1, 0]);
    guest.set(DEVICE_STATUS, 1, 15);
    assert_eq!(guest.get(DEVICE_STATUS, 1), 3, "a legacy driver");
    assert!(!guest.driver.negotiate(&mut guest.function, 1 << 6));
    assert!(guest.driver.negotiate(&mut guest.function, EXTRA));
    guest.set(DEVICE_STATUS, 1, 1);
    guest.set(DRIVER_FEATURE, 4, 0xff);
    assert_eq!(guest.function.transport.features(), EXTRA | feature::VERSION_1);
}

/// As rust-hypervisor-firmware does: no command, no MSI-X, 64-bit writes, and rings that are packed
/// together with no room for event indices.
#[test]
fn a_firmware_can_poll_it_and_hand_it_on() {
    let mut guest = Guest::probed();
    assert!(guest.driver.negotiate(&mut guest.function, 0));
    assert_eq!(guest.get(QUEUE_SIZE, 2), 256);
    guest.set(QUEUE_SIZE, 2, 16);
    guest.set(QUEUE_DESC, 8, 0x1000);
    guest.set(QUEUE_DRIVER, 8, 0x1100);
    guest.set(QUEUE_DEVICE, 8, 0x1124);
    guest.set(QUEUE_ENABLE, 2, 1);
    guest.memory.put(GuestPhys(0x1000), &[0x2000u64, 512]).unwrap();
    guest.memory.store(GuestPhys(0x1102), 1).unwrap();
    guest.memory.store(GuestPhys(0x11a8), 0x5555).unwrap();
    assert!(guest.pop().is_none(), "the driver is not ready");
    guest.driver.add_status(&mut guest.function, status::DRIVER_OK);

    let mut chain = guest.pop().unwrap();
    assert_eq!(chain.readable(), 512);
    guest.complete(&mut chain, 0);
    assert!(guest.flush().is_empty() && guest.pop().is_none() && !guest.listen());
    assert_eq!(guest.memory.get(GuestPhys(0x1124)), Ok([0u16, 1]));
    assert_eq!(guest.memory.load(GuestPhys(0x11a8)), Ok(0x5555));
    assert_eq!([(); 2].map(|()| guest.function.read(guest.driver.isr, 1)), [1, 0]);

    guest.driver.start(&mut guest.function, feature::COMMON, 256);
    guest.round_trip();
    assert_eq!(guest.flush(), [Driver::msi(1)]);
}

#[test]
fn masked_interrupts_wait_in_their_pending_bits() {
    let mut guest = Guest::started(0, 8);
    let (entry, control) = (guest.driver.table + 16 + 12, guest.driver.msix + 2);
    for (register, size, masked, open) in [(entry, 4, 1, 0), (control, 2, 0xc000, 0x8000)] {
        guest.function.write(register, size, masked);
        guest.round_trip();
        assert!(guest.flush().is_empty());
        assert_eq!(guest.function.read(guest.driver.pending, 8), 2);
        guest.function.write(register, size, open);
        assert_eq!(guest.flush(), [Driver::msi(1)]);
        assert_eq!(guest.function.read(guest.driver.pending, 8), 0);
    }
    guest.set(QUEUE_SELECT, 2, 0);
    guest.set(QUEUE_MSIX_VECTOR, 2, 3);
    assert_eq!(guest.get(QUEUE_MSIX_VECTOR, 2), 0xffff);
    guest.round_trip();
    assert!(guest.flush().is_empty());
}

#[test]
fn a_reset_clears_the_device_but_not_the_function() {
    let mut guest = Guest::started(feature::COMMON, 8);
    guest.set(QUEUE_SIZE, 2, 4);
    assert_eq!(guest.get(QUEUE_SIZE, 2), 8, "an enabled queue is fixed");
    guest.function.transport.interrupt_config();
    guest.set(DEVICE_STATUS, 1, 0);
    let registers = [QUEUE_SIZE, QUEUE_ENABLE, QUEUE_MSIX_VECTOR, CONFIG_MSIX_VECTOR];
    assert_eq!(registers.map(|register| guest.get(register, 2)), [256, 0, 0xffff, 0xffff]);
    assert!(guest.flush().is_empty());
    assert_eq!(guest.function.device.resets, 2);
    assert_eq!(guest.function.read(guest.driver.table + 8, 8), 0x40);
    guest.set(QUEUE_SELECT, 2, 2);
    assert_eq!(guest.get(QUEUE_SIZE, 2), 0, "there is no such queue");

    guest.function.power_cycle();
    assert_eq!(guest.function.transport.save(), Guest::probed().function.transport.save());
}

#[test]
fn a_queue_that_cannot_be_stops_the_device() {
    for (register, size, value) in [
        (QUEUE_SIZE, 2, 0),
        (QUEUE_SIZE, 2, 12),
        (QUEUE_SIZE, 2, 512),
        (QUEUE_DESC, 8, 8),
        (QUEUE_DRIVER, 8, 1),
        (QUEUE_DEVICE, 8, 2),
        (QUEUE_DEVICE, 8, u64::MAX - 3),
    ] {
        let mut guest = Guest::probed();
        guest.driver.negotiate(&mut guest.function, 0);
        guest.set(register, size, value);
        guest.set(QUEUE_ENABLE, 2, 1);
        guest.driver.add_status(&mut guest.function, status::DRIVER_OK);
        assert_eq!(guest.fault(), Some(Fault::BadQueue));
    }
}

#[test]
fn the_configuration_is_reached_directly_and_through_the_window() {
    let Guest { mut function, driver, .. } = Guest::probed();
    function.write(driver.config, 4, 0x0403_0201);
    function.write(driver.config + 4, 4, 0xffff_ffff);
    function.write(driver.window + 8, 4, driver.config.0 - BAR.0 + 4);
    function.write(driver.window + 12, 4, 2);
    function.write(driver.window + 16, 4, 0x0605);
    assert_eq!(function.read(driver.window + 16, 4), 0x0605);
    assert_eq!(function.read(driver.config, 8), 0x0605_0403_0201);
}

#[test]
fn it_resumes_after_the_last_chain_that_the_guest_got_back() {
    for features in [0, feature::COMMON] {
        let mut guest = Guest::started(features, 8);
        assert!(guest.function.transport.take_changed());
        let saved = guest.function.transport.save();
        for _ in 0..11 {
            guest.round_trip();
            guest.flush();
            guest.driver.rings[0].take_used().unwrap();
        }
        guest.round_trip();
        assert!(!guest.function.transport.take_changed(), "traffic needs no saving");

        let device = Plain::default();
        guest.function = Function::restore(SLOT, device, &saved, &guest.memory, Revival::Resume);
        assert_eq!(guest.flush(), [0, 1, 2].map(Driver::msi));
        let mut chain = guest.pop().unwrap();
        guest.complete(&mut chain, 0);
        assert!(guest.pop().is_none() && !guest.listen());
        assert_eq!(guest.flush(), [Driver::msi(1)]);
        let ring = &mut guest.driver.rings[0];
        assert!(ring.take_used().is_some() && ring.take_used().is_none());
        ring.needs_kick();
        ring.add(&[Span::new(0, 1)], &[]);
        assert!(ring.needs_kick());
    }
}

#[test]
fn it_can_be_revived_to_ask_for_a_reset() {
    let mut guest = Guest::started(0, 8);
    let revive = |guest: &mut Guest, saved| {
        let device = Plain::default();
        guest.function =
            Function::restore(SLOT, device, &saved, &guest.memory, Revival::NeedsReset);
    };
    let saved = guest.function.transport.save();
    revive(&mut guest, saved);
    assert!(guest.flush().contains(&Driver::msi(0)));
    assert_eq!(guest.fault(), Some(Fault::Revived));
    guest.driver.start(&mut guest.function, 0, 8);
    guest.round_trip();

    revive(&mut guest, [0; SAVED_SIZE]);
    assert_eq!(guest.function.transport.save(), Guest::probed().function.transport.save());
}
