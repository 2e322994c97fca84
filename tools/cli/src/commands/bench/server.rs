//! The rows of `bench net` for a TCP server that reaches the network through a stack in another
//! partition. This process is its client, through ports that are forwarded on loopback.

use super::{Measured, Report, TIME_LIMIT, boot, console};
use crate::failure::{Context, Failure, Result};
use crate::machine::{Client, Ending, MachineName, Session, View};
use cloison_host::Platform;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::{Duration, Instant};

const CONNECTIONS: usize = 32;
const REQUEST_SIZE: usize = 64;
/// The two servers take turns, so that both see the same host.
const ROUNDS: usize = 10;
const ROUND: Duration = Duration::from_millis(400);
const PATIENCE: Duration = Duration::from_secs(60);
/// Each server's partition, and its row.
const SERVERS: [(&str, &str); 2] =
    [("many", "server_many.throughput"), ("serial", "server_serial.throughput")];

#[derive(Default)]
struct Tally {
    rates: Vec<u64>,
    exits: u64,
    requests: u64,
}

pub fn measure(platform: Platform, report: &mut Report) -> Result<Measured<()>> {
    let ports = free_ports().cannot("find two free ports on loopback")?;
    let config = include_str!("server.toml")
        .replace("MANY_PORT", &ports[0].to_string())
        .replace("SERIAL_PORT", &ports[1].to_string());
    let (sender, measured) = mpsc::channel();
    let job = move |session: &Session, name: &MachineName| {
        await_servers(session)?;
        _ = sender.send(take_turns(Client::connect(name)?, ports)?);
        session.end(Ending::Finished);
        Ok(())
    };
    let ending = boot(platform, &config, TIME_LIMIT, job)?;
    for ((_, row), tally) in SERVERS.into_iter().zip(measured.try_iter().flatten()) {
        report.add_rate(row, "req/s", tally.rates, tally.exits, tally.requests);
    }
    Ok(ending.map(drop))
}

fn free_ports() -> io::Result<[u16; 2]> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (first, second) = (bind()?, bind()?);
    Ok([first.local_addr()?.port(), second.local_addr()?.port()])
}

fn await_servers(session: &Session) -> Result<()> {
    let signs = [("stack", "The address is"), ("many", "Listening"), ("serial", "Listening")];
    let is_ready = |view: &View| {
        signs
            .iter()
            .all(|(name, sign)| view.partition(name).is_ok_and(|it| console(it).contains(sign)))
    };
    is_ready(&session.wait(PATIENCE, |view| is_ready(view) || view.is_over()))
        .then_some(())
        .ok_or_else(|| Failure::Operation("The TCP servers did not come up.".into()))
}

fn take_turns(mut machine: Client, ports: [u16; 2]) -> Result<[Tally; 2]> {
    let mut tallies = [Tally::default(), Tally::default()];
    let [first, second] = ports.map(|port| connect(port).cannot("connect to a TCP server"));
    let mut connections = [first?, second?];
    for server in (0..ROUNDS).flat_map(|_| 0..SERVERS.len()) {
        let mut exits = || -> Result<u64> {
            let usage = machine.usage()?.partitions;
            Ok(usage
                .iter()
                .filter(|it| ["stack", SERVERS[server].0].contains(&&*it.name))
                .map(|it| it.exits)
                .sum())
        };
        let (before, start) = (exits()?, Instant::now());
        let requests =
            converse(&mut connections[server], ROUND).cannot("talk with a TCP server")?;
        let (rate, tally) =
            (u128::from(requests) * 1_000_000 / start.elapsed().as_micros(), &mut tallies[server]);
        tally.rates.push(rate.try_into().unwrap_or(u64::MAX));
        tally.requests += requests;
        tally.exits += exits()? - before;
    }
    Ok(tallies)
}

fn connect(port: u16) -> io::Result<Vec<TcpStream>> {
    let open = |_| {
        let mut stream = [TcpStream::connect((Ipv4Addr::LOCALHOST, port))?];
        stream[0].set_nodelay(true)?;
        stream[0].set_read_timeout(Some(PATIENCE))?;
        // The emulator accepts one connection at a time.
        converse(&mut stream, Duration::ZERO)?;
        let [stream] = stream;
        Ok(stream)
    };
    (0..CONNECTIONS).map(open).collect()
}

/// Keeps one request under way on each connection for a while, checks each answer, and counts them.
fn converse(connections: &mut [TcpStream], duration: Duration) -> io::Result<u64> {
    let request = |number: u64| number.to_le_bytes().repeat(REQUEST_SIZE / size_of::<u64>());
    let (end, count) = (Instant::now() + duration, connections.len() as u64);
    (0..)
        .zip(&mut *connections)
        .try_for_each(|(number, stream)| stream.write_all(&request(number)))?;
    let (mut answered, mut is_last) = (0, false);
    while !is_last {
        is_last = Instant::now() >= end;
        for stream in &mut *connections {
            let mut answer = [0; REQUEST_SIZE];
            stream.read_exact(&mut answer)?;
            if answer != *request(answered) {
                return Err(io::Error::other("an answer differs from its request"));
            } else if !is_last {
                stream.write_all(&request(answered + count))?;
            }
            answered += 1;
        }
    }
    Ok(answered)
}
