//! A client on the host talks with a TCP server in one partition, through a stack in another.

use cloison_system_tests::{Platform, Scratch};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::{thread, time::Duration};

const CONFIG: &str = r#"
[machine]
qemu_args = [
    "-netdev", "user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:PORT-:7",
    "-device", "virtio-net-pci,netdev=net,romfile=,disable-legacy=on,iommu_platform=on",
]

[device.nic]
id = "1af4:1041"

[partition.stack]
cpus = 1
memory = "16M"
kernel = "builtin:net-stack"
devices = ["nic"]

[partition.server]
cpus = 1
memory = "16M"
kernel = "builtin:tcp-echo"

[channel.sockets]
between = ["stack", "server"]
size = "256K"
"#;

fn connect(port: u16) -> TcpStream {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    let mut answer = [0; 5];
    stream.write_all(b"hello").and_then(|()| stream.read_exact(&mut answer)).unwrap();
    assert_eq!(&answer, b"hello");
    stream
}

#[test]
fn thirty_two_connections_get_their_own_bytes_back_also_after_a_restart() {
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
    let machine = Scratch::new(&CONFIG.replace("PORT", &port.to_string())).start(Platform::Qemu10);
    machine.wait_for_line("stack", "The address is 10.0.2.15/24");
    machine.wait_for_line("server", "Listening on port 7");

    let streams: Vec<_> = (0..32).map(|_| connect(port)).collect();
    thread::scope(|scope| {
        for (number, stream) in (0_u32..).zip(&streams) {
            scope.spawn(move || {
                let words =
                    (0..10_000_u32).map(|index| (index << 5 | number).wrapping_mul(0x9e37_79b9));
                let (data, mut back): (Vec<u8>, _) =
                    (words.flat_map(u32::to_le_bytes).collect(), Vec::new());
                thread::scope(|scope| {
                    scope.spawn(|| {
                        (&mut &*stream)
                            .write_all(&data)
                            .and(stream.shutdown(Shutdown::Write))
                            .unwrap()
                    });
                    (&mut &*stream).read_to_end(&mut back).unwrap();
                });
                assert!(back == data, "connection {number} got {} other bytes", back.len());
            });
        }
    });

    let mut cut = connect(port);
    machine.cloison(&["restart", "server"]).exits(0);
    assert!(!matches!(cut.read(&mut [0]), Ok(1)), "the old server's connection lives on");
    machine.wait("the server to listen again", || {
        (machine.logs("server").matches("Listening").count() == 2).then_some(())
    });
    connect(port);
}
