//! Two ends of a channel in one process: order, wrap-around, wake-ups, restarts and hostile peers.

use cloison_ipc::{End, Endpoint, Error, Transport};
use fastrand::Rng;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::Duration;

/// Word indices in a channel of one page, from `docs/ipc.md`.
const FIRST_HEAD: usize = 128 / 8;
const FORMAT: usize = 0;
const FIRST_RECORDS: usize = 1024 / 8;
const MAX_MESSAGE: usize = 752;

struct Pages {
    words: Vec<AtomicU64>,
    /// Doorbells that each end has not yet taken.
    doorbells: [(Mutex<u32>, Condvar); 2],
    gone: AtomicBool,
}

struct Side<'a>(&'a Pages, End);

impl Transport for Side<'_> {
    fn words(&self) -> &[AtomicU64] {
        &self.0.words
    }

    fn ring_doorbell(&self) {
        let (count, bell) = &self.0.doorbells[self.1.other() as usize];
        *count.lock().unwrap() += 1;
        bell.notify_one();
    }

    fn peer_is_gone(&self) -> bool {
        self.0.gone.load(SeqCst)
    }
}

impl Pages {
    fn new(size: usize) -> Self {
        let words = (0..size / 8).map(|_| AtomicU64::new(0)).collect();
        Self { words, doorbells: Default::default(), gone: AtomicBool::new(false) }
    }

    fn attach(&self, end: End) -> Result<Endpoint<Side<'_>>, Error> {
        Endpoint::attach(Side(self, end), end)
    }

    fn ends(&self) -> (Endpoint<Side<'_>>, Endpoint<Side<'_>>) {
        let ends = (self.attach(End::First).unwrap(), self.attach(End::Second).unwrap());
        self.take_doorbells(End::First);
        ends
    }

    fn take_doorbells(&self, end: End) -> u32 {
        std::mem::take(&mut self.doorbells[end as usize].0.lock().unwrap())
    }

    fn sleep(&self, end: End) {
        let (count, bell) = &self.doorbells[end as usize];
        let limit = Duration::from_secs(60);
        let (mut count, _) =
            bell.wait_timeout_while(count.lock().unwrap(), limit, |count| *count == 0).unwrap();
        assert_ne!(std::mem::take(&mut *count), 0, "a wake-up was lost");
    }
}

fn receive(end: &mut Endpoint<Side<'_>>) -> Result<Option<Vec<u8>>, Error> {
    let mut buffer = [0; MAX_MESSAGE];
    Ok(end.try_receive(&mut buffer)?.map(|len| buffer[..len].to_vec()))
}

fn message(random: &mut Rng) -> Vec<u8> {
    let limit = [20, 100, MAX_MESSAGE][random.usize(..3)];
    let mut bytes = vec![0; random.usize(..=limit)];
    random.fill(&mut bytes);
    bytes
}

#[test]
fn the_layout_is_as_documented() {
    let pages = Pages::new(4096);
    let (mut first, mut second) = pages.ends();
    first.try_send(b"123456789").unwrap();
    second.try_send(b"").unwrap();
    receive(&mut second).unwrap();
    assert!(second.arm_receive());
    assert!(!second.arm_send(0));

    let bytes = (0..).step_by(8).zip(pages.words.iter().map(|word| word.load(SeqCst)));
    let written: Vec<_> = bytes.filter(|&(_, word)| word != 0).collect();
    let control = [(0, 1), (128, 3), (256, 1), (896, 1)];
    let records = [
        (1024, 1 << 32 | 9),
        (1032, u64::from_le_bytes(*b"12345678")),
        (1040, 0x39),
        (2560, 1 << 32),
    ];
    assert_eq!(written, [&control[..], &records].concat());
}

#[test]
fn it_behaves_as_a_queue_through_wraps_and_restarts() {
    for seed in 0..20 {
        let random = &mut Rng::with_seed(seed);
        let pages = Pages::new(4096);
        let (mut sender, mut receiver) = pages.ends();
        let mut model = VecDeque::new();
        for _ in 0..5000 {
            match random.u8(..20) {
                0 => sender = pages.attach(End::First).unwrap(),
                1 => receiver = pages.attach(End::Second).unwrap(),
                2..11 => assert_eq!(receive(&mut receiver), Ok(model.pop_front()), "seed {seed}"),
                _ => {
                    let message = message(random);
                    match sender.try_send(&message) {
                        Ok(()) => model.push_back(message),
                        Err(error) => {
                            assert!(error == Error::Full && !model.is_empty(), "seed {seed}")
                        }
                    }
                }
            }
        }
    }
}

#[test]
fn an_empty_ring_takes_the_longest_message_at_every_position() {
    for position in 0..200 {
        let pages = Pages::new(4096);
        let (mut sender, mut receiver) = pages.ends();
        for len in std::iter::repeat_n(0, position).chain([MAX_MESSAGE]) {
            sender.try_send(&vec![7; len]).unwrap();
            assert_eq!(receive(&mut receiver), Ok(Some(vec![7; len])));
        }
    }
}

#[test]
fn two_threads_that_sleep_lose_neither_a_message_nor_a_wake_up() {
    const MESSAGES: usize = 100_000;
    let pages = Pages::new(4096);
    let (mut sender, mut receiver) = pages.ends();
    thread::scope(|scope| {
        scope.spawn(|| {
            let random = &mut Rng::with_seed(1);
            for message in (0..MESSAGES).map(|_| message(random)) {
                while sender.try_send(&message) == Err(Error::Full) {
                    if sender.arm_send(message.len()) {
                        pages.sleep(End::First);
                    }
                }
            }
        });
        let random = &mut Rng::with_seed(1);
        for expected in (0..MESSAGES).map(|_| message(random)) {
            while receiver.arm_receive() {
                pages.sleep(End::Second);
            }
            assert_eq!(receive(&mut receiver), Ok(Some(expected)));
        }
    });
}

#[test]
fn a_doorbell_rings_once_for_each_sleep_and_never_otherwise() {
    let pages = Pages::new(4096);
    let (mut sender, mut receiver) = pages.ends();
    sender.try_send(b"a").unwrap();
    assert!(!receiver.arm_receive());
    receive(&mut receiver).unwrap();
    sender.try_send(b"b").unwrap();
    receive(&mut receiver).unwrap();
    assert_eq!((pages.take_doorbells(End::First), pages.take_doorbells(End::Second)), (0, 0));

    assert!(receiver.arm_receive());
    while sender.try_send(b"c").is_ok() {}
    assert!(sender.arm_send(1));
    while receive(&mut receiver).unwrap().is_some() {}
    assert_eq!((pages.take_doorbells(End::First), pages.take_doorbells(End::Second)), (1, 1));

    pages.attach(End::First).unwrap();
    assert_eq!(pages.take_doorbells(End::Second), 1, "a restarted end may owe a doorbell");
}

#[test]
fn a_dead_peers_last_words_come_before_the_error() {
    let pages = Pages::new(4096);
    let (mut dead, mut survivor) = pages.ends();
    dead.try_send(b"adieu").unwrap();
    while survivor.try_send(b"x").is_ok() {}
    pages.gone.store(true, SeqCst);
    assert_eq!(receive(&mut survivor), Ok(Some(b"adieu".to_vec())));
    assert_eq!(receive(&mut survivor), Err(Error::PeerGone));
    assert_eq!(survivor.try_send(b"x"), Err(Error::PeerGone));
    assert!(!survivor.arm_receive() && !survivor.arm_send(1));
}

#[test]
fn limits_are_reported_and_lose_nothing() {
    assert_eq!(Pages::new(2048).attach(End::First).err(), Some(Error::Unsuitable));
    let pages = Pages::new(4096);
    let (mut sender, mut receiver) = pages.ends();
    assert_eq!(sender.max_message(), MAX_MESSAGE);
    assert_eq!(sender.try_send(&[0; 753]), Err(Error::TooLarge { len: 753, max: MAX_MESSAGE }));
    sender.try_send(b"hello").unwrap();
    assert_eq!(receiver.try_receive(&mut [0; 4]), Err(Error::BufferTooSmall { needed: 5 }));
    assert_eq!(receive(&mut receiver), Ok(Some(b"hello".to_vec())));
    pages.words[FORMAT].store(2, SeqCst);
    assert_eq!(pages.attach(End::First).err(), Some(Error::Version(2)));
}

#[test]
fn forged_words_are_errors() {
    let forge = |words: &[(usize, u64)]| {
        let pages = Pages::new(4096);
        words.iter().for_each(|&(index, word)| pages.words[index].store(word, SeqCst));
        assert_eq!(pages.attach(End::First).err(), Some(Error::Corrupt), "{words:x?}");
        pages.attach(End::Second).and_then(|mut end| receive(&mut end))
    };
    for header in [5, 1 << 32 | 753, 2 << 32, 3 << 32, u64::MAX] {
        assert_eq!(forge(&[(FIRST_RECORDS, header)]), Err(Error::Corrupt));
    }
    assert_eq!(forge(&[(FIRST_HEAD, 192)]), Err(Error::Corrupt));
    assert_eq!(
        forge(&[(FIRST_HEAD, 190), (FIRST_RECORDS + 190, 1 << 32 | 8)]),
        Err(Error::Corrupt)
    );
    // A message that fills the buffer is checked like any other.
    assert_eq!(
        forge(&[(FIRST_HEAD, 97), (FIRST_RECORDS + 97, 1 << 32 | MAX_MESSAGE as u64)]),
        Err(Error::Corrupt)
    );
    // A cycle of valid records.
    assert_eq!(forge(&[(FIRST_RECORDS, 1 << 32), (FIRST_RECORDS + 1, 2 << 32)]), Ok(Some(vec![])));
}

#[test]
fn a_scribbling_peer_causes_nothing_worse_than_errors() {
    let mut caught = 0;
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let pages = Pages::new(4096);
        let (mut victim, mut peer) = pages.ends();
        for _ in 0..500 {
            let index = [random.usize(..8) * 16, random.usize(..512)][random.usize(..2)];
            let words =
                [random.u64(..), random.u64(..200), 1 << 32 | random.u64(..800), 2 << 32, 0];
            pages.words[index].store(words[random.usize(..5)], SeqCst);
            _ = (peer.try_send(&message(random)), receive(&mut peer));
            _ = (victim.arm_receive(), victim.arm_send(random.usize(..)));

            let sent = victim.try_send(&message(random));
            let received = receive(&mut victim).map(drop);
            let restarted = pages.attach(End::First).map(|fresh| victim = fresh);
            for error in [sent, received, restarted].into_iter().filter_map(Result::err) {
                assert!(
                    matches!(
                        error,
                        Error::Corrupt | Error::Full | Error::Version(_) | Error::Mismatch
                    ),
                    "seed {seed}"
                );
                caught += usize::from(error == Error::Corrupt);
            }
        }
    }
    assert!(caught > 0);
}
