//! A peer writes what it likes, between calls and then during them. The structures reach the pages
//! only through slices, so an access outside the pages would be a panic, as would an overflow.

use crate::pages::Pages;
use cloison_ipc::{ByteStream, End, Endpoint, Error, Mailboxes, Queue, QueueLayout};
use cloison_ipc::{SharedMap, Spread};
use fastrand::Rng;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

const SIZE: usize = 4096;

/// Prefers control words, and values that are nearly right.
fn scribble(pages: &Pages, random: &mut Rng) {
    let index = [random.usize(..8) * 16, random.usize(..4), random.usize(..SIZE / 8)];
    let word = &pages.words[index[random.usize(..index.len())]];
    let values = [
        0,
        random.u64(..),
        random.u64(..200),
        u64::MAX - random.u64(..4),
        random.u64(..4) << 32 | random.u64(..800),
        random.u64(..40) << 16 | random.u64(..40),
        word.load(Relaxed) ^ 1 << random.u32(..64),
        word.load(Relaxed).wrapping_add(random.u64(..8) << 16),
    ];
    word.store(values[random.usize(..values.len())], Relaxed);
}

/// Runs `victim`, which calls its last argument between operations, and returns the errors it met.
fn torment(victim: impl Fn(&Pages, &mut Rng, &mut dyn FnMut(Option<Error>)) + Sync) -> Vec<Error> {
    let mut errors = Vec::new();
    for seed in 0..200 {
        let (pages, random) = (Pages::new(SIZE), &mut Rng::with_seed(seed));
        victim(&pages, &mut random.fork(), &mut |error| {
            errors.extend(error);
            scribble(&pages, random);
        });
    }
    for seed in 0..20 {
        let (pages, random) = (Pages::new(SIZE), &mut Rng::with_seed(seed));
        let (mut own, started) = (random.fork(), std::sync::Barrier::new(2));
        thread::scope(|scope| {
            let victim = scope.spawn(|| {
                let mut first = true;
                victim(&pages, &mut own, &mut |_| {
                    if std::mem::take(&mut first) {
                        started.wait();
                    }
                });
            });
            started.wait();
            while !victim.is_finished() {
                scribble(&pages, random);
            }
        });
    }
    errors
}

fn bytes(random: &mut Rng, limit: usize) -> Vec<u8> {
    vec![random.u8(..); random.usize(..=limit)]
}

#[test]
fn rings_in_batches_streaming_and_in_place() {
    let errors = torment(|pages, random, step| {
        let mut ends = [End::First, End::Second].map(|end| Endpoint::attach(pages, end).unwrap());
        for _ in 0..100 {
            let end = &mut ends[random.usize(..2)];
            let mut batch = end.batch();
            (0..2).for_each(|_| step(batch.push(&bytes(random, 200)).err()));
            drop(batch);
            let mut stream = end.streaming();
            step(stream.try_send(&bytes(random, 752)).err());
            step(stream.try_receive(&mut bytes(random, 752)).err());
            drop(stream);
            step(end.try_receive_with(|it| it.read(0, &mut vec![0; it.len()]).unwrap()).err());
            end.monitor_receive();
            end.monitor_send(random.usize(..800));
        }
    });
    assert!(errors.contains(&Error::Corrupt));
}

#[test]
fn byte_streams() {
    let errors = torment(|pages, random, step| {
        let mut ends = [End::First, End::Second].map(|end| ByteStream::attach(pages, end).unwrap());
        for _ in 0..200 {
            let end = [End::First, End::Second][random.usize(..2)];
            let stream = &mut ends[end as usize];
            step(stream.try_write(&bytes(random, 400)).err());
            let mut buffer = bytes(random, 200);
            step(stream.try_read(&mut buffer).map(|len| assert!(len <= Some(buffer.len()))).err());
            _ = (stream.arm_read(), stream.arm_write(random.usize(..)));
            step(ByteStream::attach(pages, end).map(|fresh| *stream = fresh).err());
        }
    });
    assert!(errors.contains(&Error::Corrupt));
}

#[test]
fn mailboxes() {
    let errors = torment(|pages, random, step| {
        let mut ends = [0, 1, 2, 3].map(|end| Mailboxes::attach(pages, end, 4).unwrap());
        for _ in 0..200 {
            let end = random.usize(..4);
            let boxes = &mut ends[end];
            step(boxes.with((end + 1) % 4).unwrap().try_send([1; 6]).err());
            step(boxes.broadcast([2]).err());
            step(boxes.try_receive::<6>().err());
            _ = boxes.arm_receive();
            step(Mailboxes::attach(pages, end, 4).map(|fresh| *boxes = fresh).err());
        }
    });
    let expected = |error| matches!(error, Error::Full | Error::Mismatch | Error::Version(_));
    assert!(errors.contains(&Error::Full) && errors.into_iter().all(expected));
}

#[test]
fn queues() {
    let errors = torment(|pages, random, step| {
        let layout = QueueLayout { lanes: random.usize(1..4), max_message: random.usize(..40) };
        let mut users = [0, 1].map(|user| Queue::attach(pages, layout, user).unwrap());
        for _ in 0..200 {
            let queue = &mut users[random.usize(..2)];
            step(queue.try_send(&bytes(random, layout.max_message)).err());
            step(queue.try_receive(&mut [0; 40]).err());
            _ = (queue.arm_receive(), queue.arm_send(), queue.spread());
            queue.set_spread(Spread { heads: 1, tails: random.usize(1..=layout.lanes) }).unwrap();
        }
    });
    assert!(errors.contains(&Error::Corrupt));
}

#[test]
fn a_queue_whose_cells_lead_round_in_a_circle_gives_up() {
    let pages = Pages::new(SIZE);
    let mut queue = Queue::attach(&pages, QueueLayout { lanes: 1, max_message: 0 }, 0).unwrap();
    pages.words[512 / 8..].iter().for_each(|stamp| stamp.store(3 << 16, Relaxed));
    assert_eq!(queue.try_send(b""), Err(Error::Contended));
}

#[test]
fn a_length_that_fills_the_buffer_but_overruns_the_cell_is_an_error() {
    let pages = Pages::new(SIZE);
    let mut queue = Queue::attach(&pages, QueueLayout { lanes: 1, max_message: 8 }, 0).unwrap();
    pages.words[512 / 8].store(2 << 16 | 16, Relaxed);
    assert_eq!(queue.try_receive(&mut [0; 16]), Err(Error::Corrupt));
}

#[test]
fn maps() {
    let errors = torment(|pages, random, step| {
        let map = SharedMap::new(pages);
        for _ in 0..50 {
            step(map.write(random.usize(..SIZE + 50), &bytes(random, 100)).err());
            step(map.read(random.usize(..SIZE + 50), &mut bytes(random, 100)).err());
        }
    });
    assert!(errors.iter().all(|error| matches!(error, Error::OutOfRange { .. })));
}
