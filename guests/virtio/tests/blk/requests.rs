//! Requests, against a store in memory.

use crate::*;
use cloison_virtio::blk::status::{IO_ERROR, OK, UNSUPPORTED};
use cloison_virtio::blk::{PIECE, Ram};
use proptest::prelude::*;

const SIZE: usize = 1 << 20;
const SECTORS: u64 = SIZE as u64 / 512;

fn guest(read_only: bool) -> Guest {
    Guest::new(Ram::new(pattern(2 * SIZE, 0), SIZE as u64), read_only, LINUX)
}

fn offered(guest: &mut Guest) -> u64 {
    guest.function.write(guest.driver.common, 4, 0);
    guest.function.read(guest.driver.common + 4, 4)
}

#[test]
fn it_describes_itself_as_linux_reads_it() {
    let mut guest = guest(false);
    assert_eq!(guest.function.read(guest.driver.pci + 2, 2), 0x1042);
    assert_eq!(offered(&mut guest) & 0xff_ffff, 1 << 2 | 1 << 6 | 1 << 9);
    assert_eq!(guest.driver.config_64(&mut guest.function, 0), SECTORS);
    assert_eq!([12, 20].map(|at| guest.function.read(guest.driver.config + at, 4)), [126, 512]);
    assert_eq!(guest.ask(kind::GET_ID, 0, &[7; 20]), (OK, [&b"data"[..], &[0; 16]].concat()));
    assert_eq!(guest.ask(kind::GET_ID, 0, &[7; 2]), (OK, b"da".into()));
}

#[test]
fn what_is_not_whole_sectors_of_the_disk_fails_and_changes_nothing() {
    let mut guest = guest(false);
    for (sector, size) in
        [(SECTORS, 512), (SECTORS - 1, 1024), (0, 511), (1 << 55, 512), (u64::MAX, 512)]
    {
        for kind in [kind::READ, kind::WRITE] {
            assert_eq!(guest.ask(kind, sector, &vec![0; size]), (IO_ERROR, vec![0; size]));
        }
    }
    assert_eq!(guest.ask(11, 0, &[0; 16]).0, UNSUPPORTED);
    assert_eq!(guest.ask(kind::READ, 0, &[0; SIZE]), (OK, pattern(SIZE, 0)));
}

#[test]
fn a_read_only_disk_says_so_and_refuses_a_driver_that_writes_anyway() {
    let mut guest = guest(true);
    assert_ne!(offered(&mut guest) & blk::feature::RO, 0);
    assert_eq!(guest.ask(kind::WRITE, 0, &[0; 512]).0, IO_ERROR);
    assert_eq!(guest.ask(kind::FLUSH, 0, &[]).0, OK);
    assert_eq!(guest.ask(kind::READ, 0, &[0; 512]), (OK, pattern(512, 0)));
}

#[test]
fn a_request_without_a_header_or_a_status_stops_the_device_until_a_reset() {
    for (header_size, status_size) in [(15, 1), (16, 0)] {
        let mut guest = guest(false);
        let buffers = [header_size, status_size].map(|size| guest.driver.space(size));
        guest.driver.rings[0].add(&buffers[..1], &buffers[1..]);
        guest.settle();
        assert_eq!(guest.function.transport.take_fault(), Some(Fault::Short));
        guest.driver.start(&mut guest.function, LINUX, 16);
        assert_eq!(guest.ask(kind::READ, 0, &[0; 512]).0, OK);
    }
}

#[test]
fn a_turn_moves_one_piece_beyond_its_budget_at_most() {
    let mut guest = guest(false);
    let sent = guest.send(kind::READ, 0, &[0; SIZE]);
    for pieces in 1..=SIZE / PIECE as usize {
        assert!(guest.turn(100));
        let arrived = guest.driver.bytes(sent.data).iter().take_while(|&&byte| byte != 0).count();
        assert_eq!((arrived, guest.status(sent)), (pieces * PIECE as usize, UNANSWERED));
    }
    assert!(!guest.turn(100));
    assert_eq!(guest.driver.rings[0].take_used().map(|used| used.written as usize), Some(SIZE + 1));
}

#[test]
fn memory_that_is_unplugged_under_a_request_stops_the_device() {
    for kind in [kind::READ, kind::WRITE] {
        let mut guest = guest(false);
        guest.driver.space(3 << 19);
        guest.send(kind, 0, &[0; SIZE]);
        assert!(guest.turn(100));
        guest.memory.remove(Span::new(BLOCK, BLOCK));
        guest.settle();
        assert!(matches!(guest.function.transport.take_fault(), Some(Fault::Outside(_))));
    }
}

#[test]
fn a_revived_disk_does_again_what_it_had_not_answered() {
    let bytes = Ram::new(vec![0; SIZE], u64::MAX);
    let mut guest = Guest::new(bytes.share(), false, LINUX);
    let sent = [(0, 512), (1, 3 * PIECE as usize), (1000, 512)]
        .map(|(sector, size)| guest.send(kind::WRITE, sector, &pattern(size, 1)));
    assert!(guest.turn(100));
    assert_eq!(sent.map(|it| guest.status(it)), [OK, UNANSWERED, UNANSWERED]);

    let (saved, disk) = (guest.function.transport.save(), Blk::new("", Box::new(bytes), false));
    guest.function = Function::restore(SLOT, disk, &saved, &guest.memory, Revival::Resume);
    guest.settle();
    assert_eq!(std::iter::from_fn(|| guest.driver.rings[0].take_used()).count(), 3);
    let size = 3 * PIECE as usize;
    assert_eq!(guest.ask(kind::READ, 1, &vec![0; size]), (OK, pattern(size, 1)));
}

/// `span`, cut at these offsets as far as they are within it.
fn cut(span: Span, cuts: &[u64]) -> Vec<Span> {
    let mut edges: Vec<_> = cuts.iter().map(|at| at % span.size).chain([0, span.size]).collect();
    edges.sort_unstable();
    edges.windows(2).map(|it| Span::new(span.start.0 + it[0], it[1] - it[0])).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn a_write_is_read_back_however_the_buffers_are_cut(
        sector in 0..SECTORS - 400,
        count in 1..400usize,
        cuts in prop::collection::vec(any::<u64>(), 0..40),
    ) {
        let (mut guest, data) = (guest(false), pattern(count * 512, 9));
        let out = guest.driver.buffer(&[header(kind::WRITE, sector), data.clone()].concat());
        let status = guest.driver.buffer(&[UNANSWERED]);
        guest.driver.add_indirect(0, &cut(out, &cuts), &[status]);
        let ask = guest.driver.buffer(&header(kind::READ, sector));
        let answer = guest.driver.buffer(&vec![UNANSWERED; data.len() + 1]);
        guest.driver.add_indirect(0, &cut(ask, &cuts), &cut(answer, &cuts));
        guest.settle();
        prop_assert_eq!(guest.driver.bytes(status), [OK]);
        prop_assert!(guest.driver.bytes(answer) == [data, vec![OK]].concat());
    }
}
