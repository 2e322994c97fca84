//! `builtin:tcp-echo`: sends back all that arrives on a TCP port, through the network stack at the other
//! end of its first channel.
//!
//! Its command line takes `port=N`, and `serial` to make one call at a time and sleep until each reply,
//! as a program with synchronous IPC would.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::vec;
use cloison_guest::channel::{self, Deadline, Link, Wait};
use cloison_guest::task::{self, Priority, Spawner};
use cloison_guest::{command_line, entry, println};
use cloison_tcp::wire::{MAX_CALLS, MAX_DATA};
use cloison_tcp::{Error, Listener, Stream};
use core::convert::Infallible;

entry!(main);

const DEFAULT_PORT: u16 = 7;

fn main() {
    let words = || command_line().split_whitespace();
    let port = words().find_map(|word| word.strip_prefix("port=")).map_or(DEFAULT_PORT, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("port={text} is no port. Use a number from 1 to 65535"))
    });
    let serial = words().any(|word| word == "serial");
    let listing = channel::list().ok().and_then(|mut all| all.next());
    let name = listing
        .expect("there is no channel. Add one between this partition and a builtin:net-stack")
        .name;
    let stack = task::client(name.as_str(), if serial { 1 } else { MAX_CALLS })
        .unwrap_or_else(|error| panic!("cannot use channel {name}: {error}"));

    let mut executor = task::executor();
    let spawner = executor.spawner();
    let outcome = executor.run(&[&stack], Wait::Doorbell, &Deadline::NEVER, async {
        let listener = Listener::bind(&stack, port).await?;
        println!("Listening on port {port}");
        if serial {
            serve_in_turn(&listener).await
        } else {
            serve_together(&listener, &spawner).await
        }
    });
    // A crash lets `on_crash = "restart"` try again.
    match outcome.expect("there is no deadline") {
        Err(error) => panic!("cannot serve port {port}: {error}"),
    }
}

/// Each connection has a task.
async fn serve_together<'a>(
    listener: &Listener<'a, Link>,
    spawner: &Spawner<'a>,
) -> Result<Infallible, Error> {
    loop {
        let stream = listener.accept().await?;
        let task = async move {
            // However the connection has ended, it is closed.
            let _ = echo(&stream).await;
            let _ = stream.close().await;
        };
        spawner.spawn(Priority::Normal, task).expect("there are fewer sockets than tasks");
    }
}

async fn echo(stream: &Stream<'_, Link>) -> Result<(), Error> {
    let mut buffer = vec![0; MAX_DATA];
    while let length @ 1.. = stream.receive(&mut buffer).await? {
        stream.send(&buffer[..length]).await?;
    }
    Ok(())
}

async fn serve_in_turn(listener: &Listener<'_, Link>) -> Result<Infallible, Error> {
    let mut buffer = vec![0; MAX_DATA];
    loop {
        let (stream, length) = listener.receive_any(&mut buffer).await?;
        if length == 0 || stream.send(&buffer[..length]).await.is_err() {
            let _ = stream.close().await;
        }
    }
}
