//! Networks, vsock groups, disks and folders: what they mean, and what is refused.

use cloison_config::{Config, Errors, Source};
use cloison_plan::services::{Backing, Service};
use std::path::Path;

const GOOD: &str = r#"[partition]
a = { cpus = 1, memory = "16M", kernel = "builtin:linux", cmdline = "quiet", disk = "root.img", disks = ["data", "iso"] }
b = { cpus = 1, memory = "16M", kernel = "builtin:echo", disks = ["iso", "logs"], cid = 3 }
[device]
nic = { id = "1af4:1041" }
ssd = { id = "1af4:1042" }
[network.lan]
between = ["b", "a"]
uplink = "nic"
subnet = "10.0.1.0/24"
[vsock.rpc]
between = ["a", "b"]
[disk.data]
device = "ssd"
offset = "1G"
size = "4G"
[disk.logs]
device = 'ssd'
size = "1G"
[disk.iso]
image = "a.iso"
size = "3M"
read_only = true
[folder.shared]
between = ["a"]
size = "8M"
"#;

fn parse(contents: &str) -> Result<Config, Errors> {
    Config::parse(Path::new("etc/a.toml"), contents.as_bytes())
}

#[test]
fn slots_and_addresses_follow_from_the_file() {
    let config = parse(GOOD).unwrap();
    let served = config.system.served(&[]);
    let names = served[0].iter().map(|it| format!("{} {}", it.slot, it.service));
    assert_eq!(
        names.collect::<Vec<_>>().join(", "),
        "25 disk a, 26 disk data, 27 disk iso, 28 network lan, 29 vsock rpc, 30 folder shared"
    );
    let Service::Network(port) = &served[0][3].service else { panic!("{served:?}") };
    assert_eq!((port.mac.to_string(), port.mtu), ("02:ec:54:47:69:7c".into(), 1500));
    assert_eq!(
        config.system.partitions[0].cmdline.as_deref(),
        Some("cloison.net=02:ec:54:47:69:7c,10.0.1.2/24 cloison.mount=shared quiet")
    );
    assert_eq!(config.system.partitions[1].cmdline, None);

    let cid = |taken: &[u32]| match &config.system.served(taken)[0][4].service {
        Service::Vsock(socket) => socket.cid,
        other => panic!("{other}"),
    };
    assert_eq!((cid(&[]), cid(&[4, 6])), (4, 5));

    let services = &config.system.services;
    assert_eq!(services.disk("a").unwrap().backing, Backing::File { path: "root.img".into() });
    assert_eq!(config.resolve("root.img"), Path::new("etc/root.img"));
    let image = services.disk("iso").unwrap().image().unwrap();
    assert_eq!(config.images[image.0].source, Source::File("etc/a.iso".into()));
    assert_eq!(services.stored(), 12 << 20);
}

#[test]
fn a_selection_keeps_what_its_partitions_use() {
    let system = parse(GOOD).unwrap().system.select(&["b".into()]).unwrap();
    let disks: Vec<_> = system.services.disks.iter().map(|disk| &disk.name).collect();
    assert_eq!(disks, ["logs", "iso"]);
    assert_eq!((system.services.folders.len(), system.devices.len()), (0, 2));
}

#[test]
fn one_mistake_is_one_error_on_its_line() {
    let mistakes = [
        (r#"["b", "a"]"#, r#"["b", "c"]"#, 8, "lists c, and there is no such partition"),
        (r#"["b", "a"]"#, r#"["b", "b"]"#, 8, "lists b twice"),
        (r#"["b", "a"]"#, "[]", 8, "from 1 to 255"),
        (r#"uplink = "nic""#, r#"uplink = "nix""#, 9, "Write nic if you meant that"),
        (r#"uplink = "nic""#, r#"uplink = "ssd""#, 9, "a disk is on it too"),
        ("cid = 3", r#"devices = ["nic"]"#, 9, "which partition b asks for too"),
        ("subnet = ", "mtu = 9000\nsubnet = ", 10, "the limit is 1500 with an uplink"),
        ("subnet = ", "mtu = 70000\nsubnet = ", 10, "up to 65535"),
        ("subnet = ", "cidr = ", 10, "Did you mean `subnet`?"),
        ("1.0/24", "1.5/24", 10, r#"Write "10.0.1.0/24""#),
        ("1.0/24", "1.0", 10, "an IPv4 subnet with its prefix"),
        ("1.0/24", "1.0/33", 10, "from 8 to 30 bits"),
        ("10.0.1.0", "127.0.0.0", 10, "no interface can have"),
        ("cid = 3", "cid = 2", 3, "which vsock reserves"),
        (r#"["a", "b"]"#, r#"["a"]"#, 3, "is in no vsock group"),
        (r#"["iso", "logs"]"#, r#"["iso", "log"]"#, 3, "Write logs if you meant that"),
        (r#"["iso", "logs"]"#, r#"["b.img"]"#, 3, r#"write disk = "b.img""#),
        ("read_only = true", "", 3, "both list disk iso"),
        ("cid = 3", r#"disk = "root.img""#, 3, "are the same file"),
        ("root.img", "logs", 2, r#"Write disks = ["logs"]"#),
        (r#"offset = "1G""#, r#"offset = "1023M""#, 18, "overlap on ssd"),
        (r#"offset = "1G""#, r#"offset = "1073741825B""#, 15, "not a multiple of 512"),
        (r#"size = "3M""#, r#"offset = "3M""#, 22, "is not on a `device`"),
        (r#"size = "3M""#, r#"size = "9G""#, 22, "the limit is 8G"),
        ("image = ", "file = ", 22, "is as large as its `file`"),
        ("image = \"a.iso\"\nsize = \"3M\"", "", 20, "has no `file` or `image`"),
        (r#"size = "8M""#, r#"size = "3M""#, 26, "Use 2M or 4M"),
        (r#"size = "8M""#, "path = \"d\"\nsize = \"8M\"", 27, "its files are on the host"),
    ];
    let wrong = mistakes.into_iter().filter_map(|(good, bad, line, text)| {
        let errors = parse(&GOOD.replacen(good, bad, 1)).expect_err(bad);
        let is_right = matches!(errors.diagnostics(), [only] if only.line == Some(line));
        (!is_right || !errors.to_string().contains(text)).then(|| format!("{bad}:\n{errors}"))
    });
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}
