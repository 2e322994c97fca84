//! The network `lan`, which is each partition's eth0.

use crate::{serve, sh};
use cloison_system_tests::Machine;

/// Waits for an answer for as long as a busy host may take.
const PING: &str = "ping -c 1 -W 60";

fn received(machine: &Machine, partition: &str, what: &str) -> u64 {
    sh(machine, partition, &format!("cat /sys/class/net/eth0/statistics/rx_{what}"))
        .parse()
        .unwrap()
}

pub fn pings_and_data_arrive(machine: &Machine) {
    assert_eq!(sh(machine, "b", "cat /sys/class/net/eth0/mtu"), "65520");
    sh(machine, "a", &format!("{PING} 10.0.1.2; {PING} -s 65000 10.0.1.3"));
    sh(machine, "b", &format!("{PING} 10.0.1.1"));
    serve(machine, "a", 9, "nc -l -p 9 -e cat /tmp/data");
    let arrived = sh(machine, "b", "nc 10.0.1.1 9 -e sh -c 'md5sum > /tmp/sum'; cat /tmp/sum");
    assert_eq!(arrived, sh(machine, "a", "md5sum < /tmp/data"));
}

/// Without an x2APIC, each interrupt would add one.
pub fn each_side_exits_at_most_once_for_64_kib(machine: &Machine) {
    serve(machine, "b", 5001, "cloison-agent tcp sink 5001");
    let exits = || ["a", "b"].map(|it| machine.stats(it)["exits"]["total"].as_u64().unwrap());
    let (before, mut chunks) = (exits(), 0);
    while chunks < 1000 {
        let printed = sh(machine, "a", "cloison-agent tcp time 10.0.1.2:5001 4000");
        chunks += printed.split(['=', ' ']).nth(1).unwrap().parse::<u64>().unwrap() >> 16;
    }
    for (after, before) in exits().into_iter().zip(before) {
        assert!(after - before <= chunks, "{} exits for {chunks} times 64 KiB", after - before);
    }
}

/// Linux counts each frame that its device is given, whoever it is for. Broadcasts are small.
pub fn a_third_sees_no_unicast(machine: &Machine) {
    sh(machine, "c", "ip link set eth0 promisc on");
    let before = ["b", "c"].map(|partition| received(machine, partition, "bytes"));
    let script = format!(
        "arp -s 10.0.1.99 02:00:00:00:00:99
         ping -c 1 -W 1 -s 60000 10.0.1.99 || true
         {PING} -s 60000 10.0.1.2"
    );
    sh(machine, "a", &script);
    assert!((60_000..70_000).contains(&(received(machine, "b", "bytes") - before[0])));
    assert!(received(machine, "c", "bytes") - before[1] < 10_000);
}

pub fn a_third_cannot_pose_as_another(machine: &Machine) {
    let [a, b, c] = ["a", "b", "c"].map(|it| sh(machine, it, "cat /sys/class/net/eth0/address"));
    let send_as = |mac: &str, ping: &str| {
        let before = received(machine, "a", "bytes");
        let script = format!(
            "ip link set eth0 down; ip link set eth0 address {mac}; ip link set eth0 up
             arp -s 10.0.1.1 {a}
             {ping} -s 60000 10.0.1.1"
        );
        (machine.exec("c", &script), received(machine, "a", "bytes") - before)
    };
    let (forged, bytes) = send_as(&b, "ping -c 1 -W 1");
    forged.exits(1).prints("1 packets transmitted, 0 packets received");
    assert!(bytes < 10_000, "{bytes} bytes arrived");
    sh(machine, "a", &format!("{PING} 10.0.1.2"));

    let (honest, bytes) = send_as(&c, PING);
    honest.exits(0);
    assert!(bytes > 60_000);
}
