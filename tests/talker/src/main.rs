//! Three partitions that use the runtime's channels in every way. Whatever is amiss panics.
//!
//! A partition's part follows from its position on the channel `all`. The first has two CPUs.
#![no_std]
#![no_main]

extern crate alloc;

mod trio;

use alloc::{format, sync::Arc, vec::Vec};
use cloison_guest::call_ring::CallRing;
use cloison_guest::channel::{Channel, Deadline, Error, Link, QueueLayout, Wait};
use cloison_guest::hypercall::{self, Call};
use cloison_guest::task::{self, CallError, Priority, yield_now};
use cloison_guest::time::{self, Duration};
use cloison_guest::{cpu, entry, println};
use core::cell::Cell;
use core::future::poll_fn;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use core::task::Poll;

const NEVER: &Deadline = &Deadline::NEVER;
const MOMENT: Duration = Duration::from_millis(3);
const WAITS: [Wait; 4] = [Wait::Spin, Wait::Monitor, Wait::Doorbell, Wait::Adaptive];
const CALLS: u8 = 8;

entry!(main);

fn main() {
    play().unwrap_or_else(|error| panic!("{error}"));
    println!("done");
}

fn play() -> Result<(), Error> {
    let mut all = Link::open("all")?;
    assert_eq!(Link::open("all").err(), Some(Error::InUse));
    assert!(format!("{all:?}").len() < 100, "it prints the pages");
    let position = all.position();
    let mut boxes = all.mailboxes()?;
    let layout = QueueLayout { lanes: 2, max_message: 8 };
    let mut queue = Link::open("queue")?.into_queue(layout)?;
    if position != 0 {
        assert_eq!(boxes.receive(Wait::Doorbell, NEVER)?, (0, [42]));
        for _ in 0..500 {
            queue.send(&position.to_le_bytes(), Wait::Doorbell, NEVER)?;
        }
        if position == 2 {
            return trio::third(&mut boxes);
        }
        trio::second(&mut boxes)?;
        return second();
    }

    assert_eq!(boxes.broadcast([42])?.sent, 0b110);
    let mut counts = [0; 3];
    for _ in 0..1000 {
        let mut sender = [0; 8];
        queue.receive(&mut sender, Wait::Doorbell, NEVER)?;
        counts[usize::from_le_bytes(sender)] += 1;
    }
    assert_eq!(counts, [0, 500, 500]);

    trio::first(&mut boxes)?;
    first()?;
    assert_eq!(boxes.receive::<1>(Wait::Doorbell, NEVER), Err(Error::PeerGone));
    assert_eq!(boxes.broadcast([0])?.gone, 0b110);
    Ok(())
}

fn long_text() -> Vec<u8> {
    (0..251).cycle().take(10_000).collect()
}

fn first() -> Result<(), Error> {
    let mut stream = Link::open("stream")?.into_stream()?;
    stream.write_all(&long_text(), Wait::Monitor, NEVER)?;
    stream.finish(Wait::Monitor, NEVER)?;

    // The peer closes only after it has seen this end do so, and then says so.
    for wait in WAITS {
        let mut channel = Channel::open("later")?;
        channel.set_wait(wait);
        channel.send(b"ping")?;
        assert_eq!(channel.receive(&mut [0; 8]), Ok(4));
        drop(channel);
        stream.read(&mut [0], Wait::Doorbell, NEVER)?;
    }

    woken_by_another_cpu()?;
    only_the_supervisor_submits();

    let (client, failed) = (&task::client("calls", CALLS.into())?, &Cell::new(0));
    let mut executor = task::executor();
    for number in 0..CALLS {
        let calls = async move {
            let mut reply = [0];
            assert_eq!((client.call(&[number], &mut reply).await, reply), (Ok(1), [!number]));
            let unanswered = client.call(&[], &mut []).await;
            assert_eq!(unanswered, Err(CallError::Channel(Error::PeerGone)));
            failed.set(failed.get() + 1);
        };
        executor.spawner().spawn(Priority::High, calls).expect("there are few tasks");
    }
    executor.run(&[client], Wait::Monitor, NEVER, async {
        while failed.get() < CALLS {
            yield_now().await;
        }
    })
}

fn second() -> Result<(), Error> {
    let mut stream = Link::open("stream")?.into_stream()?;
    let (mut text, mut piece) = (Vec::new(), [0; 300]);
    while let len @ 1.. = stream.read(&mut piece, Wait::Adaptive, NEVER)? {
        text.extend_from_slice(&piece[..len]);
    }
    assert!(text == long_text());

    for wait in WAITS {
        let mut channel = Channel::open("later")?;
        channel.set_wait(wait);
        assert_eq!(channel.receive(&mut piece), Ok(4));
        channel.send(b"pong")?;
        assert_eq!(channel.receive(&mut piece), Err(Error::PeerGone));
        drop(channel);
        // Time for the supervisor to take the pages back.
        time::sleep(10 * MOMENT);
        stream.write_all(&[0], Wait::Doorbell, NEVER)?;
    }

    // It answers in reverse, and then stops while it holds more calls.
    let server = task::server("calls", CALLS.into())?;
    task::executor().run(&[&server], Wait::Monitor, NEVER, async {
        let mut held = Vec::new();
        for _ in 0..CALLS {
            held.push(server.next().await?);
        }
        while let Some(request) = held.pop() {
            let reply = [!request.body()[0]];
            request.reply(&reply)?;
        }
        for _ in 0..CALLS {
            core::mem::forget(server.next().await?);
        }
        Ok(())
    })?
}

fn woken_by_another_cpu() -> Result<(), Error> {
    let (done, mut other) = (Arc::new(AtomicBool::new(false)), Some(cpu::all()[1]));
    let woken = poll_fn(|context| {
        if let Some(other) = other.take() {
            let (done, waker) = (done.clone(), context.waker().clone());
            let wake = move || {
                time::sleep(MOMENT);
                done.store(true, SeqCst);
                waker.wake();
            };
            cpu::start(other, wake).expect("the CPU has not been started before");
        }
        if done.load(SeqCst) { Poll::Ready(()) } else { Poll::Pending }
    });
    task::executor().run(&[], Wait::Doorbell, NEVER, woken)
}

fn only_the_supervisor_submits() {
    let mut ring = CallRing::<1>::default();
    assert_eq!(ring.push(Call::CollectFaults, []), Ok(()));
    assert_eq!(ring.push(Call::CollectFaults, []), Err(hypercall::Error::Exhausted));
    // SAFETY: the call has no buffer.
    assert_eq!(unsafe { ring.submit() }, Err(hypercall::Error::Denied));
    assert_eq!((ring.pending(), ring.pop()), (1, None));
}
