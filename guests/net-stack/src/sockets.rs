//! One client's listeners and connections.

use crate::Network;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use cloison_tcp::wire::{MAX_DATA, MAX_SOCKETS, Refusal};
use core::net::SocketAddrV4;
use smoltcp::iface::SocketHandle;
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::{Duration, Instant};

/// For each direction of a connection.
const BUFFER_SIZE: usize = 2 * MAX_DATA;
const KEEP_ALIVE: Duration = Duration::from_secs(20);
/// How long a peer may be silent, and how long a closed connection may take to end.
const PATIENCE: Duration = Duration::from_secs(60);
const FIRST_EPHEMERAL_PORT: u16 = 0xc000;

/// A client's name for a listener or a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handle(pub u32);

struct Listener {
    port: u16,
    /// The socket that takes the next connection, unless there was no room for one.
    spare: Option<SocketHandle>,
    /// The connections that nobody has accepted.
    arrived: VecDeque<Handle>,
}

#[derive(Default)]
pub struct Sockets {
    last_handle: Handle,
    listeners: BTreeMap<Handle, Listener>,
    connections: BTreeMap<Handle, SocketHandle>,
    /// Those that the client has given up, each with the time at which it is dropped, once that is known.
    closing: Vec<(SocketHandle, Option<Instant>)>,
}

impl Network {
    pub fn tcp(&mut self, socket: SocketHandle) -> &mut Socket<'static> {
        self.sockets.get_mut(socket)
    }
}

impl Sockets {
    pub fn is_empty(&self) -> bool {
        self.count() == 0
    }

    fn count(&self) -> usize {
        self.listeners.len() + self.connections.len() + self.closing.len()
    }

    fn new_handle(&mut self) -> Handle {
        loop {
            self.last_handle.0 = self.last_handle.0.wrapping_add(1);
            let handle = self.last_handle;
            if !self.listeners.contains_key(&handle) && !self.connections.contains_key(&handle) {
                return handle;
            }
        }
    }

    fn new_socket(&mut self, network: &mut Network) -> Result<Socket<'static>, Refusal> {
        if self.count() >= MAX_SOCKETS {
            // One that only waits out stray segments gives way.
            let is_over =
                |(socket, _): &(SocketHandle, _)| network.tcp(*socket).state() == State::TimeWait;
            let position = self.closing.iter().position(is_over).ok_or(Refusal::Full)?;
            network.sockets.remove(self.closing.remove(position).0);
        }
        let buffer = || {
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(BUFFER_SIZE).or(Err(Refusal::Full))?;
            bytes.resize(BUFFER_SIZE, 0);
            Ok(SocketBuffer::new(bytes))
        };
        let mut socket = Socket::new(buffer()?, buffer()?);
        socket.set_nagle_enabled(false);
        socket.set_keep_alive(Some(KEEP_ALIVE));
        socket.set_timeout(Some(PATIENCE));
        Ok(socket)
    }

    fn new_spare(&mut self, network: &mut Network, port: u16) -> Result<SocketHandle, Refusal> {
        let mut socket = self.new_socket(network)?;
        socket.listen(port).or(Err(Refusal::Invalid))?;
        Ok(network.sockets.add(socket))
    }

    pub fn listen(&mut self, network: &mut Network, port: u16) -> Result<Handle, Refusal> {
        if network.ports.contains(&port) {
            return Err(Refusal::PortTaken);
        }
        let (spare, handle) = (Some(self.new_spare(network, port)?), self.new_handle());
        network.ports.push(port);
        self.listeners.insert(handle, Listener { port, spare, arrived: VecDeque::new() });
        Ok(handle)
    }

    /// Replaces each spare socket that a connection has taken.
    pub fn keep_listening(&mut self, network: &mut Network) {
        let mut from = Handle(0);
        while let Some((&handle, Listener { port, spare, .. })) =
            self.listeners.range_mut(from..).next()
        {
            let (port, taken) = (*port, spare.take_if(|spare| !network.tcp(*spare).is_listening()));
            if spare.is_none() {
                // The listener counts as its spare, so the connection takes its place for a moment.
                let fresh = self.new_spare(network, port).ok();
                let arrival = taken.map(|socket| (self.new_handle(), socket));
                self.connections.extend(arrival);
                self.listeners.entry(handle).and_modify(|listener| {
                    listener.spare = fresh;
                    listener.arrived.extend(arrival.map(|arrival| arrival.0));
                });
            }
            let Some(next) = handle.0.checked_add(1) else { break };
            from = Handle(next);
        }
    }

    /// The first of a listener's arrivals that is `ready`. It goes to the back if it is to `stay` one.
    pub fn pick(
        &mut self,
        network: &mut Network,
        listener: Handle,
        stay: bool,
        ready: impl Fn(&Socket) -> bool,
    ) -> Result<Option<Handle>, Refusal> {
        let arrived = &mut self.listeners.get_mut(&listener).ok_or(Refusal::Invalid)?.arrived;
        let is_ready =
            |handle| self.connections.get(handle).is_some_and(|socket| ready(network.tcp(*socket)));
        let picked =
            arrived.iter().position(is_ready).and_then(|position| arrived.remove(position));
        arrived.extend(picked.filter(|_| stay));
        Ok(picked)
    }

    pub fn connect(
        &mut self,
        network: &mut Network,
        peer: SocketAddrV4,
    ) -> Result<Handle, Refusal> {
        let (mut socket, address) = (self.new_socket(network)?, peer.ip());
        if network.interface.ipv4_addr().is_none()
            || address.is_multicast()
            || address.is_broadcast()
        {
            return Err(Refusal::Unreachable);
        }
        let port = network.free_port();
        socket.connect(network.interface.context(), peer, port).or(Err(Refusal::Unreachable))?;
        let handle = self.new_handle();
        self.connections.insert(handle, network.sockets.add(socket));
        Ok(handle)
    }

    pub fn connection(&self, handle: Handle) -> Result<SocketHandle, Refusal> {
        self.connections.get(&handle).copied().ok_or(Refusal::Invalid)
    }

    pub fn close(&mut self, network: &mut Network, handle: Handle) -> Result<(), Refusal> {
        if let Some(Listener { port, spare, arrived }) = self.listeners.remove(&handle) {
            network.ports.retain(|other| *other != port);
            for socket in
                arrived.iter().filter_map(|arrival| self.connections.remove(arrival)).chain(spare)
            {
                network.tcp(socket).abort();
                self.closing.push((socket, None));
            }
            return Ok(());
        }
        let socket = self.connections.remove(&handle).ok_or(Refusal::Invalid)?;
        network.tcp(socket).close();
        self.closing.push((socket, None));
        Ok(())
    }

    /// The client has gone, so its peers are reset. What it had closed still ends in good order.
    pub fn abort_all(&mut self, network: &mut Network) {
        self.connections.values().for_each(|socket| network.tcp(*socket).abort());
        let handles: Vec<_> =
            self.listeners.keys().chain(self.connections.keys()).copied().collect();
        handles.into_iter().for_each(|handle| _ = self.close(network, handle));
    }

    /// Frees what has ended. A socket that has been aborted keeps its peer until that has been told.
    pub fn sweep(&mut self, network: &mut Network, now: Instant) {
        for Listener { arrived, .. } in self.listeners.values_mut() {
            arrived.retain(|handle| {
                let Some(&socket) = self.connections.get(handle) else { return false };
                // A handshake that is reset leaves its socket listening.
                let is_over = matches!(network.tcp(socket).state(), State::Listen | State::Closed);
                if is_over {
                    network.tcp(socket).abort();
                    self.connections.remove(handle);
                    self.closing.push((socket, None));
                }
                !is_over
            });
        }
        self.closing.retain_mut(|(socket, end)| {
            let is_over = network.tcp(*socket).remote_endpoint().is_none()
                || now >= *end.get_or_insert(now + PATIENCE);
            is_over.then(|| network.sockets.remove(*socket)).is_none()
        });
    }

    /// When [`sweep`](Self::sweep) gives up on a socket.
    pub fn due(&self) -> Option<Instant> {
        self.closing.iter().filter_map(|(_, end)| *end).min()
    }
}

impl Network {
    /// There are far more such ports than sockets.
    fn free_port(&mut self) -> u16 {
        loop {
            self.last_port = self.last_port.wrapping_add(1) | FIRST_EPHEMERAL_PORT;
            let port = self.last_port;
            let uses_it = |(_, socket): (_, &smoltcp::socket::Socket)| matches!(socket, smoltcp::socket::Socket::Tcp(tcp) if tcp.local_endpoint().is_some_and(|end| end.port == port));
            if !self.ports.contains(&port) && !self.sockets.iter().any(uses_it) {
                return port;
            }
        }
    }
}
