//! Letters among three ends, of which the third stops and the others carry on.

use crate::{MOMENT, NEVER, WAITS};
use cloison_guest::channel::{Deadline, Delivery, Error, Link, Mailboxes, Wait};
use cloison_guest::time::{self, Instant};

type Boxes<'a> = Mailboxes<'a, Link>;

const SECOND: u64 = 1 << 1;
const THIRD: u64 = 1 << 2;

/// The letters.
const FOR_SECOND: [u64; 1] = [1];
const FOR_THIRD: [u64; 1] = [2];
const FOR_ALL: [u64; 1] = [3];
const GO_ON: [u64; 1] = [4];
const LAST_WORDS: [u64; 1] = [5];

pub fn first(boxes: &mut Boxes<'_>) -> Result<(), Error> {
    for wait in WAITS {
        let (start, deadline) = (Instant::now(), Deadline::after(MOMENT));
        assert_eq!(boxes.with(2)?.receive::<1>(wait, &deadline), Err(Error::TimedOut));
        assert!(start.elapsed() >= MOMENT);
    }
    assert_eq!(boxes.multicast(0b001, FOR_ALL), Err(Error::NoSuchEnd(0)));
    assert_eq!(boxes.multicast(0b1010, FOR_ALL), Err(Error::NoSuchEnd(3)));

    // The third leaves its letter where it is until the second has had the broadcast.
    assert_eq!(boxes.multicast(THIRD, FOR_THIRD)?, Delivery { sent: THIRD, full: 0, gone: 0 });
    assert_eq!(boxes.broadcast(FOR_ALL)?, Delivery { sent: SECOND, full: THIRD, gone: 0 });
    boxes.with(2)?.send(FOR_ALL, Wait::Doorbell, NEVER)?;

    assert_eq!(boxes.with(2)?.receive(Wait::Doorbell, NEVER), Ok(LAST_WORDS));
    assert_eq!(boxes.with(2)?.receive::<1>(Wait::Monitor, NEVER), Err(Error::PeerGone));
    assert_eq!(boxes.receive(Wait::Doorbell, NEVER), Ok((1, GO_ON)));
    assert_eq!(boxes.try_receive::<1>(), Ok(None));
    assert_eq!(boxes.broadcast(FOR_SECOND)?, Delivery { sent: SECOND, full: 0, gone: THIRD });
    Ok(())
}

pub fn second(boxes: &mut Boxes<'_>) -> Result<(), Error> {
    assert_eq!(boxes.receive(Wait::Doorbell, NEVER), Ok((0, FOR_ALL)));
    boxes.with(2)?.try_send(GO_ON)?;

    assert_eq!(boxes.receive(Wait::Doorbell, NEVER), Ok((2, LAST_WORDS)));
    assert_eq!(boxes.with(2)?.receive::<1>(Wait::Doorbell, NEVER), Err(Error::PeerGone));
    assert_eq!(boxes.broadcast(GO_ON)?, Delivery { sent: 0b001, full: 0, gone: THIRD });
    assert_eq!(boxes.receive(Wait::Doorbell, NEVER), Ok((0, FOR_SECOND)));
    Ok(())
}

pub fn third(boxes: &mut Boxes<'_>) -> Result<(), Error> {
    assert_eq!(boxes.with(1)?.receive(Wait::Doorbell, NEVER), Ok(GO_ON));
    for letter in [FOR_THIRD, FOR_ALL] {
        assert_eq!(boxes.receive(Wait::Doorbell, NEVER), Ok((0, letter)));
    }
    // The others are to be resting by the time of the broadcast, and again when this one stops.
    time::sleep(MOMENT);
    assert_eq!(boxes.broadcast(LAST_WORDS)?, Delivery { sent: 0b011, full: 0, gone: 0 });
    time::sleep(MOMENT);
    Ok(())
}
