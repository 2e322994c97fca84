//! Who gets which frame, and when.

use crate::{Guest, RECEIVE, SPARE, TRANSMIT, pattern};
use cloison_virtio::net::*;
use cloison_virtio::{Fault, Polled, Span};
use std::{collections::VecDeque, time::Duration};

pub const PLAIN: [u8; 12] = [0; 12];
const BROADCAST: Mac = [0xff; 6];
pub const OUTSIDE: Mac = [0x52, 0x55, 10, 0, 2, 2];

pub const fn mac(number: u8) -> Mac {
    [2, 0, 0, 0, 0, number]
}

pub fn frame(to: Mac, from: Mac, size: usize) -> Vec<u8> {
    [&to[..], &from, &[0x88, 0xb5], &pattern(size - 14)].concat()
}

#[derive(Default)]
pub struct Wire {
    pub arriving: VecDeque<Vec<u8>>,
    pub sent: Vec<Vec<u8>>,
    pub room: usize,
}

impl Uplink for Wire {
    fn receive(&mut self, frame: &mut [u8; MAX_UPLINK_FRAME]) -> Option<usize> {
        let next = self.arriving.pop_front()?;
        frame[..next.len()].copy_from_slice(&next);
        Some(next.len())
    }

    fn has_room(&mut self) -> bool {
        self.room > 0
    }

    fn send(&mut self, frame: &[u8]) {
        self.room -= 1;
        self.sent.push(frame.to_vec());
    }
}

pub struct Lan {
    pub guests: Vec<Guest<Net>>,
    pub wire: Option<Wire>,
    switch: Switch,
    now: Duration,
}

impl Lan {
    pub fn new(features: &[u64], mtu: u16) -> Self {
        let guest = |(number, &features)| Guest::new(Net::new(mac(number), mtu), features);
        let guests = (0..).zip(features).map(guest).collect();
        Self { guests, wire: None, switch: Switch::default(), now: Duration::from_secs(1) }
    }

    /// Three guests like Linux, each with buffers.
    fn ready() -> Self {
        let mut lan = Self::new(&[feature::ALL; 3], 65520);
        lan.guests.iter_mut().for_each(|guest| guest.post(64, 4096));
        lan
    }

    pub fn with_uplink(mut self, room: usize) -> Self {
        self.wire = Some(Wire { room, ..Wire::default() });
        self
    }

    fn poll(&mut self) -> Polled {
        let mut ports: Vec<_> = self.guests.iter_mut().map(Guest::port).collect();
        let wire = self.wire.as_mut().map(|wire| wire as &mut dyn Uplink);
        let polled = self.switch.poll(&mut ports, wire, self.now);
        self.guests.iter_mut().for_each(Guest::flush);
        polled
    }

    pub fn settle(&mut self) -> Polled {
        std::iter::repeat_with(|| self.poll()).take(10_000).find(|polled| !polled.again).unwrap()
    }

    pub fn send(&mut self, from: usize, header: [u8; 12], frame: &[u8]) -> Span {
        self.guests[from].transmit(&[&header, frame].concat())
    }

    /// The next header and frame, put together as Linux does.
    pub fn receive(&mut self, to: usize) -> Option<([u8; 10], Vec<u8>)> {
        let mut bytes = self.guests[to].next_buffer()?;
        let buffers = u16::from_le_bytes([bytes[10], bytes[11]]);
        assert_ne!(buffers, 0);
        (1..buffers).for_each(|_| bytes.extend(self.guests[to].next_buffer().unwrap()));
        Some((*bytes.first_chunk().unwrap(), bytes.split_off(12)))
    }

    pub fn frames(&mut self, to: usize) -> Vec<Vec<u8>> {
        std::iter::from_fn(|| self.receive(to)).map(|(_, frame)| frame).collect()
    }

    pub fn counters(&self, guest: usize) -> Counters {
        self.guests[guest].function.device.counters()
    }
}

#[test]
fn the_configuration_has_the_address_the_link_and_the_mtu() {
    let Guest { driver, function, .. } = &mut Guest::new(Net::new(mac(7), 9000), feature::ALL);
    let config: Vec<u64> = (0..12).map(|at| function.read(driver.config + at, 1)).collect();
    assert_eq!(config, [2, 0, 0, 0, 0, 7, 1, 0, 1, 0, 0x28, 0x23]);
}

#[test]
fn unicast_reaches_its_owner_alone_and_broadcast_all_others() {
    let mut lan = Lan::ready();
    let large = frame(mac(1), mac(0), 65534);
    let broadcast = frame(BROADCAST, mac(0), 14);
    for frame in [&large, &frame(mac(9), mac(0), 60), &frame(mac(0), mac(0), 60), &broadcast] {
        lan.send(0, PLAIN, frame);
    }
    assert_eq!(lan.settle(), Polled { bytes: 65548, again: false, due: None });
    assert_eq!(lan.frames(1), [large, broadcast.clone()]);
    assert_eq!(lan.frames(2), [broadcast]);
    assert_eq!(lan.receive(0), None);
    assert_eq!(lan.guests[0].reap(), 4);
    assert_eq!(lan.counters(0), Counters { sent: 4, unknown: 2, ..Counters::default() });
}

#[test]
fn foreign_sources_runts_and_giants_are_dropped_and_counted() {
    let mut lan = Lan::ready();
    lan.send(2, PLAIN, &frame(mac(1), mac(0), 60));
    lan.send(2, PLAIN, &frame(BROADCAST, OUTSIDE, 60));
    lan.send(2, PLAIN, &frame(mac(1), mac(2), 14)[..13]);
    lan.send(2, PLAIN, &frame(mac(1), mac(2), 65520 + 19));
    lan.settle();
    assert_eq!((lan.receive(0), lan.receive(1), lan.guests[2].reap()), (None, None, 4));
    assert_eq!(lan.counters(2), Counters { spoofed: 2, malformed: 2, ..Counters::default() });
}

#[test]
fn headers_that_change_while_a_frame_waits_have_no_effect() {
    let mut lan = Lan::new(&[feature::ALL; 3], 1500);
    lan.guests[2].post(1, 2048);
    let honest = frame(mac(1), mac(0), 60);
    let place = lan.send(0, PLAIN, &honest);
    lan.settle();
    let forged = [&[0xff; 12][..], &mac(2), &mac(1)].concat();
    lan.guests[0].memory.write(place.start, &forged).unwrap();
    lan.guests[1].post(1, 2048);
    lan.settle();
    assert_eq!(lan.receive(1), Some(([0, 0, 0, 0, 0, 0, 0, 0, 0, 0], honest)));
    assert_eq!(lan.receive(2), None);
}

#[test]
fn a_frame_waits_for_buffers_and_asks_to_hear_of_them() {
    let mut lan = Lan::new(&[feature::ALL; 2], 65520);
    let sent = [frame(mac(1), mac(0), 9000), frame(mac(1), mac(0), 60)];
    sent.iter().for_each(|frame| _ = lan.send(0, PLAIN, frame));
    lan.guests[1].post(2, 4096);
    lan.guests[1].driver.rings[RECEIVE].needs_kick();
    assert_eq!(lan.settle().due, Some(lan.now + PATIENCE));
    assert_eq!((lan.guests[0].reap(), lan.receive(1)), (0, None));

    let receiver = &mut lan.guests[1];
    assert!(!receiver.function.transport.listen(&receiver.memory));
    receiver.post(2, 4096);
    assert!(receiver.driver.rings[RECEIVE].needs_kick());
    assert_eq!(lan.settle().due, None);
    assert_eq!(lan.frames(1), sent);
}

#[test]
fn a_deaf_receiver_holds_up_a_sender_once() {
    let mut lan = Lan::new(&[feature::ALL; 3], 1500);
    lan.guests[2].post(8, 2048);
    for round in 0..4 {
        lan.send(0, PLAIN, &frame(mac(1), mac(0), 60));
        lan.send(0, PLAIN, &frame(BROADCAST, mac(0), 60));
        if round == 0 {
            lan.now = lan.settle().due.unwrap();
        }
        assert_eq!(lan.settle().due, None);
        assert_eq!(lan.frames(2).len(), 1);
        lan.guests[1].start();
        lan.now += Duration::from_secs(1);
    }
    assert_eq!(lan.counters(1).missed, 8);
}

#[test]
fn a_receiver_that_drips_buffers_takes_a_fifth_of_the_time_at_most() {
    const TICK: Duration = Duration::from_millis(1);
    let mut lan = Lan::new(&[feature::ALL; 2], 1500);
    let mut waiting = 0;
    for tick in 0..2000 {
        if lan.guests[0].reap() > 0 || tick == 0 {
            lan.send(0, PLAIN, &frame(mac(1), mac(0), 60));
        }
        if tick % 15 == 0 && lan.guests[1].posted.is_empty() {
            lan.guests[1].post(3, 128);
        }
        waiting += u32::from(lan.settle().due.is_some());
        lan.frames(1);
        lan.now += TICK;
    }
    assert!(TICK * waiting <= PATIENCE + TICK * 2000 / 5, "{waiting}");
    assert!(lan.counters(1).received > 100);
}

#[test]
fn a_flood_leaves_others_their_turn() {
    let mut lan = Lan::ready();
    (0..100).for_each(|_| _ = lan.send(0, PLAIN, &frame(mac(1), mac(0), 60_000)));
    lan.guests[1].post(190, 4096);
    lan.send(2, PLAIN, &frame(mac(0), mac(2), 60));
    assert!(lan.poll().again);
    assert!(lan.guests[0].reap() <= 5);
    assert_eq!(lan.frames(0).len(), 1);
}

#[test]
fn without_merging_a_frame_takes_one_buffer_or_is_missed() {
    let mut lan = Lan::new(&[feature::ALL, feature::MAC], 65520);
    lan.guests[1].post(4, 1526);
    lan.send(0, PLAIN, &frame(mac(1), mac(0), 1515));
    lan.send(0, PLAIN, &frame(mac(1), mac(0), 1514));
    lan.settle();
    assert_eq!(lan.frames(1), [frame(mac(1), mac(0), 1514)]);
    assert_eq!((lan.counters(1).missed, lan.guests[1].posted.len()), (1, 3));
}

#[test]
fn a_fault_stops_only_the_device_of_the_guest_that_caused_it() {
    let mut lan = Lan::new(&[feature::ALL; 3], 1500);
    let head = lan.guests[0].driver.buffer(&[&PLAIN[..], &frame(mac(1), mac(0), 20)].concat());
    lan.guests[0].driver.rings[TRANSMIT].add(&[head, Span { size: 100, ..SPARE }], &[]);
    lan.settle();
    lan.guests[0].memory.remove(SPARE);
    lan.guests[1].post(1, 2048);
    lan.settle();
    lan.send(2, PLAIN, &frame(mac(1), mac(2), 60));
    lan.settle();
    assert!(matches!(lan.guests[0].fault(), Some(Fault::Outside(_))));
    assert_eq!(lan.frames(1), [frame(mac(1), mac(2), 60)]);

    lan.guests[1].post_at(Span::new(SPARE.end(), 2048));
    lan.send(2, PLAIN, &frame(mac(1), mac(2), 60));
    lan.settle();
    assert!(matches!(lan.guests[1].fault(), Some(Fault::Outside(_))));
    assert_eq!((lan.guests[2].fault(), lan.guests[2].reap()), (None, 2));
}

#[test]
fn a_reset_takes_back_the_frame_that_waits() {
    let mut lan = Lan::new(&[feature::ALL; 2], 1500);
    lan.send(0, PLAIN, &frame(mac(1), mac(0), 60));
    lan.settle();
    lan.guests[0].start();
    lan.guests[1].post(1, 2048);
    lan.settle();
    assert_eq!((lan.receive(1), lan.guests[0].reap()), (None, 0));
}

#[test]
fn the_uplink_gets_broadcasts_and_what_is_for_no_partition() {
    let mut lan = Lan::ready().with_uplink(10);
    let pause = [1, 0x80, 0xc2, 0, 0, 1];
    for to in [OUTSIDE, mac(1), BROADCAST, pause] {
        lan.send(0, PLAIN, &frame(to, mac(0), 60));
    }
    lan.send(0, PLAIN, &frame(OUTSIDE, mac(0), 1515));
    lan.settle();
    assert_eq!(lan.frames(2), [frame(BROADCAST, mac(0), 60)]);
    assert_eq!(lan.switch.uplink_counters().missed, 1);
    assert_eq!(lan.wire.unwrap().sent, [OUTSIDE, BROADCAST].map(|to| frame(to, mac(0), 60)));
}

#[test]
fn the_outside_reaches_owners_and_cannot_pose_as_one() {
    let mut lan = Lan::new(&[feature::ALL; 2], 1500).with_uplink(10);
    let good = [frame(mac(1), OUTSIDE, 1514), frame(BROADCAST, OUTSIDE, 60)];
    let bad = [frame(mac(1), mac(0), 60), frame(mac(9), OUTSIDE, 60), vec![1; 5]];
    lan.wire.as_mut().unwrap().arriving.extend(good.iter().chain(&bad).cloned());
    assert!(lan.settle().due.is_some());
    lan.guests.iter_mut().for_each(|guest| guest.post(8, 1024));
    lan.settle();
    assert_eq!(lan.frames(1), good);
    assert_eq!(lan.frames(0), good[1..]);
    let counted = Counters { sent: 3, spoofed: 1, unknown: 1, malformed: 1, ..Counters::default() };
    assert_eq!(lan.switch.uplink_counters(), counted);
}
