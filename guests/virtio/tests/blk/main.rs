//! Drives disks as guests do, well and badly.

mod requests;
mod slices;

use cloison_virtio::blk::{self, Blk, Store, kind};
use cloison_virtio::driver::Driver;
use cloison_virtio::*;

const SLOT: u8 = 30;
const RAM: Span = Span::new(0, 8 * BLOCK);
const ARENA: Span = Span::new(0x1_0000, 7 * BLOCK);
const LINUX: u64 = feature::COMMON | blk::feature::FLUSH | blk::feature::SEG_MAX;
/// In a status that the device has not written.
const UNANSWERED: u8 = 0xff;

struct Guest {
    function: Function<Blk>,
    /// The device's view.
    memory: GuestMemory,
    driver: Driver,
}

/// The buffers of a request.
#[derive(Clone, Copy)]
struct Sent {
    data: Span,
    status: Span,
}

impl Guest {
    fn new(store: impl Store + 'static, read_only: bool, features: u64) -> Self {
        let mut memory = GuestMemory::simulated(RAM.size);
        memory.add(RAM);
        let mut function = Function::new(SLOT, Blk::new("data", Box::new(store), read_only));
        let mut driver = Driver::probe(&mut function, SLOT, &memory, ARENA);
        driver.start(&mut function, features, 128);
        Self { function, memory, driver }
    }

    /// Offers a request, whose data the device reads for a write or a flush, and otherwise writes.
    fn send(&mut self, kind: u32, sector: u64, data: &[u8]) -> Sent {
        let header = self.driver.buffer(&header(kind, sector));
        let (data, status) = (self.driver.buffer(data), self.driver.buffer(&[UNANSWERED]));
        if matches!(kind, kind::WRITE | kind::FLUSH) {
            self.driver.rings[0].add(&[header, data], &[status]);
        } else {
            self.driver.rings[0].add(&[header], &[data, status]);
        }
        Sent { data, status }
    }

    /// Gives the device one turn, and says whether it wants another.
    fn turn(&mut self, units: u32) -> bool {
        let again = self.function.poll(&self.memory, &mut Budget::new(units));
        self.function.transport.flush(&self.memory, drop);
        again
    }

    fn settle(&mut self) {
        while self.turn(100) {}
    }

    fn status(&self, sent: Sent) -> u8 {
        self.driver.bytes(sent.status)[0]
    }

    /// The status and the data of a request to a store that answers at once.
    fn ask(&mut self, kind: u32, sector: u64, data: &[u8]) -> (u8, Vec<u8>) {
        let sent = self.send(kind, sector, data);
        self.settle();
        assert!(self.driver.rings[0].take_used().is_some(), "the request did not come back");
        (self.status(sent), self.driver.bytes(sent.data))
    }
}

fn header(kind: u32, sector: u64) -> Vec<u8> {
    [kind.into(), sector].map(u64::to_le_bytes).concat()
}

/// Bytes in which no sector is like its neighbours.
fn pattern(size: usize, seed: u8) -> Vec<u8> {
    (1..=251).cycle().skip(seed.into()).take(size).collect()
}
