//! Two stacks on one wire, each with a client.

use cloison_ipc::{End, Endpoint, Transport};
use cloison_ipc_async::{Client, Source};
use cloison_net_stack::{Addressing, Stack};
use cloison_tcp::wire::MAX_SOCKETS;
use cloison_tcp::{Error, Listener, Refusal, Stream};
use smoltcp::phy::{self, DeviceCapabilities};
use smoltcp::time::{Duration, Instant};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::task::{Context, Poll, Waker};

const SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(10, 0, 0, 1), 80);

#[derive(Clone)]
struct Pages(Rc<(Vec<AtomicU64>, Cell<bool>)>);

impl Transport for Pages {
    fn words(&self) -> &[AtomicU64] {
        &self.0.0
    }
    fn ring_doorbell(&self) {}
    fn peer_is_gone(&self) -> bool {
        self.0.1.get()
    }
}

#[derive(Clone, Default)]
struct Frames(Rc<RefCell<VecDeque<Vec<u8>>>>);
struct Frame(Vec<u8>);
/// What arrives, and where what is sent goes.
struct Port(Frames, Frames);

impl phy::Device for Port {
    type RxToken<'a> = Frame;
    type TxToken<'a> = Frames;

    fn receive(&mut self, _: Instant) -> Option<(Frame, Frames)> {
        Some((Frame(self.0.0.borrow_mut().pop_front()?), self.1.clone()))
    }
    fn transmit(&mut self, _: Instant) -> Option<Frames> {
        Some(self.1.clone())
    }
    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = 1514;
        capabilities
    }
}

impl phy::RxToken for Frame {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl phy::TxToken for Frames {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, write: F) -> R {
        let mut frame = vec![0; length];
        let result = write(&mut frame);
        self.0.borrow_mut().push_back(frame);
        result
    }
}

struct Wire {
    stacks: RefCell<[(Stack<'static, Pages>, Port); 2]>,
    /// Two clients of the stack that has [`SERVER`], and one of the other.
    clients: [Client<Pages>; 3],
    pages: [Pages; 3],
    now: Cell<Instant>,
}

impl Wire {
    fn new() -> Self {
        let (there, back) = (Frames::default(), Frames::default());
        let mut stacks = [(1, Port(there.clone(), back.clone())), (2, Port(back, there))].map(
            |(host, mut port)| {
                let addressing = Addressing::parse(&format!("ip=10.0.0.{host}/24")).unwrap();
                (
                    Stack::new(
                        &mut port,
                        [2, 0, 0, 0, 0, host],
                        addressing,
                        host.into(),
                        Instant::ZERO,
                    ),
                    port,
                )
            },
        );
        let pages =
            [(); 3].map(|()| Pages(Rc::new(((0..8192).map(|_| 0.into()).collect(), false.into()))));
        let clients = [0, 1, 2].map(|index| {
            let end = |end| Endpoint::attach(pages[index].clone(), end).unwrap();
            stacks[index / 2].0.admit(&index.to_string(), end(End::First));
            Client::new(end(End::Second), 8, 0)
        });
        Self { stacks: stacks.into(), clients, pages, now: Instant::ZERO.into() }
    }

    fn run<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        for _ in 0..100_000 {
            if let Poll::Ready(result) =
                future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                return result;
            }
            self.clients.iter().for_each(Source::dispatch);
            self.now.set(self.now.get() + Duration::from_millis(1));
            self.stacks
                .borrow_mut()
                .iter_mut()
                .for_each(|(stack, port)| _ = stack.turn(port, self.now.get()));
        }
        panic!("it does not finish");
    }

    fn listen(&self) -> Listener<'_, Pages> {
        self.run(Listener::bind(&self.clients[0], SERVER.port())).unwrap()
    }

    fn connect(&self) -> Result<Stream<'_, Pages>, Error> {
        self.run(Stream::connect(&self.clients[2], SERVER))
    }
}

#[test]
fn data_arrives_in_order_and_then_its_end() {
    let wire = Wire::new();
    let listener = wire.listen();
    let (near, far) = (wire.connect().unwrap(), wire.run(listener.accept()).unwrap());
    let (data, mut arrived) = (
        (0..14_000).map(|index| (index % 251_u32).to_le_bytes()[0]).collect::<Vec<_>>(),
        Vec::<u8>::new(),
    );
    wire.run(async { near.send(&data).await.and(near.close().await) }).unwrap();
    let mut buffer = [0; 1000];
    while let length @ 1.. = wire.run(far.receive(&mut buffer)).unwrap() {
        arrived.extend(&buffer[..length]);
    }
    assert!(arrived == data);
}

#[test]
fn receiving_from_any_takes_the_connections_in_turn() {
    let wire = Wire::new();
    let listener = wire.listen();
    let streams = [b"aa", b"bb"].map(|data| (wire.connect().unwrap(), data));
    streams.iter().for_each(|(stream, data)| wire.run(stream.send(*data)).unwrap());
    let mut arrived = [0; 4];
    for byte in arrived.chunks_mut(1) {
        assert_eq!(wire.run(listener.receive_any(byte)).unwrap().1, 1);
    }
    assert_eq!(&arrived, b"abab");
}

#[test]
fn a_port_has_one_listener_until_that_closes_or_dies() {
    let wire = Wire::new();
    assert_eq!(wire.connect().err(), Some(Refusal::Reset.into()));
    let bind = || wire.run(Listener::bind(&wire.clients[1], SERVER.port()));
    let listener = wire.listen();
    assert_eq!(bind().err(), Some(Refusal::PortTaken.into()));
    wire.run(listener.close()).unwrap();

    let (_listener, stream) = (wire.listen(), wire.connect().unwrap());
    wire.pages[0].0.1.set(true);
    assert_eq!(wire.run(stream.receive(&mut [0])), Err(Refusal::Reset.into()));
    assert!(!wire.stacks.borrow()[0].0.serves("0") && bind().is_ok());
}

#[test]
fn sockets_are_limited_for_each_client_and_come_back() {
    let wire = Wire::new();
    let bind = |client: usize, port| wire.run(Listener::bind(&wire.clients[client], port));
    let all: Vec<_> = (1000..).map_while(|port| bind(1, port).ok()).collect();
    assert_eq!((all.len(), bind(1, 9).err()), (MAX_SOCKETS, Some(Refusal::Full.into())));

    let listener = wire.listen();
    for _ in 0..3 * MAX_SOCKETS {
        let (near, far) = (wire.connect().unwrap(), wire.run(listener.accept()).unwrap());
        wire.run(async { far.close().await.and(near.close().await) }).unwrap();
    }
}

#[test]
fn nonsense_from_one_client_reaches_no_socket_of_another() {
    let wire = Wire::new();
    let listener = wire.listen();
    let (near, far) = (wire.connect().unwrap(), wire.run(listener.accept()).unwrap());
    for (code, handle, length) in (0..9).flat_map(|code| {
        (0..4).flat_map(move |handle| [3, 8, 9].map(|length| (code, handle, length)))
    }) {
        let (request, mut reply) = ([code, 0, 0, 0, handle, 0, 0, 0, 1], [0; 8]);
        assert_eq!(wire.run(wire.clients[1].call(&request[..length], &mut reply)), Ok(8));
        assert_eq!(reply[0], Refusal::Invalid as u8, "{request:?}");
    }
    let mut buffer = [0; 8];
    assert_eq!(
        wire.run(async { near.send(b"intact").await.and(far.receive(&mut buffer).await) }),
        Ok(6)
    );
}

#[test]
fn a_bad_address_is_refused_with_the_fix() {
    assert_eq!(Addressing::parse("quiet ip=dhcp"), Ok(Addressing::Dhcp));
    for line in ["ip=10.0.0.1", "ip=224.0.0.1/8", "ip=10.0.0.1/8 gateway=x"] {
        assert!(Addressing::parse(line).unwrap_err().contains("Write it like"), "{line}");
    }
    assert!(Addressing::parse("gateway=10.0.0.1").unwrap_err().contains("Add ip="));
}
