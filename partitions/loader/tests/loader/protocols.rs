//! What a guest finds when it starts.

use crate::images::{elf, note, put, pvh};
use crate::support::{M, bzimage, layout, number, read};
use cloison_loader::{Boot, Format, Kernel, Layout};

fn map(layout: &Layout, address: u64, count: u64, stride: u64) -> Vec<(u64, u64, u64)> {
    let entry = |at| (number(layout, at, 8), number(layout, at + 8, 8), number(layout, at + 16, 4));
    (0..count).map(|index| entry(address + index * stride)).collect()
}

fn cmdline(kernel: &[u8], given: Option<&str>) -> String {
    let layout = layout(Boot::new(kernel, 64 * M).cmdline(given));
    let pointer = if layout.esi == 0 { layout.ebx + 24 } else { layout.esi + 0x228 };
    let bytes = read(&layout, number(&layout, pointer, 4), 4096);
    bytes.into_iter().take_while(|&byte| byte != 0).map(char::from).collect()
}

#[test]
fn a_bzimage_gets_its_boot_parameters() {
    let (kernel, initrd) = (bzimage(), vec![7; 5000]);
    let boot = Boot::new(&kernel, 3072 * M).initrd(Some(&initrd));
    assert_eq!(boot.check(), Ok(Format::BzImage));
    let layout = layout(boot);
    let field = |offset, size| number(&layout, layout.esi + offset, size);

    assert_eq!((layout.entry.0, layout.ebx), (16 * M, 0));
    assert_eq!(read(&layout, 16 * M, 0x1000), kernel[0x400..]);
    assert_eq!(read(&layout, field(0x70, 8), 8), b"RSD PTR ");
    assert_eq!(field(0x1ef, 1), 0, "a sentinel makes Linux discard the RSDP's address");
    assert_eq!((field(0x210, 1), field(0x214, 4), field(0x268, 4)), (0xff, 16 * M, 0x1234));
    assert_eq!((field(0x218, 4), field(0x21c, 4)), (2048 * M - 8192, 5000));
    assert_eq!(read(&layout, field(0x218, 4), 5000), initrd);
    assert_eq!(
        map(&layout, layout.esi + 0x2d0, field(0x1e8, 1), 20),
        [
            (0, 0xa_0000, 1),
            (0xa_0000, 0x6_0000, 2),
            (M, 2047 * M, 1),
            (0xe000_0000, M, 2),
            (0xfeb0_0000, 0x3000, 2),
            (4096 * M, 1024 * M, 1),
        ]
    );
}

#[test]
fn a_fixed_bzimage_loads_at_1m_and_its_initrd_stays_below_its_limit() {
    let mut kernel = bzimage();
    put(&mut kernel, 0x234, 1, 0);
    put(&mut kernel, 0x22c, 4, 0x37ff_ffff);
    let layout = layout(Boot::new(&kernel, 1024 * M).initrd(Some(b"initrd")));
    assert_eq!((layout.entry.0, number(&layout, layout.esi + 0x218, 4)), (M, 0x37ff_f000));
}

#[test]
fn an_elf_of_either_class_gets_its_start_info() {
    for word in [4, 8] {
        // An image in a `Vec` is aligned by luck alone.
        let shifted = [&[0], &pvh(word)[..]].concat();
        let layout = layout(Boot::new(&shifted[1..], 16 * M).initrd(Some(b"module")));
        let field = |offset, size| number(&layout, layout.ebx + offset, size);

        assert_eq!((layout.entry.0, layout.esi), (M + 2, 0));
        assert_eq!(read(&layout, M, 4), b"code");
        assert_eq!(read(&layout, 2 * M, 0x3001), [b"data", &[0; 0x2ffc][..], &[0xaa]].concat());
        assert_eq!((field(0, 4), field(4, 4), field(12, 4)), (0x336e_c578, 1, 1));
        assert_eq!(map(&layout, field(16, 8), 1, 0), [(16 * M - 4096, 6, 0)]);
        assert_eq!(read(&layout, 16 * M - 4096, 6), b"module");
        assert_eq!(read(&layout, field(32, 8), 8), b"RSD PTR ");
        let mut ram = map(&layout, field(40, 8), field(48, 4), 24);
        ram.retain(|entry| entry.2 == 1);
        assert_eq!(ram, [(0, 0xa_0000, 1), (M, 15 * M, 1)]);
    }
}

#[test]
fn an_empty_initrd_is_no_module() {
    let kernel = pvh(8);
    let layout = layout(Boot::new(&kernel, 16 * M).initrd(Some(b"")));
    assert_eq!(number(&layout, layout.ebx + 12, 4), 0);
}

#[test]
fn linux_gets_a_console_unless_it_is_given_one() {
    let notes = [note(6, b"linux\0"), note(18, &0x10_0000u64.to_le_bytes())].concat();
    for linux in [bzimage(), elf(8, &notes, &[(M, b"code", 4)])] {
        assert!(Kernel::parse(&linux).unwrap().is_linux());
        assert_eq!(cmdline(&linux, None), "console=ttyS0");
        assert_eq!(cmdline(&linux, Some("quiet")), "console=ttyS0 quiet");
        assert_eq!(cmdline(&linux, Some("ro console=hvc0")), "ro console=hvc0");
        assert_eq!(cmdline(&linux, Some("-- console=x")), "console=ttyS0 -- console=x");
    }
    assert_eq!(cmdline(&pvh(8), None), "");
    assert_eq!(cmdline(&pvh(8), Some("quiet")), "quiet");
}

#[test]
fn the_first_mib_keeps_nothing_from_the_last_run() {
    let kernel = bzimage();
    let layout = layout(Boot::new(&kernel, 64 * M));
    let low = layout.segments.iter().filter(|segment| segment.address.0 < M);
    assert_eq!(low.map(|segment| segment.size()).sum::<u64>(), M);
    assert_eq!(read(&layout, 0, 0x510), [0; 0x510]);
    assert_eq!(number(&layout, 0x510, 8), 0x00cf_9b00_0000_ffff);
    assert_eq!(number(&layout, 0x518, 8), 0x00cf_9300_0000_ffff);
    // mov dx, 0xcf9; mov al, 6; out dx, al; hlt; jmp to the hlt
    assert_eq!(read(&layout, 0xf_fff0, 9), b"\xba\xf9\x0c\xb0\x06\xee\xf4\xeb\xfd");
}
