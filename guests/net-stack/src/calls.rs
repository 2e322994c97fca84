//! Carries out one client's calls. One that cannot finish is tried again in each turn.

use crate::Network;
use crate::sockets::{Handle, Sockets};
use alloc::{rc::Rc, vec::Vec};
use cloison_ipc::Transport;
use cloison_ipc_async::{Request, Server};
use cloison_tcp::wire::{Header, MAX_DATA, Operation, Refusal};
use core::cell::RefCell;
use core::future::poll_fn;
use core::net::SocketAddrV4;
use core::pin::pin;
use core::task::Poll;
use smoltcp::socket::tcp::{RecvError, Socket, State};
use zerocopy::{FromBytes, IntoBytes};

/// A call that has not been answered.
struct Call<'a> {
    request: Request<'a>,
    /// The connection that it is making.
    connecting: Option<Handle>,
}

/// The handle for the reply, or `None` if the call has to wait.
type Attempt = Result<Option<Handle>, Refusal>;

/// Does what it can each time that it is polled, and ends when the channel has failed.
pub async fn answer<T: Transport>(
    server: Rc<Server<T>>,
    sockets: Rc<RefCell<Sockets>>,
    network: Rc<RefCell<Network>>,
) {
    let (mut waiting, mut kept, mut reply) = (Vec::new(), Vec::new(), Vec::new());
    poll_fn(|context| {
        let (sockets, network) = (&mut *sockets.borrow_mut(), &mut *network.borrow_mut());
        // The server holds a bounded number of requests, so this ends.
        while let Poll::Ready(request) = pin!(server.next()).poll(context) {
            let Ok(request) = request else { return Poll::Ready(()) };
            waiting.push(Call { request, connecting: None });
        }
        for mut call in waiting.drain(..) {
            reply.resize(size_of::<Header>(), 0);
            let header = match call.attempt(sockets, network, &mut reply) {
                Ok(None) => {
                    kept.push(call);
                    continue;
                }
                Ok(Some(handle)) => Header { handle: handle.0.into(), ..Header::default() },
                Err(refusal) => Header { code: (refusal as u16).into(), ..Header::default() },
            };
            reply[..size_of::<Header>()].copy_from_slice(header.as_bytes());
            // A client that asks for more than its channel carries has the call declined.
            let _ = call.request.reply(&reply);
            network.progressed = true;
        }
        core::mem::swap(&mut waiting, &mut kept);
        Poll::Pending
    })
    .await;
}

impl Call<'_> {
    /// Appends the data for the client to `reply`.
    fn attempt(
        &mut self,
        sockets: &mut Sockets,
        network: &mut Network,
        reply: &mut Vec<u8>,
    ) -> Attempt {
        let (header, data) =
            Header::read_from_prefix(self.request.body()).or(Err(Refusal::Invalid))?;
        let (handle, number) = (Handle(header.handle.get()), header.number.get());
        match Operation::from_code(header.code.get()).ok_or(Refusal::Invalid)? {
            Operation::Listen => sockets.listen(network, number).map(Some),
            Operation::Accept => sockets.pick(network, handle, false, is_connected),
            Operation::Connect => {
                let address = <[u8; 4]>::try_from(data).or(Err(Refusal::Invalid))?;
                let connect =
                    || sockets.connect(network, SocketAddrV4::new(address.into(), number));
                let handle = *self.connecting.insert(self.connecting.map_or_else(connect, Ok)?);
                let socket = network.tcp(sockets.connection(handle)?);
                if !socket.is_open() {
                    return sockets.close(network, handle).and(Err(Refusal::Reset));
                }
                Ok(is_connected(socket).then_some(handle))
            }
            Operation::Receive => {
                let has_news = receive(network.tcp(sockets.connection(handle)?), number, reply)?;
                Ok(has_news.then_some(handle))
            }
            Operation::ReceiveAny => {
                let has_news =
                    |socket: &Socket| socket.can_recv() || socket.state() == State::CloseWait;
                let Some(handle) = sockets.pick(network, handle, true, has_news)? else {
                    return Ok(None);
                };
                receive(network.tcp(sockets.connection(handle)?), number, reply)
                    .and(Ok(Some(handle)))
            }
            Operation::Send => {
                let socket = network.tcp(sockets.connection(handle)?);
                if socket.may_send() && socket.send_capacity() - socket.send_queue() < data.len() {
                    return Ok(None);
                }
                socket.send_slice(data).or(Err(Refusal::Reset)).and(Ok(Some(handle)))
            }
            Operation::Close => sockets.close(network, handle).and(Ok(Some(handle))),
            _ => Err(Refusal::Invalid),
        }
    }
}

fn is_connected(socket: &Socket) -> bool {
    socket.may_send()
}

/// Says whether there was data, or the end of it.
fn receive(socket: &mut Socket, most: u16, reply: &mut Vec<u8>) -> Result<bool, Refusal> {
    if most == 0 {
        return Err(Refusal::Invalid);
    }
    let start = reply.len();
    reply.resize(start + socket.recv_queue().min(most.into()).min(MAX_DATA), 0);
    match socket.recv_slice(&mut reply[start..]) {
        Ok(length) => Ok(length != 0),
        Err(RecvError::Finished) => Ok(true),
        Err(RecvError::InvalidState) => Err(Refusal::Reset),
    }
}
