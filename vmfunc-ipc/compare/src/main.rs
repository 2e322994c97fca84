//! Times Cloison's structures against the floor and against their rivals, and fails if a target is
//! missed in any placement of the two CPUs. rtrb and crossbeam work only within a process, so both
//! sides are threads.

use anyhow::{Context, Result, ensure};
use cloison_ipc::End;
use cloison_ipc_bench::trials::{self, CAPACITY, MESSAGES, ROUND_TRIPS, check, message};
use cloison_ipc_bench::{Figure, Link, Partner, Trial, Unit, measure_placements};
use crossbeam_queue::ArrayQueue;
use iceoryx2::prelude::{LogLevel, NodeBuilder, ServiceName, ipc, set_log_level};
use std::hint::spin_loop;
use std::sync::Mutex;
use std::time::Duration;
use std::{io, process};

type Message = [u8; 64];

/// A message that straddles no cache line. rtrb and crossbeam are tried with both.
#[repr(align(64))]
struct Aligned(Message);

impl From<Message> for Aligned {
    fn from(message: Message) -> Self {
        Self(message)
    }
}

impl AsRef<[u8]> for Aligned {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Ours, the other, and the least factor by which ours must be quicker.
const COMPARISONS: [(&str, &str, Option<f64>); 11] = [
    ("mailbox.round_trip", "floor.round_trip", Some(1.0 / 1.15)),
    ("ring.round_trip", "floor.round_trip", Some(1.0 / 1.3)),
    ("ring_64.round_trip", "iceoryx2.round_trip", Some(2.0)),
    ("ring_streaming.throughput", "rtrb.throughput", Some(1.0)),
    ("ring_streaming.throughput", "rtrb_aligned.throughput", Some(1.0)),
    ("queue.throughput", "crossbeam.throughput", Some(1.0)),
    ("queue.throughput", "crossbeam_aligned.throughput", Some(1.0)),
    ("ring_streaming.throughput", "rtrb_pausing.throughput", None),
    ("ring_streaming.throughput", "rtrb_aligned_pausing.throughput", None),
    ("queue.throughput", "crossbeam_pausing.throughput", None),
    ("queue.throughput", "crossbeam_aligned_pausing.throughput", None),
];

/// The spins for which `Wait::Adaptive` stands back from a stream. The rivals leave waiting to their
/// callers, so they are tried with this pause too, to show how much of a difference it makes alone.
const PAUSE: u32 = 128;
/// A median of fewer batches is shown, but not judged.
const MIN_BATCHES: usize = 10;

fn main() -> Result<()> {
    set_log_level(LogLevel::Error);
    let (rtrb, rtrb_aligned) = (Rtrb::<Message>::new(), Rtrb::<Aligned>::new());
    let (queue, queue_aligned) = (ArrayQueue::new(CAPACITY), ArrayQueue::new(CAPACITY));
    let placements = measure_placements(Partner::Thread, Duration::from_secs(5), |end| {
        Ok(vec![
            trials::floor(),
            trials::mailbox(),
            trials::ring::<8>("ring.round_trip"),
            trials::ring::<64>("ring_64.round_trip"),
            iceoryx2(end).map_err(io::Error::other)?,
            trials::ring_streaming(MESSAGES),
            rtrb.trial::<0>("rtrb.throughput"),
            rtrb_aligned.trial::<0>("rtrb_aligned.throughput"),
            rtrb.trial::<PAUSE>("rtrb_pausing.throughput"),
            rtrb_aligned.trial::<PAUSE>("rtrb_aligned_pausing.throughput"),
            trials::queue_throughput(MESSAGES),
            crossbeam::<Message, 0>("crossbeam.throughput", &queue),
            crossbeam::<Aligned, 0>("crossbeam_aligned.throughput", &queue_aligned),
            crossbeam::<Message, PAUSE>("crossbeam_pausing.throughput", &queue),
            crossbeam::<Aligned, PAUSE>("crossbeam_aligned_pausing.throughput", &queue_aligned),
        ])
    })?;

    let mut verdicts = Vec::new();
    for (number, figures) in (1..).zip(&placements) {
        println!("Placement {number} of {}", placements.len());
        let met = report(figures)?;
        if figures.iter().all(|figure| figure.samples() >= MIN_BATCHES) {
            verdicts.push(met);
        } else {
            println!("This placement had too few batches to be judged.");
        }
    }
    ensure!(!verdicts.is_empty(), "too few batches were undisturbed; measure on an idle machine");
    ensure!(
        verdicts.iter().all(|&met| met),
        "a target was missed; if this machine is busy, measure again when it is idle"
    );
    Ok(())
}

/// Prints the figures of one placement, and returns whether they meet every target.
fn report(figures: &[Figure]) -> Result<bool> {
    for figure in figures {
        let (name, median, unit) = (figure.name, figure.percentile(50), figure.unit.symbol());
        println!("{name:36} {median:11.0} {unit:5}  median of {} batches", figure.samples());
    }
    let mut met = true;
    for (ours, theirs, target) in COMPARISONS {
        let find = |name| figures.iter().find(|it| it.name == name).context("no such trial");
        let ratio = find(ours)?.percentile(50) / find(theirs)?.percentile(50);
        let factor = if find(ours)?.unit == Unit::Nanoseconds { ratio.recip() } else { ratio };
        let goal = target.map(|it| format!("; the target is {it:.2}")).unwrap_or_default();
        println!("{ours} is {factor:.2} times as quick as {theirs}{goal}");
        met &= target.is_none_or(|target| factor >= target);
    }
    Ok(met)
}

/// Spins until `poll` gives something, and `PAUSE` times more after each failure.
#[inline]
fn persist<const PAUSE: u32, T>(
    link: Link<'_>,
    mut poll: impl FnMut() -> Option<T>,
) -> cloison_ipc_bench::Result<T> {
    link.spin(|| {
        let value = poll();
        if value.is_none() {
            (0..PAUSE).for_each(|_| spin_loop());
        }
        value
    })
}

/// Keeps what one side writes out of the other's cache lines.
#[repr(align(128))]
struct Apart<T>(T);

/// Publish and subscribe, a service each way, with loaned samples and busy polling.
fn iceoryx2(end: End) -> Result<Trial<'static>> {
    // Lest the two sides race to create a service.
    static SETUP: Mutex<()> = Mutex::new(());
    let _alone = SETUP.lock();
    let node = NodeBuilder::new().create::<ipc::Service>()?;
    let service = |from: End| -> Result<_> {
        let name = ServiceName::new(&format!("cloison-compare-{}-{from:?}", process::id()))?;
        let builder = node.service_builder(&name).publish_subscribe::<Message>();
        let builder = builder.max_publishers(1).max_subscribers(1).history_size(0);
        Ok(builder.subscriber_max_buffer_size(1).enable_safe_overflow(true).open_or_create()?)
    };
    let publisher = service(end)?.publisher_builder().create()?;
    let subscriber = service(end.other())?.subscriber_builder().create()?;
    Ok(Trial::new("iceoryx2.round_trip", Unit::Nanoseconds, 0, move |batch| {
        let send = |(): &mut (), n| {
            let sample = publisher.loan_uninit().map_err(io::Error::other)?;
            Ok(sample.write_payload(message(n)).send().map(drop).map_err(io::Error::other)?)
        };
        let receive = |(): &mut (), n| {
            let sample = batch.link.spin(|| subscriber.receive().transpose())?;
            check(&*sample.map_err(io::Error::other)?, n)
        };
        trials::ping_pong(batch, ROUND_TRIPS, &mut (), send, receive)
    }))
}

struct Rtrb<M>(Apart<Mutex<rtrb::Producer<M>>>, Apart<Mutex<rtrb::Consumer<M>>>);

impl<M: From<Message> + AsRef<[u8]>> Rtrb<M> {
    fn new() -> Self {
        let (producer, consumer) = rtrb::RingBuffer::new(CAPACITY);
        Self(Apart(Mutex::new(producer)), Apart(Mutex::new(consumer)))
    }

    fn trial<const PAUSE: u32>(&self, name: &'static str) -> Trial<'_> {
        let Self(Apart(producer), Apart(consumer)) = self;
        Trial::new(name, Unit::Messages, 0, |batch| match batch.end {
            End::First => {
                let mut consumer = consumer.lock().expect("one side uses it");
                let mut pop = || persist::<PAUSE, _>(batch.link, || consumer.pop().ok());
                batch.time(MESSAGES, |n| check(pop()?.as_ref(), n))
            }
            End::Second => {
                let mut producer = producer.lock().expect("one side uses it");
                batch.time(MESSAGES, |n| {
                    persist::<PAUSE, _>(batch.link, || producer.push(message(n).into()).ok())
                })
            }
        })
    }
}

fn crossbeam<'a, M, const PAUSE: u32>(name: &'static str, queue: &'a ArrayQueue<M>) -> Trial<'a>
where
    M: From<Message> + AsRef<[u8]>,
{
    Trial::new(name, Unit::Messages, 0, |batch| {
        let send =
            |(): &mut (), n| persist::<PAUSE, _>(batch.link, || queue.push(message(n).into()).ok());
        let receive =
            |(): &mut (), n| check(persist::<PAUSE, _>(batch.link, || queue.pop())?.as_ref(), n);
        trials::one_way(batch, MESSAGES, &mut (), send, receive)
    })
}
