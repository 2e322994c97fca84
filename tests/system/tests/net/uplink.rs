//! The network `wan`, which is eth1, and leads to QEMU's user networking.

use crate::{serve, sh};
use cloison_system_tests::Machine;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::{thread, time::Duration};

/// QEMU checks each checksum, and takes no frame that has yet to be cut into segments.
pub fn the_host_gets_its_bytes_back(machine: &Machine, port: u16) {
    for (partition, address) in [("a", "10.0.2.15"), ("b", "10.0.2.16")] {
        sh(machine, partition, &format!("ip addr add {address}/24 dev eth1; ip link set eth1 up"));
    }
    assert_eq!(sh(machine, "a", "cat /sys/class/net/eth1/mtu"), "1500");
    sh(machine, "b", "ping -c 1 -W 60 10.0.2.15");
    serve(machine, "a", 7, "nc -l -p 7 -e sh -c 'cat > /tmp/in; cat /tmp/in'");

    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    let words = (0..250_000_u32).map(|index| index.wrapping_mul(0x9e37_79b9));
    let (data, mut back): (Vec<u8>, _) = (words.flat_map(u32::to_le_bytes).collect(), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| (&stream).write_all(&data).and(stream.shutdown(Shutdown::Write)).unwrap());
        (&stream).read_to_end(&mut back).unwrap();
    });
    assert!(back == data, "{} other bytes came back", back.len());

    let count = |partition, counter: &str| -> u64 {
        let script = format!("cat /sys/class/net/eth1/statistics/{counter}");
        sh(machine, partition, &script).parse().unwrap()
    };
    assert!(count("b", "rx_bytes") < 100_000, "a bystander saw the stream");
}
