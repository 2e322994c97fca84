use crate::*;
use cloison_virtio::driver::common::{CONFIG_GENERATION, DEVICE_STATUS};
use cloison_virtio::mem::{request::*, response::*, *};

pub const START: u64 = REGION_ALIGNMENT;
pub const GROWTH: Span = Span::new(START, 130 << 20);
pub const REGION: Span = Span::new(START, 256 << 20);
pub const FEATURES: u64 = feature::COMMON | UNPLUGGED_INACCESSIBLE;

pub fn blocks(first: u64, count: u64) -> Span {
    Span::new(START + first * BLOCK, count * BLOCK)
}

impl Guest<Mem> {
    pub fn requesting(count: u64) -> Self {
        let mut memory = GuestMemory::simulated(REGION.end());
        memory.add(RAM);
        let mut function = Function::new(SLOT, Mem::new(GROWTH, count * BLOCK, &memory));
        let mut driver = Driver::probe(&mut function, SLOT, &memory, ARENA);
        driver.memory.add(REGION);
        driver.start(&mut function, FEATURES, 16);
        Self { function, memory, driver }
    }

    pub fn poll(&mut self) -> Poll {
        self.function.poll(&mut self.memory)
    }

    /// Does all the work that there is, and lists it.
    fn serve(&mut self) -> Vec<Work> {
        let mut done = Vec::new();
        while let Poll::Work(work) = self.poll() {
            done.push(work);
            self.function.finish(&mut self.memory);
        }
        self.flush();
        done
    }

    fn ask(&mut self, kind: u16, first: u64, count: u16) -> (u16, u16) {
        let response = self.driver.mem_request(kind, blocks(first, 0).start.0, count);
        assert!(self.driver.rings[0].needs_kick());
        self.serve();
        self.driver.mem_response(response).unwrap()
    }

    /// Loses all but the saved registers and the RAM that is really mapped.
    pub fn crash(&mut self, mapped: &[Span]) {
        self.memory.remove(REGION);
        mapped.iter().for_each(|&span| self.memory.add(span));
        let mem = Mem::new(GROWTH, self.function.requested(), &self.memory);
        self.function = Function::resume(SLOT, mem, &self.function.transport.save(), &self.memory);
    }

    fn config(&mut self) -> [u64; 7] {
        [0, 8, 16, 24, 32, 40, 48].map(|offset| self.driver.config_64(&mut self.function, offset))
    }
}

#[test]
fn it_describes_its_region_and_announces_requests() {
    let mut guest = Guest::requesting(3);
    assert_eq!(guest.function.read(guest.driver.pci + 2, 2), 0x1058);
    assert_eq!(guest.config(), [BLOCK, 0, START, REGION.size, REGION.size, 0, 3 * BLOCK]);
    for (asked, shown) in [(5 * BLOCK + 1, 5 * BLOCK), (u64::MAX, REGION.size), (0, 0), (0, 0)] {
        let generation = guest.get(CONFIG_GENERATION, 1);
        guest.function.set_requested(asked);
        assert_eq!(guest.flush(), [Driver::msi(0)]);
        assert_ne!(guest.get(CONFIG_GENERATION, 1), generation);
        assert_eq!(guest.config()[6], shown);
    }
    assert!(!guest.driver.negotiate(&mut guest.function, 0), "it might read unplugged blocks");
}

#[test]
fn blocks_are_plugged_and_unplugged_by_the_rules() {
    let mut guest = Guest::requesting(10);
    for (kind, first, count, answer, plugged) in [
        (PLUG, 60, 8, (ACK, 0), 8),
        (PLUG, 0, 3, (NACK, 0), 8),
        (PLUG, 67, 2, (ERROR, 0), 8),
        (PLUG, 127, 2, (ERROR, 0), 8),
        (PLUG, 0, 0, (ERROR, 0), 8),
        (PLUG, 126, 2, (ACK, 0), 10),
        (STATE, 60, 8, (ACK, PLUGGED), 10),
        (STATE, 0, 60, (ACK, UNPLUGGED), 10),
        (STATE, 0, 128, (ACK, MIXED), 10),
        (STATE, 0, 129, (ERROR, 0), 10),
        (UNPLUG, 59, 2, (ERROR, 0), 10),
        (UNPLUG, 63, 2, (ACK, 0), 8),
        (4, 60, 1, (ERROR, 0), 8),
        (UNPLUG_ALL, 0, 0, (ACK, 0), 0),
    ] {
        assert_eq!(guest.ask(kind, first, count), answer, "{kind} {first} {count}");
        assert_eq!([guest.config()[5], guest.memory.present(REGION)], [plugged * BLOCK; 2]);
    }
    for (kind, address) in [(UNPLUG, 0), (PLUG, START + 4096), (PLUG, BLOCK.wrapping_neg())] {
        let response = guest.driver.mem_request(kind, address, 1);
        assert_eq!(
            (guest.serve(), guest.driver.mem_response(response)),
            (vec![], Some((ERROR, 0)))
        );
    }
}

#[test]
fn a_block_is_reached_only_while_it_is_surely_mapped() {
    let mut guest = Guest::requesting(2);
    for (kind, work) in [(PLUG, Work::Plug(blocks(0, 2))), (UNPLUG, Work::Unplug(blocks(0, 2)))] {
        let response = guest.driver.mem_request(kind, START, 2);
        for _ in 0..3 {
            assert_eq!(guest.poll(), Poll::Work(work));
            assert!(guest.flush().is_empty() && guest.memory.present(REGION) == 0);
        }
        guest.function.finish(&mut guest.memory);
        assert_eq!(guest.flush(), [Driver::msi(1)]);
        assert_eq!(guest.driver.mem_response(response), Some((ACK, 0)));
    }
}

#[test]
fn a_plug_can_be_declined_and_an_unplug_cannot() {
    let mut guest = Guest::requesting(2);
    for (kind, answer) in [(PLUG, Some((BUSY, 0))), (UNPLUG_ALL, None)] {
        let response = guest.driver.mem_request(kind, START, 2);
        guest.poll();
        guest.function.decline(&guest.memory);
        guest.flush();
        assert_eq!((guest.driver.mem_response(response), guest.function.plugged()), (answer, 0));
    }
}

#[test]
fn a_plug_that_is_no_longer_wanted_is_undone() {
    for is_reset in [false, true] {
        let mut guest = Guest::requesting(2);
        let response = guest.driver.mem_request(PLUG, START, 2);
        guest.poll();
        if is_reset {
            guest.driver.start(&mut guest.function, FEATURES, 16);
        } else {
            guest.function.set_requested(BLOCK);
        }
        assert_eq!(guest.serve(), [Work::Plug(blocks(0, 2)), Work::Unplug(blocks(0, 2))]);
        assert_eq!(guest.driver.mem_response(response), (!is_reset).then_some((NACK, 0)));
        assert_eq!(guest.driver.bytes(response) == [0xff; 10], is_reset);
        assert_eq!([guest.function.plugged(), guest.memory.present(REGION)], [0; 2]);
    }
}

#[test]
fn an_answer_waits_for_bus_mastering() {
    let mut guest = Guest::requesting(2);
    let response = guest.driver.mem_request(UNPLUG_ALL, 0, 0);
    guest.poll();
    guest.function.write(guest.driver.pci + 4, 2, 2);
    assert_eq!(guest.serve(), [Work::Unplug(REGION)]);
    assert_eq!(guest.driver.bytes(response), [0xff; 10]);
    guest.function.write(guest.driver.pci + 4, 2, 6);
    assert_eq!((guest.serve(), guest.driver.mem_response(response)), (vec![], Some((ACK, 0))));
}

#[test]
fn a_reset_keeps_the_blocks() {
    let mut guest = Guest::requesting(2);
    guest.ask(PLUG, 0, 2);
    guest.set(DEVICE_STATUS, 1, 0);
    guest.function.power_cycle();
    assert_eq!(guest.config()[5], 2 * BLOCK);
    guest.memory.remove(blocks(0, 1));
    guest.function.recount(&guest.memory);
    assert_eq!(guest.config()[5], BLOCK);
}

#[test]
fn unplugging_its_own_rings_stops_the_device_and_loses_the_block() {
    let mut guest = Guest::requesting(1);
    guest.ask(PLUG, 0, 1);
    guest.driver = Driver::probe(&mut guest.function, SLOT, &guest.driver.memory, blocks(0, 1));
    guest.driver.start(&mut guest.function, FEATURES, 16);
    let response = guest.driver.mem_request(UNPLUG, START, 1);
    let before = guest.driver.bytes(blocks(0, 1));
    assert_eq!(guest.serve(), [Work::Unplug(blocks(0, 1))]);
    assert_eq!(guest.fault(), Some(Fault::Outside(response)));
    assert!(guest.driver.bytes(blocks(0, 1)) == before && guest.function.plugged() == 0);
}

#[test]
fn a_request_that_cannot_be_answered_is_not_carried_out() {
    for (request, response) in [(23, 10), (24, 9)] {
        let mut guest = Guest::requesting(1);
        let bytes = [PLUG.into(), START, 1].map(u64::to_le_bytes);
        let request = guest.driver.buffer(&bytes.as_flattened()[..request]);
        guest.driver.rings[0].add(&[request], &[Span::new(0, response)]);
        assert_eq!((guest.serve(), guest.fault()), (vec![], Some(Fault::Short)));
    }
}

#[test]
fn a_request_survives_a_crash_at_any_stage() {
    for (kind, mapped) in
        [PLUG, UNPLUG].into_iter().flat_map(|kind| (0..=4).map(move |n| (kind, n)))
    {
        let mut guest = Guest::requesting(5);
        guest.ask(PLUG, 0, if kind == PLUG { 1 } else { 5 });
        let response = guest.driver.mem_request(kind, START + BLOCK, 4);
        guest.poll();
        guest.crash(&[blocks(0, 1 + mapped)]);
        guest.serve();
        assert_eq!(guest.driver.mem_response(response), Some((ACK, 0)));
        let plugged = if kind == PLUG { 5 * BLOCK } else { BLOCK };
        assert_eq!([guest.function.plugged(), guest.memory.present(REGION)], [plugged; 2]);
        guest.driver.rings[0].needs_kick();
        assert_eq!(guest.ask(kind, 1, 4), (ERROR, 0), "only one request is taken for a replay");
    }
}

#[test]
fn a_crash_is_no_way_to_get_more() {
    let mut guest = Guest::requesting(1);
    guest.ask(PLUG, 0, 1);
    guest.crash(&[blocks(0, 1)]);
    assert_eq!((guest.ask(PLUG, 0, 100), guest.function.plugged()), ((NACK, 0), 0));
}

#[test]
fn a_flood_gets_one_turn_at_a_time() {
    let mut guest = Guest::requesting(0);
    let request =
        guest.driver.buffer([STATE.into(), START, 1].map(u64::to_le_bytes).as_flattened());
    for _ in 0..16 {
        guest.driver.add_indirect(0, &[request], &[Span::new(0, 10)]);
    }
    assert_eq!([guest.poll(), guest.poll()], [Poll::Again, Poll::Idle]);
    assert_eq!(guest.flush().len(), 1);
    assert_eq!(std::iter::from_fn(|| guest.driver.rings[0].take_used()).count(), 16);
}
