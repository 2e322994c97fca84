//! Managing the machine from one of its partitions.
//!
//! There the link is a channel, and the owner only holds that. The first command starts it, and it
//! stays. The supervisor sends it no consoles, so it asks for them while a client wants one.

use super::control::{Answer, Connection, Since};
use super::link::{Link, TICK};
use super::{Client, Ending, Home, MachineName, Session, history, server, unexpected};
use crate::commands::detach;
use crate::failure::{Context, Failure, Result};
use crate::text::sanitize;
use cloison_linux::{Channel, Interest};
use cloison_plan::MANAGE_CHANNEL;
use cloison_protocol::{Reply, Request, State, Stream};
use std::io::{self, Read, Write};
use std::os::{fd::AsFd, unix::net::UnixStream};
use std::process::{Command, Stdio};
use std::{env, sync::Arc, thread, time::Duration};

/// The most that the supervisor takes in one message.
const PIECE: usize = 4 << 10;
const GREETING_PERIOD: Duration = Duration::from_millis(500);

/// Whether `name` means the machine that this program runs in. In a partition that may not manage,
/// that is an error.
pub fn is_meant(name: &MachineName) -> Result<bool> {
    let directory = (name.to_string() == "default").then(cloison_linux::directory);
    match directory.and_then(|it| it.ok()).map(|it| it.find(MANAGE_CHANNEL)) {
        None => Ok(false),
        Some(Ok(_)) => Ok(true),
        Some(Err(_)) => Err(Failure::operation(
            "This partition may not manage the machine. Give it `manage = true` in the config.",
        )),
    }
}

/// Returns when there is an owner, or none can be started.
fn start_owner() -> Result<()> {
    let mut owner = Command::new(env::current_exe().cannot("find this program")?);
    let owner = owner.arg("own").stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
    // It says a word when it is ready, and its errors go to the user directly.
    let pipe = owner.cannot("start the machine's owner")?.stdout;
    let _ = pipe.map(|mut pipe| pipe.read(&mut [0]));
    Ok(())
}

/// The owner's life.
pub fn own(name: &MachineName) -> Result<()> {
    detach::leave_session()?;
    // Another command has been quicker.
    let Ok((_claim, listener)) = Home::open()?.claim(name) else { return Ok(()) };
    let mut channel = Channel::open(MANAGE_CHANNEL).map_err(Failure::operation)?;
    channel.discard_backlog(None).map_err(Failure::operation)?;
    let (near, far) = UnixStream::pair().cannot("make a socket")?;
    let mut link = Link::new(near.try_clone().cannot("copy a socket")?, false);
    link.is_inside = true;
    let session = Arc::new(Session::new(link, []));
    server::start(listener, session.clone());
    detach::report_ready()?;

    let (reader, carrier) = (session.clone(), session.clone());
    thread::spawn(move || reader.listen(near));
    thread::spawn(move || {
        let Err(error) = carry(channel, far);
        carrier.end(Ending::Failed(Failure::operation(error)));
    });
    while session.view().ending.is_none() {
        session.greet();
        let is_settled = |view: &super::View| view.greeted && !view.recovering;
        drop(session.wait(GREETING_PERIOD, |view| view.ending.is_some()));
        drop(session.wait(Duration::MAX, |view| !is_settled(view) || view.ending.is_some()));
    }
    Ok(())
}

/// Moves bytes between the channel and a socket, until either fails.
fn carry(mut channel: Channel, mut socket: UnixStream) -> io::Result<std::convert::Infallible> {
    let (mut piece, mut length) = ([0; PIECE], 0);
    loop {
        while let Some(bytes) = channel.try_receive().map_err(io::Error::other)? {
            socket.write_all(&bytes)?;
        }
        if length == 0 {
            socket.set_nonblocking(true)?;
            length = socket.read(&mut piece).unwrap_or(0);
            socket.set_nonblocking(false)?;
        }
        let waited = match length {
            0 => channel.poll(Interest::Receive, &[socket.as_fd()], None),
            _ => channel.try_send(&piece[..length]).and_then(|sent| {
                length = if sent { 0 } else { length };
                if sent { Ok(()) } else { channel.poll(Interest::Either(length), &[], None) }
            }),
        };
        waited.map_err(io::Error::other)?;
    }
}

/// Connects to the owner, which is started if need be.
pub(super) fn connect(home: &Home, name: &MachineName) -> Result<Client> {
    start_owner()?;
    Client::connect_in(home, name)
}

/// Sends a console's output to a client.
pub(super) fn console(
    session: &Session,
    client: &mut Connection,
    name: &str,
    since: Since,
    follow: bool,
) -> Result<Answer> {
    let (mut position, mut prompt) = (0, matches!(since, Since::Prompt));
    loop {
        // The state comes first, so that a partition's last words are not missed.
        let partition = match session.ask(Request::List)? {
            Answer::Reply(Reply::List(all)) => all.into_iter().find(|it| it.name == name),
            other => return Err(unexpected(other)),
        };
        if partition.is_none() && position != 0 {
            return Ok(Answer::Done);
        }
        let mut output = read(session, name, &mut position)?;
        if prompt {
            let line = output.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
            output = sanitize(line).into();
        }
        if std::mem::take(&mut prompt) || !output.is_empty() {
            client.send(&Answer::Output(Stream::Stdout, output)).or(Err(Failure::OutputClosed))?;
        }
        if !follow || partition.is_none_or(|it| it.state != State::Running && !it.restarting) {
            return Ok(Answer::Done);
        }
        thread::sleep(TICK);
        client.check_alive().or(Err(Failure::OutputClosed))?;
    }
}

/// What a partition has printed from `position` on: all that is kept, but no endless flood.
fn read(session: &Session, name: &str, position: &mut u64) -> Result<Vec<u8>> {
    let mut output = Vec::new();
    while output.len() <= cloison_abi::hypercall::CONSOLE_HISTORY {
        match session.ask(Request::Console { partition: name.into(), position: *position })? {
            Answer::Reply(Reply::Console { data, .. }) if data.is_empty() => break,
            Answer::Reply(Reply::Console { position: start, data }) => {
                if start > *position {
                    output.extend(history::gap(start - *position));
                }
                *position = start + data.len() as u64;
                output.extend(data);
            }
            other => return Err(unexpected(other)),
        }
    }
    Ok(output)
}
