//! A TCP/IP stack, on smoltcp, for the clients of `cloison-tcp`. It touches no hardware, and is tested
//! on the host.
//!
//! Clients are hostile. Each has its own handles, and a bounded number of calls and sockets.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod address;
mod calls;
mod sockets;

pub use address::Addressing;
use alloc::{boxed::Box, rc::Rc, vec::Vec};
use cloison_ipc::{Endpoint, Transport};
use cloison_ipc_async::{Server, Source};
use cloison_tcp::wire::{MAX_CALLS, MAX_MESSAGE};
use core::cell::RefCell;
use core::pin::Pin;
use core::task::{Context, Waker};
use smoltcp::iface::{
    Config, Interface, PollIngressSingleResult, PollResult, SocketHandle, SocketSet,
};
use smoltcp::phy::Device;
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, Ipv4Cidr};
use sockets::Sockets;

/// The most frames that one turn takes, so that a flood of them leaves the clients their share.
const FRAMES_PER_TURN: usize = 64;

/// What the clients share.
struct Network {
    interface: Interface,
    sockets: SocketSet<'static>,
    /// The ports that have a listener.
    ports: Vec<u16>,
    last_port: u16,
    /// Something has happened in this turn that may let more happen in the next.
    progressed: bool,
}

struct Client<'a, T> {
    name: Box<str>,
    server: Rc<Server<T>>,
    sockets: Rc<RefCell<Sockets>>,
    /// It holds the calls that wait, and ends when the channel fails.
    calls: Pin<Box<dyn Future<Output = ()> + 'a>>,
}

/// The stack, and its clients.
pub struct Stack<'a, T> {
    network: Rc<RefCell<Network>>,
    dhcp: Option<SocketHandle>,
    clients: Vec<Client<'a, T>>,
    /// The sockets of clients that have gone, until their peers have been told.
    orphans: Vec<Rc<RefCell<Sockets>>>,
}

impl<'a, T: Transport + 'a> Stack<'a, T> {
    /// A stack with no clients. `seed` should differ from one start to the next.
    pub fn new(
        device: &mut impl Device,
        mac: [u8; 6],
        addressing: Addressing,
        seed: u64,
        now: Instant,
    ) -> Self {
        let mut config = Config::new(EthernetAddress(mac).into());
        config.random_seed = seed;
        let mut network = Network {
            interface: Interface::new(config, device, now),
            sockets: SocketSet::new(Vec::new()),
            ports: Vec::new(),
            last_port: (seed & 0xffff) as u16,
            progressed: false,
        };
        let dhcp = addressing.apply(&mut network);
        Self { network: Rc::new(network.into()), dhcp, clients: Vec::new(), orphans: Vec::new() }
    }

    /// Its address, once it has one.
    pub fn address(&self) -> Option<Ipv4Cidr> {
        let smoltcp::wire::IpCidr::Ipv4(address) =
            *self.network.borrow().interface.ip_addrs().first()?;
        Some(address)
    }

    /// Whether it serves a client of this name. It stops when the channel fails.
    pub fn serves(&self, name: &str) -> bool {
        self.clients.iter().any(|client| &*client.name == name)
    }

    /// Serves the client at the other end of a channel.
    pub fn admit(&mut self, name: &str, endpoint: Endpoint<T>) {
        let server = Rc::new(Server::new(endpoint, MAX_CALLS).limit_requests(MAX_MESSAGE));
        let sockets = Rc::<RefCell<Sockets>>::default();
        let calls = Box::pin(calls::answer(server.clone(), sockets.clone(), self.network.clone()));
        self.clients.push(Client { name: name.into(), server, sockets, calls });
    }

    /// Does a bounded amount of all that is due, and says whether more may be.
    pub fn turn(&mut self, device: &mut impl Device, now: Instant) -> bool {
        self.take_frames(device, now);
        let context = &mut Context::from_waker(Waker::noop());
        let gone = self.clients.extract_if(.., |client| {
            client.server.dispatch();
            let is_gone = client.calls.as_mut().poll(context).is_ready();
            client.server.dispatch();
            is_gone
        });
        for Client { sockets, .. } in gone {
            sockets.borrow_mut().abort_all(&mut self.network.borrow_mut());
            self.orphans.push(sockets);
        }

        let network = &mut *self.network.borrow_mut();
        let sent = network.interface.poll_egress(now, device, &mut network.sockets);
        network.progressed |= sent == PollResult::SocketStateChanged;
        let all = self.clients.iter().map(|client| &client.sockets).chain(&self.orphans);
        all.for_each(|sockets| sockets.borrow_mut().sweep(network, now));
        self.orphans.retain(|sockets| !sockets.borrow().is_empty());
        core::mem::take(&mut network.progressed)
    }

    fn take_frames(&mut self, device: &mut impl Device, now: Instant) {
        let network = &mut *self.network.borrow_mut();
        for _ in 0..FRAMES_PER_TURN {
            // A socket of smoltcp's takes one connection, so each frame needs a fresh one to be listening.
            self.clients
                .iter()
                .for_each(|client| client.sockets.borrow_mut().keep_listening(network));
            match network.interface.poll_ingress_single(now, device, &mut network.sockets) {
                PollIngressSingleResult::None => break,
                _ => network.progressed = true,
            }
        }
        self.dhcp.inspect(|dhcp| address::follow_lease(network, *dhcp));
    }

    /// Asks each client for a doorbell, and says whether none needs a turn until then.
    pub fn arm(&self) -> bool {
        self.clients.iter().all(|client| client.server.arm())
    }

    /// When a timer needs the next turn.
    pub fn due(&self, now: Instant) -> Option<Instant> {
        let network = &mut *self.network.borrow_mut();
        let sockets = self.clients.iter().map(|client| &client.sockets).chain(&self.orphans);
        let lingering = sockets.filter_map(|sockets| sockets.borrow().due());
        lingering.chain(network.interface.poll_at(now, &network.sockets)).min()
    }
}
