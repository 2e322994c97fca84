//! Rings and mailboxes: contents, order, wake-ups in both directions, and last words.

use crate::model::{Pages, check};
use crate::multicast::Mailboxes;
use crate::{End, Endpoint, Error, Mailbox, SharedMap, Wait::Doorbell};
use loom::thread;
use std::sync::atomic::Ordering::Relaxed;

const RING_WORDS: usize = 512;
/// Two of these fill a ring, and a third wraps over the first.
const LONG: usize = 600;
/// In a record at position 0 this word ends a cache line, so a streaming receiver rewrites it.
const MARK: usize = 6;

fn ends(pages: &Pages) -> [Endpoint<Pages>; 2] {
    [End::First, End::Second].map(|end| Endpoint::attach(pages.clone(), end).unwrap())
}

fn mark(number: u64) -> impl Fn(SharedMap<'_>) {
    move |message| message.words()[MARK].store(number, Relaxed)
}

fn read_mark(message: SharedMap<'_>) -> u64 {
    message.words()[MARK].load(Relaxed)
}

fn until<R>(
    end: &mut Endpoint<Pages>,
    attempt: impl FnMut(&mut Endpoint<Pages>) -> Result<Option<R>, Error>,
    arm: impl FnMut(&mut Endpoint<Pages>) -> bool,
) -> R {
    Doorbell.until(&end.transport().clone(), end, attempt, |_| {}, arm).unwrap()
}

#[test]
fn a_ring_fills_wraps_and_wakes_both_ends() {
    check(3, || {
        let [mut sender, mut receiver] = ends(&Pages::new(RING_WORDS));
        thread::spawn(move || {
            for number in 1..=4 {
                let send = |it: &mut Endpoint<_>| it.try_send_with(LONG, mark(number)).map(Some);
                until(&mut sender, send, |it| it.arm_send(LONG));
            }
        });
        for number in 1..=4 {
            let receive = |it: &mut Endpoint<_>| it.try_receive_with(read_mark);
            assert_eq!(until(&mut receiver, receive, Endpoint::arm_receive), number);
        }
    });
}

#[test]
fn streaming_wakes_both_ends() {
    check(3, || {
        let [mut sender, mut receiver] = ends(&Pages::new(RING_WORDS));
        thread::spawn(move || {
            let mut next = 1;
            let send_all = |end: &mut Endpoint<_>| {
                let mut stream = end.streaming();
                while next <= 4 {
                    stream.try_send_with(LONG, mark(next))?;
                    next += 1;
                }
                Ok(Some(()))
            };
            until(&mut sender, send_all, |it| it.arm_send(LONG));
        });
        for number in 1..=4 {
            let receive = |it: &mut Endpoint<_>| it.streaming().try_receive_with(read_mark);
            assert_eq!(until(&mut receiver, receive, Endpoint::arm_receive), number);
        }
    });
}

#[test]
fn streams_that_wait_flush_before_they_sleep() {
    check(3, || {
        let pages = Pages::new(RING_WORDS);
        let [mut client, mut server] = ends(&pages);
        thread::spawn(move || {
            let (pages, mut byte) = (server.transport().clone(), [0]);
            let mut stream = server.streaming();
            for _ in 0..2 {
                assert_eq!(stream.receive(&mut byte, Doorbell, &pages), Ok(1));
                stream.send(&byte, Doorbell, &pages).unwrap();
            }
        });
        let (mut stream, mut byte) = (client.streaming(), [0]);
        for number in 1..=2 {
            stream.send(&[number], Doorbell, &pages).unwrap();
            assert_eq!((stream.receive(&mut byte, Doorbell, &pages), byte), (Ok(1), [number]));
        }
    });
}

#[test]
fn a_batch_is_seen_whole_and_before_its_senders_death() {
    check(4, || {
        let pages = Pages::mortal(RING_WORDS);
        let [mut sender, mut receiver] = ends(&pages);
        thread::spawn(move || {
            let mut batch = sender.batch();
            [[1], [2]].iter().for_each(|message| batch.push(message).unwrap());
            drop(batch);
            sender.transport().stop();
        });
        let mut byte = [0];
        assert_eq!((receiver.receive(&mut byte, Doorbell, &pages), byte), (Ok(1), [1]));
        assert_eq!((receiver.try_receive(&mut byte), byte), (Ok(Some(1)), [2]));
        assert_eq!(receiver.receive(&mut byte, Doorbell, &pages), Err(Error::PeerGone));
    });
}

#[test]
fn a_letter_is_never_overwritten_whichever_way_it_is_acknowledged() {
    check(3, || {
        let pages = Pages::new(96);
        let mut ours = Mailbox::attach(&pages, 0, 1).unwrap();
        let theirs = pages.clone();
        thread::spawn(move || {
            let mut mailbox = Mailbox::attach(&theirs, 1, 0).unwrap();
            assert_eq!(mailbox.receive(Doorbell, &theirs), Ok([1, 1]));
            mailbox.send([7], Doorbell, &theirs).unwrap();
            assert_eq!(mailbox.receive(Doorbell, &theirs), Ok([2, 2]));
        });
        (1..=2).for_each(|number| ours.send([number; 2], Doorbell, &pages).unwrap());
        assert_eq!(ours.receive(Doorbell, &pages), Ok([7]));
    });
}

#[test]
fn a_broadcast_wakes_every_peer_and_comes_before_its_senders_death() {
    for mortal in [false, true] {
        check(2, move || {
            let pages = if mortal { Pages::mortal(224) } else { Pages::new(224) };
            let mut ours = Mailboxes::attach(&pages, 0, 3).unwrap();
            for end in 1..3 {
                let pages = pages.clone();
                thread::spawn(move || {
                    let mut theirs = Mailbox::resume(&pages, end, 0).unwrap();
                    assert_eq!(theirs.receive(Doorbell, &pages), Ok([5]));
                });
            }
            assert_eq!(ours.broadcast([5]).unwrap().sent, 0b110);
            if mortal {
                pages.stop();
            }
        });
    }
}
