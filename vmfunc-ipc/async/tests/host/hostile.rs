//! Peers that break the protocol.

use crate::rig::{Channel, Stepped, drain, failed, replied, start};
use cloison_ipc::Error;
use cloison_ipc_async::{CallError, Client, Server, Source};
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;

#[test]
fn a_reply_to_no_call_fails_all_that_are_in_flight() {
    let forgeries: [fn(u64) -> Vec<u8>; 6] = [
        |_| vec![],
        |tag| tag.to_le_bytes()[..7].into(),
        // Another serial number, a free slot, no slot, and all ones.
        |tag| (tag + 1024).to_le_bytes().into(),
        |_| 3_u64.to_le_bytes().into(),
        |tag| (tag + 500).to_le_bytes().into(),
        |_| vec![0xff; 64],
    ];
    for forge in forgeries {
        let channel = Channel::new(4096);
        let (client, mut far) = (Client::new(channel.near(), 4, 0), channel.far());
        let calls = [start(&client, b""), start(&client, b"")];
        client.dispatch();
        let tag = u64::from_le_bytes(drain(&mut far).remove(0).try_into().unwrap());
        far.try_send(&forge(tag)).unwrap();
        client.dispatch();
        for mut call in calls {
            assert_eq!(call.step(), failed(Error::Corrupt));
        }
    }
}

#[test]
fn a_repeated_reply_never_reaches_the_next_call_in_its_slot() {
    let channel = Channel::new(4096);
    let (client, mut far) = (Client::new(channel.near(), 1, 0), channel.far());
    let mut first = start(&client, b"first");
    client.dispatch();
    let reply = drain(&mut far).remove(0);
    far.try_send(&reply).unwrap();
    client.dispatch();
    assert_eq!(first.step(), replied(b"first"));
    let mut second = start(&client, b"second");
    far.try_send(&reply).unwrap();
    client.dispatch();
    assert_eq!(second.step(), failed(Error::Corrupt));
}

#[test]
fn a_client_that_floods_and_never_reads_only_fills_its_own_ring() {
    let channel = Channel::new(4096);
    let (mut near, server) = (channel.near(), Server::new(channel.far(), 4));
    let (mut sent, mut served) = (0, 0);
    for _ in 0..100 {
        while near.try_send(&[0; 64]).is_ok() {
            sent += 1;
        }
        server.dispatch();
        while let Poll::Ready(request) = Stepped::new(server.next()).step() {
            request.unwrap().reply(&[0; 56]).unwrap();
            served += 1;
        }
    }
    assert!(sent < 50 && server.arm(), "{sent}");
    assert_eq!(served, drain(&mut near).len() + 4);
}

#[test]
fn a_request_over_the_limit_is_declined_unseen() {
    let channel = Channel::new(4096);
    let client = Client::new(channel.near(), 2, 0);
    let server = Server::new(channel.far(), 1).limit_requests(3);
    let mut calls = [start(&client, b"four"), start(&client, b"two")];
    for _ in 0..3 {
        client.dispatch();
        server.dispatch();
        if let Poll::Ready(request) = Stepped::new(server.next()).step() {
            request.unwrap().reply(b"seen").unwrap();
        }
    }
    client.dispatch();
    let expected = [failed(CallError::Declined), replied(b"seen")];
    assert_eq!(calls.each_mut().map(Stepped::step), expected);
}

#[test]
fn a_malformed_request_ends_the_service() {
    for request in [&[][..], &[0; 7], &[0xff; 8]] {
        let channel = Channel::new(4096);
        let (mut near, server) = (channel.near(), Server::new(channel.far(), 4));
        let mut next = Stepped::new(async { server.next().await.err() });
        assert!(next.step().is_pending());
        near.try_send(request).unwrap();
        server.dispatch();
        assert_eq!(next.step(), Poll::Ready(Some(Error::Corrupt)));
    }
}

#[test]
fn scribbled_pages_end_a_call_or_leave_it_waiting() {
    let (mut random, mut errors) = (1_u64, 0);
    for _ in 0..500 {
        let channel = Channel::new(4096);
        let (client, server) = (Client::new(channel.near(), 4, 0), Server::new(channel.far(), 4));
        let mut call = start(&client, b"request");
        client.dispatch();
        for word in &channel.words {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let choices = [0, random, random >> 58, 1 << 32 | random >> 56];
            word.store(choices[usize::from((random >> 40 & 3) as u8)], SeqCst);
        }
        for _ in 0..3 {
            server.dispatch();
            drop(Stepped::new(server.next()).step());
            client.dispatch();
        }
        errors += usize::from(call.step() == failed(Error::Corrupt));
    }
    assert!(errors > 250, "{errors}");
}
