//! Drives virtio-fs, whose answers may come late.

use cloison_virtio::driver::Driver;
use cloison_virtio::fs::{Fs, Lane};
use cloison_virtio::*;

const SLOT: u8 = 30;
const LIMIT: usize = 8;

struct Guest {
    function: Function<Fs<()>>,
    memory: GuestMemory,
    driver: Driver,
}

impl Guest {
    fn new() -> Self {
        let mut memory = GuestMemory::simulated(2 * BLOCK);
        memory.add(Span::new(0, 2 * BLOCK));
        let mut function = Function::new(SLOT, Fs::new("shared", ()));
        let driver = Driver::probe(&mut function, SLOT, &memory, Span::new(0x1_0000, BLOCK));
        let mut guest = Self { function, memory, driver };
        guest.start();
        guest
    }

    fn start(&mut self) {
        self.driver.start(&mut self.function, 0, 16);
    }

    /// Offers a request, and gives the four bytes that are for its reply.
    fn ask(&mut self, lane: Lane, request: &[u8]) -> Span {
        let (request, reply) = (self.driver.buffer(request), self.driver.space(4));
        self.driver.rings[lane as usize].add(&[request], &[reply]);
        reply
    }

    fn take(&mut self, lane: Lane) -> Option<Vec<u8>> {
        let (mut request, mut budget) = (Vec::new(), Budget::new(100));
        let found =
            self.function.take_request(&self.memory, lane, (&mut request, LIMIT), &mut budget);
        found.then_some(request)
    }

    /// The bytes that the guest is then told have been written.
    fn answer(&mut self, lane: Lane, reply: &[u8]) -> Option<u32> {
        self.function.answer(&self.memory, lane, reply);
        self.function.transport.flush(&self.memory, |_| {});
        self.driver.rings[lane as usize].take_used().map(|used| used.written)
    }
}

#[test]
fn each_lane_has_one_request_under_way_and_a_long_one_is_cut_off() {
    let mut guest = Guest::new();
    let reply = guest.ask(Lane::Ordinary, b"first");
    guest.ask(Lane::Ordinary, b"second and long");
    guest.ask(Lane::Urgent, b"forget");
    assert_eq!(guest.take(Lane::Ordinary).unwrap(), b"first");
    assert_eq!(guest.take(Lane::Ordinary), None);
    assert_eq!(guest.take(Lane::Urgent).unwrap(), b"forget");
    assert_eq!(guest.answer(Lane::Urgent, b""), Some(0));
    assert_eq!(guest.answer(Lane::Ordinary, b"done"), Some(4));
    assert_eq!(guest.driver.bytes(reply), b"done");
    assert_eq!(guest.take(Lane::Ordinary).unwrap(), b"second a");
}

#[test]
fn an_answer_after_a_reset_touches_nothing() {
    let mut guest = Guest::new();
    let reply = guest.ask(Lane::Ordinary, b"slow");
    guest.take(Lane::Ordinary).unwrap();
    guest.function.device.take_reset();
    guest.start();
    assert!(guest.function.device.take_reset());
    assert_eq!(guest.answer(Lane::Ordinary, b"late"), None);
    assert_eq!(guest.driver.bytes(reply), [0; 4]);
}

#[test]
fn a_buffer_that_is_too_short_for_its_reply_stops_the_device() {
    let mut guest = Guest::new();
    guest.ask(Lane::Ordinary, b"read");
    guest.take(Lane::Ordinary).unwrap();
    assert_eq!(guest.answer(Lane::Ordinary, b"too long"), None);
    assert_eq!(guest.function.transport.take_fault(), Some(Fault::Short));
}
