//! Honest use of the channel `line` and the gate `store`, whose other sides come and go.

use crate::answer;
use crate::elastic::ROUNDS;
use alloc::{format, string::String};
use cloison_guest::channel::{Channel, Error};
use cloison_guest::gate::{Gate, kv};
use cloison_guest::time::{self, Duration};
use core::sync::atomic::Ordering::SeqCst;

fn round_trip(channel: &mut Channel, number: u64) -> Result<(), Error> {
    let mut reply = [0; size_of::<u64>()];
    channel.send(&number.to_le_bytes())?;
    channel.receive(&mut reply)?;
    assert_eq!(u64::from_le_bytes(reply), number, "the echo is of another message");
    Ok(())
}

/// Has `count` messages echoed.
pub fn ping(count: u64) -> String {
    let trips = |mut channel| (0..count).try_for_each(|number| round_trip(&mut channel, number));
    format!("{:?}", Channel::open("line").and_then(trips))
}

/// Has numbered messages echoed for ever, and panics if one is lost.
pub fn chat() -> ! {
    let mut channel = Channel::open("line").expect("the channel");
    answer("chatting");
    loop {
        round_trip(&mut channel, ROUNDS.fetch_add(1, SeqCst)).expect("an echo");
        time::sleep(Duration::from_millis(2));
    }
}

/// Adds a key to the store, and says how many that has.
pub fn put(key: u64) -> String {
    let gate = Gate::open("store").expect("the gate");
    let mut store = kv::Client::new(gate, 0).expect("a lane");
    let count = store.put(&key.to_le_bytes(), b"value").and_then(|()| store.count());
    format!("{count:?}")
}
