//! A line for each resize. Lines wait for a lull, since each byte is work for the supervisor, which
//! may still be in the middle of the operation.

use alloc::vec::Vec;
use cloison_guest::println;
use cloison_guest::resize::{self, Event, MAX_EVENTS};
use cloison_guest::time::{Duration, Instant};

const LULL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct News {
    events: Vec<Event>,
    due: Option<Instant>,
}

impl News {
    /// Prints what has waited for long enough, and returns when to call this again.
    pub fn tell(&mut self) -> Option<Instant> {
        while let Some(event) = resize::next_event() {
            self.events.push(event);
            self.due = Some(Instant::now() + LULL);
        }
        if self.events.len() >= MAX_EVENTS || self.due.is_some_and(|due| Instant::now() >= due) {
            self.events.drain(..).for_each(print);
            self.due = None;
        }
        self.due
    }
}

fn print(event: Event) {
    match event {
        Event::CpuAdded(number) => println!("CPU {number} added"),
        Event::CpuRemoved(number) => println!("CPU {number} removed"),
        Event::MemoryAdded(bytes) => println!("{} MiB added", bytes >> 20),
        Event::MemoryRemoved(bytes) => println!("{} MiB removed", bytes >> 20),
        Event::DeviceOffered(slot) => println!("Device added in slot {slot}"),
        Event::DeviceRemoved(slot) => println!("Device removed from slot {slot}"),
        _ => {}
    }
}
