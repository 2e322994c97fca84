//! Bundles are read as they were written, by this release and by every later one.

#[path = "../../loader/tests/loader/images.rs"]
mod images;

use cloison_abi::device::PciAddress;
use cloison_bundle::{Bundle, Error, Writer, digest};
use cloison_plan::{
    Channel, Cpus, Device, ImageId, OnCrash, Partition, PciId, Selector, System, Uart,
};
use images::{elf, note, put, pvh};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

/// The manifest of a bundle that release 0.1 stored. Never edit it, or [`stored`]: when the
/// format grows, add another beside them.
const STORED_MANIFEST: &str = concat!(
    r#"{"system":{"partitions":[{"name":"db","cpus":{"list":[4,2]},"memory":536870912,"#,
    r#""max_memory":2147483648,"kernel":0,"initrd":1,"cmdline":"quiet","on_crash":"restart","#,
    r#""agent":true},{"name":"control","cpus":{"count":1},"memory":16777216,"kernel":2,"#,
    r#""on_crash":"stop","agent":false}],"channels":[{"name":"telemetry","#,
    r#""between":["control","db"],"size":1048576}]},"images":[{"offset":8192,"size":6},"#,
    r#"{"offset":12288,"size":6},{"offset":8192,"size":6}]}"#,
);
/// The first manifest with devices.
const STORED_WITH_DEVICES: &str = concat!(
    r#"{"system":{"partitions":[{"name":"a","cpus":{"count":1},"memory":2,"kernel":0,"#,
    r#""devices":["nic"]}],"devices":[{"name":"nic","selector":{"id":{"vendor":1,"device":2}},"#,
    r#""intx":true},{"name":"disk","selector":{"address":{"segment":3,"requester":4}}},"#,
    r#"{"name":"serial","selector":{"uart":"com3"}}],"allow_unconfined_devices":true},"#,
    r#""images":[{"offset":8192,"size":6}]}"#,
);
/// The first manifest with gates, and with channels of several ends that open on demand.
const STORED_WITH_GATES: &str = concat!(
    r#"{"system":{"partitions":[{"name":"a","cpus":{"count":1},"memory":2,"kernel":0,"#,
    r#""trusts":["b"]}],"channels":[{"name":"c","between":["a","b","c"],"size":3,"#,
    r#""open":"on_demand"}],"gates":[{"name":"g","owner":"b","image":0,"callers":["a"],"#,
    r#""direct":["a"],"buffer":65536,"state":4096}]},"images":[{"offset":8192,"size":6}]}"#,
);
/// The first table of images with digests. It follows the system of [`STORED_MANIFEST`].
const STORED_DIGESTS: &str = concat!(
    r#""images":[{"offset":8192,"size":6,"sha256":"#,
    r#""6923dd1bc0460082c5d55a831908c24a282860b7f1cd6c2b79cf1bc8857c639c"},"#,
    r#"{"offset":12288,"size":6,"sha256":"#,
    r#""09e6c018d2c8c4903308613dd1b72484d57eadf12ec50ddc8f52e5accce470f2"},"#,
    r#"{"offset":8192,"size":6,"sha256":"#,
    r#""6923dd1bc0460082c5d55a831908c24a282860b7f1cd6c2b79cf1bc8857c639c"}]}"#,
);
const IMAGES: [&[u8]; 3] = [b"kernel", b"initrd", b"kernel"];

/// That bundle, byte for byte, around any manifest.
fn stored(manifest: &str) -> Vec<u8> {
    let mut bytes = vec![0; 0x5000];
    let mut place =
        |offset: usize, part: &[u8]| bytes[offset..][..part.len()].copy_from_slice(part);
    place(0, b"CLOISON\0\x01\0\0\0\xf8\x02\x03\0");
    let fields =
        [0x5000, 0x1000, 10, 0x10_0000, 0x10_0002, 34 << 20, 0x4000, manifest.len() as u64];
    place(16, &fields.map(u64::to_le_bytes).concat());
    place(0x1000, b"code\0\0data");
    place(0x2000, b"kernel");
    place(0x3000, b"initrd");
    place(0x4000, manifest.as_bytes());
    bytes
}

fn system() -> System {
    let mut db = Partition::new("db", Cpus::List(vec![4, 2]), 512 << 20, ImageId(0));
    db.max_memory = Some(2 << 30);
    db.initrd = Some(ImageId(1));
    db.cmdline = Some("quiet".into());
    db.on_crash = OnCrash::Restart;
    db.agent = true;
    let control = Partition::new("control", Cpus::Count(1), 16 << 20, ImageId(2));
    System::new(vec![db, control], vec![Channel::new("telemetry", ["control", "db"], 1 << 20)])
}

fn writer() -> Writer {
    let segments: [(_, &[u8], _); 2] = [(0x10_0006, b"data", 0x8000), (0x10_0000, b"code", 5)];
    Writer::new(&elf(8, &note(18, &0x10_0002u32.to_le_bytes()), &segments)).unwrap()
}

fn refusal(bytes: &[u8]) -> String {
    Bundle::parse(bytes).unwrap_err().to_string()
}

#[test]
fn a_stored_bundle_still_opens() {
    let bytes = stored(STORED_MANIFEST);
    let bundle = Bundle::parse(&bytes).unwrap();
    assert_eq!(bundle.system(), &system());
    assert_eq!([0, 1, 2].map(|id| bundle.image(ImageId(id)).unwrap()), IMAGES);
    assert_eq!(bundle.image(ImageId(3)), None);
}

#[test]
fn a_stored_bundle_with_devices_still_opens() {
    let mut system = System::new(vec![Partition::new("a", Cpus::Count(1), 2, ImageId(0))], vec![]);
    system.devices = vec![
        Device::new("nic", Selector::Id(PciId { vendor: 1, device: 2 })),
        Device::new("disk", Selector::Address(PciAddress { segment: 3, requester: 4 })),
        Device::new("serial", Selector::Uart(Uart::Com3)),
    ];
    system.partitions[0].devices.push("nic".into());
    (system.devices[0].intx, system.allow_unconfined_devices) = (true, true);
    for bytes in [stored(STORED_WITH_DEVICES), writer().write(&system, &IMAGES).unwrap()] {
        assert_eq!(Bundle::parse(&bytes).unwrap().system(), &system);
    }
}

#[test]
fn a_stored_bundle_with_gates_still_opens() {
    let partition = Partition::new("a", Cpus::Count(1), 2, ImageId(0));
    let mut system = System::new(vec![partition], vec![Channel::new("c", ["a", "b", "c"], 3)]);
    system.partitions[0].trusts.push("b".into());
    system.channels[0].open = cloison_plan::Opening::OnDemand;
    system.gates.push(cloison_plan::Gate::new("g", "b", ImageId(0), &["a"]));
    system.gates[0].direct.push("a".into());
    for bytes in [stored(STORED_WITH_GATES), writer().write(&system, &IMAGES).unwrap()] {
        assert_eq!(Bundle::parse(&bytes).unwrap().system(), &system);
    }
    let dangling = STORED_WITH_GATES.replace(r#""image":0"#, r#""image":1"#);
    assert!(refusal(&stored(&dangling)).contains("Gate g refers to an image"));
}

#[test]
fn the_writer_flattens_the_supervisor_and_stores_each_image_once() {
    let mut expected = stored(&with_digests());
    // Release 0.1 put the link's interrupt there.
    expected[std::mem::offset_of!(cloison_bundle::Header, reserved)] = 0;
    assert!(writer().write(&system(), &IMAGES).unwrap() == expected);
}

fn with_digests() -> String {
    [STORED_MANIFEST.split_once(r#""images""#).unwrap().0, STORED_DIGESTS].concat()
}

#[test]
fn images_are_found_by_their_digests_where_the_manifest_has_those() {
    let find =
        |manifest: &str, image| Bundle::parse(&stored(manifest)).unwrap().find(digest(image));
    assert_eq!(find(&with_digests(), b"initrd"), Some(ImageId(1)));
    assert_eq!(find(&with_digests(), b"other"), None);
    assert_eq!(find(STORED_MANIFEST, b"initrd"), None);
    for damaged in ["x", "", "00"] {
        let manifest = with_digests().replacen("6923dd", &format!("{damaged}923dd"), 1);
        assert!(refusal(&stored(&manifest)).contains("digest is malformed"));
    }
}

#[test]
fn absent_fields_take_their_defaults() {
    let bytes = stored(
        r#"{"system":{"partitions":[{"name":"a","cpus":{"count":1},"memory":2,"kernel":0}]},
            "images":[{"offset":0,"size":0}]}"#,
    );
    let expected = System::new(vec![Partition::new("a", Cpus::Count(1), 2, ImageId(0))], vec![]);
    assert_eq!(Bundle::parse(&bytes).unwrap().system(), &expected);
}

#[test]
fn what_a_newer_release_wrote_is_refused() {
    let text = refusal(b"CLOISON\0\x02\0\0\0");
    assert!(text.contains("format version 2") && text.contains("Upgrade"), "{text}");
    let text = refusal(&stored(&STORED_MANIFEST.replace(r#""agent":true"#, r#""wings":[]"#)));
    assert!(text.contains("newer release: unknown field `wings`"), "{text}");
}

#[test]
fn damage_is_named() {
    let good = stored(STORED_MANIFEST);
    assert!(refusal(b"\x7fELF").contains("not a Cloison bundle"));
    assert!(refusal(&good[..0x4800]).contains("has 18432 bytes of 20480"));
    assert!(refusal(&stored(&STORED_MANIFEST.replace("12288", "20479"))).contains("outside it"));
    let dangling = STORED_MANIFEST.replace(r#""initrd":1"#, r#""initrd":3"#);
    assert!(refusal(&stored(&dangling)).contains("Partition db refers to an image"));
}

#[test]
fn the_writer_refuses_what_could_not_be_read() {
    assert_eq!(writer().write(&system(), &IMAGES[..2]), Err(Error::MissingImage("control".into())));
    let huge = vec![0; 2 << 30];
    let error = writer().write(&system(), &[b"a", &huge[..], b"b"]).unwrap_err();
    assert!(error.to_string().contains("take 2049M together, and a bundle holds at most 1920M"));
    assert!(matches!(Writer::new(b"text"), Err(Error::Supervisor(_))));
}

#[test]
fn a_partition_boots_what_the_bundle_holds_for_it() {
    let images = [pvh(8), vec![1; 100], b"text".to_vec()];
    let bytes = writer().link(0x3e8).write(&system(), &images).unwrap();
    let bundle = Bundle::parse(&bytes).unwrap();
    assert_eq!(bundle.header().link_port, 0x3e8);
    let loads = [0, 1, 2].map(|index| bundle.boot(index).map(|boot| boot.check().is_ok()));
    assert_eq!(loads, [Some(true), Some(false), None]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1024,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_written_is_read(
        images in prop::collection::vec((0..2u8, 0..3usize, 0..2usize), 3..8),
        cmdline in any::<String>(),
    ) {
        let image = |&(byte, pages, extra)| vec![byte; pages * 4096 + extra];
        let images: Vec<Vec<u8>> = images.iter().map(image).collect();
        let mut system = system();
        system.partitions[0].cmdline = Some(cmdline);
        let bytes = writer().write(&system, &images).unwrap();
        let bundle = Bundle::parse(&bytes).unwrap();
        prop_assert_eq!(bundle.system(), &system);
        for (id, image) in images.iter().enumerate() {
            let found = bundle.image(ImageId(id)).unwrap();
            prop_assert!(found == image);
            prop_assert_eq!((found.as_ptr().addr() - bytes.as_ptr().addr()) % 4096, 0);
        }
    }

    #[test]
    fn a_mangled_bundle_is_refused_or_whole(
        field in prop::option::of((1..10usize, prop_oneof![any::<u64>(), 0..0x6000u64])),
        edits in prop::collection::vec((any::<Index>(), prop_oneof![any::<u8>(), b'0'..=b'9']), 0..3),
        cut in prop::option::weighted(0.1, 0..0x5000usize),
    ) {
        let mut bytes = stored(STORED_MANIFEST);
        if let Some((field, value)) = field {
            put(&mut bytes, field * 8, 8, value);
        }
        for (at, byte) in edits {
            bytes[0x4000 + at.index(STORED_MANIFEST.len())] = byte;
        }
        bytes.truncate(cut.unwrap_or(usize::MAX));
        if let Ok(bundle) = Bundle::parse(&bytes) {
            let header = bundle.header();
            prop_assert!(header.size <= bytes.len() as u64);
            prop_assert!(header.supervisor.offset + header.supervisor.size <= header.size);
            prop_assert!((0..bundle.system().partitions.len()).all(|i| bundle.boot(i).is_some()));
        }
    }
}
