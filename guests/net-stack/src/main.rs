//! `builtin:net-stack`: owns a virtio NIC, and serves TCP to the partition at the other end of each of
//! its channels.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

mod nic;

use cloison_guest::channel::{self, Link, Transport};
use cloison_guest::time::{self, Duration, Instant};
use cloison_guest::{command_line, entry, interrupts, println, watchdog};
use cloison_net_stack::{Addressing, Stack};
use nic::Card;

entry!(main);

/// Turns with nothing to do before it sleeps. A client's next call tends to follow a reply at once.
const IDLE_TURNS: u32 = 4;

fn main() {
    let addressing =
        Addressing::parse(command_line()).unwrap_or_else(|problem| panic!("{problem}"));
    let mut card = Card::open().unwrap_or_else(|error| {
        panic!(
            "cannot use a virtio NIC: {error}. Give this partition one, as a device or by a network"
        )
    });
    let epoch = Instant::now();
    let clock = || {
        smoltcp::time::Instant::from_micros(
            i64::try_from(epoch.elapsed().as_micros()).unwrap_or(i64::MAX),
        )
    };
    let mac = card.mac;
    let mut stack = Stack::new(&mut card, mac, addressing, time::ticks(), clock());
    let mut address = None;
    loop {
        let mut idle = 0;
        while idle < IDLE_TURNS {
            idle = if stack.turn(&mut card, clock()) { 0 } else { idle + 1 };
            watchdog::feed();
            interrupts::poll();
            // Under steady traffic it never sleeps, and a client may come back meanwhile.
            (idle == 0).then(|| welcome(&mut stack));
        }
        if address != stack.address() {
            address = stack.address();
            address.map_or_else(
                || println!("The lease has ended"),
                |it| println!("The address is {it}"),
            );
        }
        let timer = stack
            .due(clock())
            .map(|due| epoch + Duration::from_micros(due.total_micros().unsigned_abs()));
        let meal = watchdog::period().map(|period| Instant::now() + period / 4);
        channel::wait(timer.into_iter().chain(meal).min(), || {
            !welcome(&mut stack) && stack.arm() && card.arm()
        });
    }
}

/// Admits the clients that are new or have come back, and says whether there were any.
fn welcome(stack: &mut Stack<Link>) -> bool {
    let mut any = false;
    for listing in channel::list().into_iter().flatten() {
        let name = listing.name.as_str();
        if !stack.serves(name)
            && let Ok(link) = Link::open(name)
            && !link.peer_is_gone()
            && let Ok(endpoint) = link.into_endpoint()
        {
            stack.admit(name, endpoint);
            any = true;
        }
    }
    any
}
