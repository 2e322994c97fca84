//! vsock from a shell, which BusyBox cannot do, and the two ends of `cloison bench net`.

use anyhow::{Context, Result, ensure};
use socket2::{Domain, SockAddr, Socket, Type};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

/// The size of each read and write of a timed stream.
const BLOCK: usize = 128 << 10;

#[derive(Debug, PartialEq)]
pub enum Request {
    Connect { cid: u32, port: u32 },
    Listen { port: u32 },
    Sink { port: u16 },
    Time { to: SocketAddr, duration: Duration },
}

impl Request {
    /// The words after `vsock` or `tcp`, with that one first.
    pub fn parse(words: &[&str]) -> Option<Self> {
        Some(match *words {
            ["vsock", "connect", cid, port] => {
                Self::Connect { cid: cid.parse().ok()?, port: port.parse().ok()? }
            }
            ["vsock", "listen", port] => Self::Listen { port: port.parse().ok()? },
            ["tcp", "sink", port] => Self::Sink { port: port.parse().ok()? },
            ["tcp", "time", to, ms] => Self::Time {
                to: to.parse().ok()?,
                duration: Duration::from_millis(ms.parse().ok()?),
            },
            _ => return None,
        })
    }

    pub fn run(self, out: &mut impl Write) -> Result<()> {
        match self {
            Self::Connect { cid, port } => {
                let socket = vsock()?;
                socket.connect(&SockAddr::vsock(cid, port)).with_context(|| {
                    format!(
                        "cannot connect to port {port} of CID {cid}, which must be listening and \
                         in a [vsock] with this partition"
                    )
                })?;
                relay(socket, out)
            }
            Self::Listen { port } => {
                let listener = vsock()?;
                let bound = listener.bind(&SockAddr::vsock(libc::VMADDR_CID_ANY, port));
                bound.and_then(|()| listener.listen(1)).with_context(|| cannot_listen(port))?;
                eprintln!("Listening on port {port}.");
                relay(listener.accept()?.0, out)
            }
            Self::Sink { port } => {
                let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port));
                for stream in listener.with_context(|| cannot_listen(port.into()))?.incoming() {
                    // A sender that breaks off has its own error to report.
                    _ = stream.and_then(swallow);
                }
                Ok(())
            }
            Self::Time { to, duration } => {
                time(to, duration, out).with_context(|| format!("cannot send to {to}"))
            }
        }
    }
}

fn cannot_listen(port: u32) -> String {
    format!("cannot listen on port {port}")
}

fn vsock() -> Result<Socket> {
    Socket::new(Domain::VSOCK, Type::STREAM, None)
        .context("this partition has no vsock device; list it in a [vsock]")
}

/// Sends standard input and prints what comes, until both have ended.
fn relay(socket: Socket, out: &mut impl Write) -> Result<()> {
    let sending = socket.try_clone()?;
    let sender = thread::spawn(move || {
        io::copy(&mut io::stdin(), &mut &sending)?;
        // The peer may have closed already, and needs no telling then.
        _ = sending.shutdown(Shutdown::Write);
        io::Result::Ok(())
    });
    io::copy(&mut &socket, out).and_then(|_| out.flush()).context("cannot receive")?;
    sender.join().expect("copying does not panic").context("cannot send")
}

/// Reads to the end, and answers with the number of bytes.
fn swallow(mut stream: TcpStream) -> io::Result<()> {
    let (mut block, mut total) = (vec![0; BLOCK], 0);
    loop {
        match stream.read(&mut block)? {
            0 => return stream.write_all(&u64::to_le_bytes(total)),
            count => total += count as u64,
        }
    }
}

/// The time runs until the sink has read the last byte.
fn time(to: SocketAddr, duration: Duration, out: &mut impl Write) -> Result<()> {
    let mut stream = TcpStream::connect(to)?;
    let (block, mut sent, start) = (vec![0x5a; BLOCK], 0, Instant::now());
    while start.elapsed() < duration {
        stream.write_all(&block)?;
        sent += BLOCK as u64;
    }
    let mut answer = [0; 8];
    stream.shutdown(Shutdown::Write).and_then(|()| stream.read_exact(&mut answer))?;
    let (elapsed, arrived) = (start.elapsed(), u64::from_le_bytes(answer));
    ensure!(arrived == sent, "{arrived} of {sent} bytes arrived");
    Ok(writeln!(out, "bytes={sent} ns={}", elapsed.as_nanos())?)
}
