//! What is measured. Every message carries its number, which its receiver checks.
//!
//! Round trips wait with `Wait::Spin`. Streams wait with the default, `Wait::Adaptive`, and spin where
//! it would sleep.

use crate::duet::MIN_ROUNDS;
use crate::{Batch, Error, Figure, Partner, Result, Trial, Unit, measure};
use cloison_ipc::{ByteStream, End, Endpoint, Mailbox, Queue, QueueLayout};
use cloison_ipc::{Sleepless, Transport, Wait};
use std::hint::black_box;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::mem;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// Round trips in a batch.
pub const ROUND_TRIPS: u32 = 200;
/// Messages in a batch of a trial of throughput.
pub const MESSAGES: u32 = 4_000;
/// How many messages of 64 bytes fit in a ring or a queue in a trial of throughput.
pub const CAPACITY: usize = 1024;

const PAGE: usize = 4096;
const RING_BYTES: usize = 1024 + 2 * 72 * CAPACITY;
const PIPE_ROUND_TRIPS: u32 = 20;
const STREAM_PIECE: u32 = 4096;

/// The figures of `cloison bench ipc --on native`.
pub fn native(duration: Duration) -> Result<Vec<Figure>> {
    let ((first, to_first), (second, to_second)) = (io::pipe()?, io::pipe()?);
    let (readers, writers) = ([first, second], Mutex::new(vec![to_first, to_second]));
    measure(Partner::Process, duration, |end| {
        Ok(vec![
            floor(),
            mailbox(),
            ring::<8>("ring.round_trip"),
            ring::<64>("ring_64.round_trip"),
            pipe(&readers[end as usize], &writers),
            ring_throughput(MESSAGES),
            ring_streaming(MESSAGES),
            queue_throughput(MESSAGES),
            byte_stream(),
        ])
    })
}

/// Sends at least `count` messages from one process to another on a ring, as many streaming and as
/// many on a queue, and fails unless each arrives once and in order.
pub fn soak(count: u32) -> Result<Vec<Figure>> {
    let each = count.div_ceil(MIN_ROUNDS);
    measure(Partner::Process, Duration::ZERO, |_| {
        Ok(vec![ring_throughput(each), ring_streaming(each), queue_throughput(each)])
    })
}

/// Message `number`, which has that number in each word.
#[inline]
pub fn message<const N: usize>(number: u64) -> [u8; N] {
    let mut bytes = [0; N];
    bytes.as_chunks_mut().0.fill(number.to_le_bytes());
    bytes
}

/// Checks that `bytes` are message `number`, and makes the compiler fetch all of them.
#[inline]
pub fn check(bytes: &[u8], number: u64) -> Result {
    let (bytes, expected) = (black_box(bytes), number.to_le_bytes());
    expect(bytes.starts_with(&expected) && bytes.ends_with(&expected), number)
}

#[inline]
fn expect(correct: bool, number: u64) -> Result {
    if correct { Ok(()) } else { Err(Error::WrongMessage(number)) }
}

/// Times a ping-pong that the first side starts.
#[inline]
pub fn ping_pong<S>(
    batch: &Batch<'_>,
    steps: u32,
    state: &mut S,
    send: impl Fn(&mut S, u64) -> Result,
    receive: impl Fn(&mut S, u64) -> Result,
) -> Result<f64> {
    match batch.end {
        End::First => batch.time(steps, |n| send(state, n).and_then(|()| receive(state, n))),
        End::Second => batch.time(steps, |n| receive(state, n).and_then(|()| send(state, n))),
    }
}

/// Times messages from the second side to the first.
#[inline]
pub fn one_way<S>(
    batch: &Batch<'_>,
    steps: u32,
    state: &mut S,
    send: impl Fn(&mut S, u64) -> Result,
    receive: impl Fn(&mut S, u64) -> Result,
) -> Result<f64> {
    match batch.end {
        End::First => batch.time(steps, |n| receive(state, n)),
        End::Second => batch.time(steps, |n| send(state, n)),
    }
}

/// A counter each way, in two cache lines: what the hardware takes.
pub fn floor() -> Trial<'static> {
    Trial::new("floor.round_trip", Unit::Nanoseconds, PAGE, |batch| {
        let [ours, theirs] =
            [batch.end, batch.end.other()].map(|end| &batch.link.words()[96 + 32 * end as usize]);
        let send = |(): &mut (), n| {
            ours.store(n + 1, Release);
            Ok(())
        };
        let receive = |(): &mut (), n| batch.link.spin(|| (theirs.load(Acquire) > n).then_some(()));
        ping_pong(batch, ROUND_TRIPS, &mut (), send, receive)
    })
}

/// Round trips of one word.
pub fn mailbox() -> Trial<'static> {
    Trial::new("mailbox.round_trip", Unit::Nanoseconds, PAGE, |batch| {
        let (end, peer) = (batch.end as usize, batch.end.other() as usize);
        ping_pong(
            batch,
            ROUND_TRIPS,
            &mut Mailbox::attach(&batch.link, end, peer)?,
            |mailbox, n| Ok(mailbox.send([n], Wait::Spin, &Sleepless)?),
            |mailbox, n| expect(mailbox.receive(Wait::Spin, &Sleepless)? == [n], n),
        )
    })
}

/// Round trips of `N` bytes, with the fences that let either end sleep.
pub fn ring<const N: usize>(name: &'static str) -> Trial<'static> {
    Trial::new(name, Unit::Nanoseconds, PAGE, |batch| {
        let ring = &mut Endpoint::attach(batch.link, batch.end)?;
        ping_pong(
            batch,
            ROUND_TRIPS,
            ring,
            |ring, n| ring_send::<N>(ring, n, Wait::Spin),
            |ring, n| ring_receive::<N>(ring, n, Wait::Spin),
        )
    })
}

#[inline]
fn ring_send<const N: usize>(
    ring: &mut Endpoint<impl Transport>,
    number: u64,
    wait: Wait,
) -> Result {
    Ok(ring.send(&message::<N>(number), wait, &Sleepless)?)
}

#[inline]
fn ring_receive<const N: usize>(
    ring: &mut Endpoint<impl Transport>,
    number: u64,
    wait: Wait,
) -> Result {
    let mut buffer = [0; N];
    let len = ring.receive(&mut buffer, wait, &Sleepless)?;
    check(&buffer[..len], number)
}

fn pipe<'a>(from: &'a PipeReader, writers: &'a Mutex<Vec<PipeWriter>>) -> Trial<'a> {
    let mut ours = None;
    Trial::new("pipe.round_trip", Unit::Nanoseconds, PAGE, move |batch| {
        // By now the fork is over. Each side closes the other's writer, so a death ends a read.
        let to = &*ours.get_or_insert_with(|| {
            let mut writers = writers.lock().unwrap_or_else(PoisonError::into_inner);
            mem::take(&mut *writers).swap_remove(batch.end.other() as usize)
        });
        let receive = |(from, _): &mut (&PipeReader, &PipeWriter), n| {
            let mut buffer = [0; 8];
            from.read_exact(&mut buffer)?;
            check(&buffer, n)
        };
        let send = |(_, to): &mut (_, &PipeWriter), n| Ok(to.write_all(&message::<8>(n))?);
        ping_pong(batch, PIPE_ROUND_TRIPS, &mut (from, to), send, receive)
    })
}

fn ring_throughput(messages: u32) -> Trial<'static> {
    Trial::new("ring.throughput", Unit::Messages, RING_BYTES, move |batch| {
        let ring = &mut Endpoint::attach(batch.link, batch.end)?;
        one_way(
            batch,
            messages,
            ring,
            |ring, n| ring_send::<64>(ring, n, Wait::Adaptive),
            |ring, n| ring_receive::<64>(ring, n, Wait::Adaptive),
        )
    })
}

/// Messages of 64 bytes one way, each visible at once, without a fence for each.
pub fn ring_streaming(messages: u32) -> Trial<'static> {
    Trial::new("ring_streaming.throughput", Unit::Messages, RING_BYTES, move |batch| {
        one_way(
            batch,
            messages,
            &mut Endpoint::attach(batch.link, batch.end)?.streaming(),
            |ring, n| Ok(ring.send(&message::<64>(n), Wait::Adaptive, &Sleepless)?),
            |ring, n| {
                let mut buffer = [0; 64];
                let len = ring.receive(&mut buffer, Wait::Adaptive, &Sleepless)?;
                check(&buffer[..len], n)
            },
        )
    })
}

/// Messages of 64 bytes from one producer to one consumer.
pub fn queue_throughput(messages: u32) -> Trial<'static> {
    Trial::new("queue.throughput", Unit::Messages, PAGE + 72 * CAPACITY, move |batch| {
        one_way(
            batch,
            messages,
            &mut Queue::attach(batch.link, QueueLayout { lanes: 1, max_message: 64 }, 0)?,
            |queue, n| Ok(queue.send(&message::<64>(n), Wait::Adaptive, &Sleepless)?),
            |queue, n| {
                let mut buffer = [0; 64];
                let len = queue.receive(&mut buffer, Wait::Adaptive, &Sleepless)?;
                check(&buffer[..len], n)
            },
        )
    })
}

fn byte_stream() -> Trial<'static> {
    Trial::new("byte_stream.throughput", Unit::Bytes(STREAM_PIECE), RING_BYTES, |batch| {
        const LEN: usize = STREAM_PIECE as usize;
        one_way(
            batch,
            100,
            &mut (ByteStream::attach(batch.link, batch.end)?, [0; LEN]),
            |(stream, _), n| {
                Ok(stream.write_all(&message::<LEN>(n), Wait::Adaptive, &Sleepless)?)
            },
            |(stream, buffer), n| {
                let len = stream.read(buffer, Wait::Adaptive, &Sleepless)?;
                check(&buffer[..len], n)
            },
        )
    })
}
