//! Drives the devices as guests do, well and badly.

mod hostile;
mod mem;
mod memory;
mod pci;
mod queue;

use cloison_virtio::driver::Driver;
use cloison_virtio::*;

const SLOT: u8 = 31;
const RAM: Span = Span::new(0, 2 * BLOCK);
const ARENA: Span = Span::new(0x1_0000, BLOCK);
/// What the test device offers.
const EXTRA: u64 = 1 << 5;

/// A device with two queues, whose configuration can be written.
#[derive(Default)]
struct Plain {
    config: [u8; 6],
    resets: u32,
}

impl Device for Plain {
    fn model(&self) -> Model {
        Model { id: 2, class: 0x0180, features: EXTRA, required: 0, queues: &[256, 256] }
    }

    fn config(&self) -> &[u8] {
        &self.config
    }

    fn write_config(&mut self, offset: usize, bytes: &[u8]) {
        self.config[offset..offset + bytes.len()].copy_from_slice(bytes);
    }

    fn reset(&mut self) {
        self.resets += 1;
    }
}

/// A guest and its device.
struct Guest<D = Plain> {
    function: Function<D>,
    /// The device's view.
    memory: GuestMemory,
    driver: Driver,
}

impl Guest {
    fn probed() -> Self {
        let mut memory = GuestMemory::simulated(4 * BLOCK);
        memory.add(RAM);
        let mut function = Function::new(SLOT, Plain::default());
        let driver = Driver::probe(&mut function, SLOT, &memory, ARENA);
        Self { function, memory, driver }
    }

    fn started(features: u64, size: u16) -> Self {
        let mut guest = Self::probed();
        guest.driver.start(&mut guest.function, features, size);
        guest
    }
}

impl<D: Device> Guest<D> {
    fn queue(&mut self) -> &mut Queue {
        self.function.transport.queue(0).unwrap()
    }

    fn pop(&mut self) -> Option<Chain> {
        let (queue, mut chain) = (self.function.transport.queue(0)?, Chain::default());
        queue.pop(&self.memory, &mut chain, &mut Budget::new(1)).then_some(chain)
    }

    fn complete(&mut self, chain: &mut Chain, written: u32) {
        self.function.transport.queue(0).unwrap().complete(&self.memory, chain, written);
    }

    /// Has a chain offered, taken and completed, but does not flush.
    fn round_trip(&mut self) {
        self.driver.rings[0].add(&[Span::new(0, 1)], &[]);
        let mut chain = self.pop().unwrap();
        self.complete(&mut chain, 0);
    }

    fn listen(&mut self) -> bool {
        self.function.transport.listen(&self.memory)
    }

    fn flush(&mut self) -> Vec<Msi> {
        let mut sent = Vec::new();
        self.function.transport.flush(&self.memory, |msi| sent.push(msi));
        sent
    }

    fn get(&mut self, register: u64, size: u16) -> u64 {
        self.function.read(self.driver.common + register, size)
    }

    fn set(&mut self, register: u64, size: u16, value: u64) {
        self.function.write(self.driver.common + register, size, value);
    }

    /// Why the device has stopped, having checked that the driver can see that it has.
    fn fault(&mut self) -> Option<Fault> {
        self.flush();
        let fault = self.function.transport.take_fault();
        assert_eq!(
            self.driver.has_status(&mut self.function, status::NEEDS_RESET),
            fault.is_some()
        );
        fault
    }
}

fn pattern(size: usize) -> Vec<u8> {
    (1..=251).cycle().take(size).collect()
}
