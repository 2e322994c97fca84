//! Slices of a real disk, which does its jobs when and in the order that a test says.

use crate::*;
use cloison_virtio::blk::status::{IO_ERROR, OK};
use cloison_virtio::blk::{DEPTH, Drive, Failed, Job, Lane, PIECE, Shape, SharedDrive};
use std::{cell::RefCell, rc::Rc};

const HALF: usize = 1 << 20;

#[derive(Default)]
struct Hardware {
    cache: Vec<u8>,
    /// What would survive a loss of power.
    durable: Vec<u8>,
    room: usize,
    jobs: Vec<(Lane, Job)>,
    /// The positions in `jobs` of those to end at the next poll, and how.
    due: Vec<(usize, Result<(), Failed>)>,
    lanes: usize,
}

struct Fake {
    hardware: Rc<RefCell<Hardware>>,
    block_size: u32,
    lanes: Vec<Vec<u8>>,
}

impl Drive for Fake {
    fn shape(&self) -> Shape {
        Shape { size: 2 * HALF as u64, block_size: self.block_size, read_only: false }
    }

    fn add_lane(&mut self) -> Option<Lane> {
        self.lanes.push(vec![0xee; PIECE as usize]);
        self.hardware.borrow_mut().lanes += 1;
        Some(Lane(self.lanes.len() - 1))
    }

    fn bytes(&mut self, lane: Lane) -> &mut [u8] {
        assert!(self.hardware.borrow().jobs.iter().all(|job| job.0 != lane), "it is the disk's");
        &mut self.lanes[lane.0]
    }

    fn start(&mut self, lane: Lane, job: Job) -> bool {
        let mut hardware = self.hardware.borrow_mut();
        let fits = hardware.jobs.len() < hardware.room;
        hardware.jobs.extend(fits.then_some((lane, job)));
        fits
    }

    fn finish(&mut self) -> Option<(Lane, Result<(), Failed>)> {
        let Hardware { cache, durable, jobs, due, .. } = &mut *self.hardware.borrow_mut();
        let (position, outcome) = due.pop()?;
        let (lane, job) = jobs.remove(position);
        let bytes = &mut self.lanes[lane.0];
        let range = |offset, size| (usize::try_from(offset).unwrap(), size as usize);
        match job {
            _ if outcome.is_err() => {}
            Job::Read { offset, size } => {
                let (at, size) = range(offset, size);
                bytes[..size].copy_from_slice(&cache[at..at + size]);
            }
            Job::Write { offset, size } => {
                let (at, size) = range(offset, size);
                cache[at..at + size].copy_from_slice(&bytes[..size]);
            }
            Job::Flush => durable.clone_from(cache),
        }
        Some((lane, outcome))
    }
}

struct Rig {
    hardware: Rc<RefCell<Hardware>>,
    drive: SharedDrive,
}

impl Rig {
    fn new(room: usize, block_size: u32) -> Self {
        let [cache, durable] = [(); 2].map(|()| vec![0; 2 * HALF]);
        let hardware = Rc::new(RefCell::new(Hardware { cache, durable, room, ..<_>::default() }));
        let fake = Fake { hardware: hardware.clone(), block_size, lanes: Vec::new() };
        Self { hardware, drive: SharedDrive::new(Box::new(fake)) }
    }

    fn guest(&self, half: usize, features: u64) -> Guest {
        Guest::new(self.drive.slice((half * HALF) as u64, HALF as u64).unwrap(), false, features)
    }

    fn jobs(&self) -> usize {
        self.hardware.borrow().jobs.len()
    }

    fn end(&self, position: usize, outcome: Result<(), Failed>) -> bool {
        self.hardware.borrow_mut().due.push((position, outcome));
        self.drive.poll()
    }

    /// Runs until nothing is left, and always ends the newest job first.
    fn drain(&self, guests: &mut [&mut Guest]) {
        loop {
            guests.iter_mut().for_each(|guest| guest.settle());
            let Some(newest) = self.jobs().checked_sub(1) else { return };
            self.end(newest, Ok(()));
        }
    }
}

#[test]
fn slices_keep_to_their_ranges_whatever_order_the_disk_answers_in() {
    let rig = Rig::new(6, 512);
    let (mut a, mut b) = (rig.guest(0, LINUX), rig.guest(1, LINUX));
    let last = HALF as u64 / 512 - 1;
    a.send(kind::WRITE, 0, &pattern(HALF, 1));
    b.send(kind::WRITE, 0, &pattern(HALF, 2));
    let astray = [a.send(kind::WRITE, last, &[0; 1024]), b.send(kind::WRITE, u64::MAX, &[0; 512])];
    rig.drain(&mut [&mut a, &mut b]);
    assert_eq!([a.status(astray[0]), b.status(astray[1])], [IO_ERROR; 2]);
    assert!(rig.hardware.borrow().cache == [pattern(HALF, 1), pattern(HALF, 2)].concat());

    let read = b.send(kind::READ, 0, &[0; HALF]);
    rig.drain(&mut [&mut b]);
    assert!(b.status(read) == OK && b.driver.bytes(read.data) == pattern(HALF, 2));
}

#[test]
fn a_slice_and_its_requests_are_whole_blocks_of_the_disk() {
    let rig = Rig::new(6, 4096);
    for (offset, size) in [(512, 4096), (0, 512), (4096, 2 * HALF as u64), (u64::MAX - 4095, 4096)]
    {
        assert!(rig.drive.slice(offset, size).is_none());
    }
    let mut guest = rig.guest(1, LINUX);
    assert_eq!(guest.function.read(guest.driver.config + 20, 4), 4096);
    assert_eq!(guest.ask(kind::READ, 1, &[0; 4096]).0, IO_ERROR);
}

#[test]
fn a_flush_is_answered_once_the_disk_has_done_it() {
    let rig = Rig::new(6, 512);
    let mut guest = rig.guest(0, LINUX);
    guest.send(kind::WRITE, 0, &[5; 512]);
    rig.drain(&mut [&mut guest]);
    let flush = guest.send(kind::FLUSH, 0, &[9; 512]);
    guest.settle();
    assert_eq!((guest.status(flush), rig.hardware.borrow().durable[0]), (UNANSWERED, 0));
    rig.drain(&mut [&mut guest]);
    assert_eq!((guest.status(flush), rig.hardware.borrow().durable[0]), (OK, 5));
}

#[test]
fn for_a_driver_that_cannot_flush_each_write_is_durable() {
    let rig = Rig::new(6, 512);
    let (mut guest, data) = (rig.guest(0, 0), pattern(2 * PIECE as usize, 3));
    let write = guest.send(kind::WRITE, 0, &data);
    rig.drain(&mut [&mut guest]);
    assert!(guest.status(write) == OK && rig.hardware.borrow().durable.starts_with(&data));
}

#[test]
fn a_failed_read_shows_nothing_of_its_lane_and_the_next_works() {
    let rig = Rig::new(6, 512);
    let mut guest = rig.guest(0, LINUX);
    let reads = [(); 2].map(|()| guest.send(kind::READ, 0, &[7; 512]));
    guest.settle();
    assert!(rig.end(0, Err(Failed)));
    rig.drain(&mut [&mut guest]);
    let answers = reads.map(|it| (guest.status(it), guest.driver.bytes(it.data)));
    assert_eq!(answers, [(IO_ERROR, vec![7; 512]), (OK, vec![0; 512])]);
}

#[test]
fn a_flood_delays_another_slice_by_its_depth_at_most() {
    let rig = Rig::new(1, 512);
    let (mut flooder, mut other) = (rig.guest(0, LINUX), rig.guest(1, LINUX));
    (0..40).for_each(|_| _ = flooder.send(kind::READ, 0, &[0; 2 * PIECE as usize]));
    flooder.settle();
    let read = other.send(kind::READ, 0, &[0; 512]);
    for _ in 0..=DEPTH {
        other.settle();
        rig.end(0, Ok(()));
        flooder.settle();
    }
    other.settle();
    assert_eq!(other.status(read), OK);
}

#[test]
fn after_a_reset_old_pieces_touch_no_buffer_and_end_before_new_ones_start() {
    let rig = Rig::new(6, 512);
    let mut guest = rig.guest(0, LINUX);
    let old = [guest.send(kind::WRITE, 0, &[1; 512]), guest.send(kind::READ, 8, &[7; 512])];
    guest.settle();
    guest.driver.start(&mut guest.function, LINUX, 16);
    let new = guest.send(kind::WRITE, 0, &[2; 512]);
    rig.drain(&mut [&mut guest]);
    assert_eq!([old[0], old[1], new].map(|it| guest.status(it)), [UNANSWERED, UNANSWERED, OK]);
    assert_eq!((guest.driver.bytes(old[1].data)[0], rig.hardware.borrow().cache[0]), (7, 2));
}

#[test]
fn a_dropped_slice_gives_back_its_lanes_and_its_writes_end_before_the_next_users() {
    let rig = Rig::new(2, 512);
    for round in 1..20 {
        let mut old = rig.guest(0, LINUX);
        (0..3).for_each(|_| _ = old.send(kind::WRITE, 0, &[0xdd; 512]));
        old.settle();
        drop(old);
        let mut new = rig.guest(0, LINUX);
        new.send(kind::WRITE, 0, &[round; 512]);
        rig.drain(&mut [&mut new]);
        assert_eq!(rig.hardware.borrow().cache[0], round);
    }
    assert_eq!(rig.hardware.borrow().lanes, 3);
}
