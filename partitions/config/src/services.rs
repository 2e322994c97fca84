//! The `[network.NAME]`, `[vsock.NAME]`, `[disk.NAME]` and `[folder.NAME]` tables, and a
//! partition's keys for them. Only their form is checked here.

use crate::gate::partitions;
use crate::image::{Images, Source};
use crate::reader::{Reader, Table, Value};
use crate::system::named_tables;
use cloison_plan::services::{
    Backing, Disk, Folder, Key, Network, Section, Service, Subnet, Vsock,
};
use cloison_plan::{Partition, Subject, System};

const BETWEEN: &str = r#"["control", "db"]"#;

/// A disk that a partition describes with `disk = "FILE"`, and where it does.
pub(crate) type ShortDisk<'a> = (String, &'a Value<'a>);

pub(crate) fn partition_keys<'a>(
    reader: &mut Reader,
    index: usize,
    table: &mut Table<'a>,
    partition: &mut Partition,
) -> Option<ShortDisk<'a>> {
    let at = |key| Subject::Service(Section::Partition, index, key);
    let (short, list) = (table.optional("disk"), table.optional("disks"));
    partition.disks = reader.field(at(Key::Disks), list, disk_names).unwrap_or_default();
    partition.cid = reader.field(at(Key::Cid), table.optional("cid"), cid);
    partition.disks.splice(..0, short.map(|_| partition.name.clone()));
    Some((partition.name.clone(), short?))
}

pub(crate) fn read(
    reader: &mut Reader,
    root: &mut Table,
    images: &mut Images,
    short_disks: Vec<ShortDisk>,
    system: &mut System,
) {
    let services = &mut system.services;
    let named = |section| move |index| Subject::Service(section, index, Key::Name);
    for (name, table) in named_tables(reader, root, "network", named(Section::Network)) {
        services.networks.push(network(reader, services.networks.len(), name, table));
    }
    for (name, mut table) in named_tables(reader, root, "vsock", named(Section::Vsock)) {
        let between = between(reader, Section::Vsock, services.vsocks.len(), &mut table);
        services.vsocks.push(Vsock { name: name.into(), between });
        reader.refuse_the_rest(table);
    }
    for (name, table) in named_tables(reader, root, "disk", named(Section::Disk)) {
        services.disks.push(disk(reader, services.disks.len(), name, table, images));
    }
    for (name, value) in short_disks {
        if services.disk(&name).is_some() {
            let cause = format!("`disk` makes a disk named {name}, and so does [disk.{name}]");
            reader.refuse(value.span(), cause, format!("Rename [disk.{name}]"));
            continue;
        }
        let index = services.disks.len();
        // A bad name is the partition's, and is refused there.
        reader.field(named(Section::Disk)(index), None, |_, _| Some(()));
        let subject = Subject::Service(Section::Disk, index, Key::Source);
        let path = reader.field(subject, Some(value), |reader, it| path(reader, it, images));
        if let Some(table) = path.as_ref().filter(|&path| services.disk(path).is_some()) {
            let cause = format!("`disk` takes a file, and {table} is the name of a [disk] table");
            reader.refuse(value.span(), cause, format!("Write disks = [{table:?}]"));
        }
        let backing = Backing::File { path: path.unwrap_or_else(|| stand_in(index)) };
        services.disks.push(Disk { name, backing, read_only: false });
    }
    for (name, table) in named_tables(reader, root, "folder", named(Section::Folder)) {
        services.folders.push(folder(reader, services.folders.len(), name, table, images));
    }
    tell_builtin_linux(system);
}

/// Puts what its boot script is to set up in front of the user's own command line.
fn tell_builtin_linux(system: &mut System) {
    let served = system.served(&[]);
    for (partition, served) in system.partitions.iter_mut().zip(served).filter(|it| it.0.agent) {
        let words = served.into_iter().filter_map(|function| match function.service {
            Service::Network(port) => Some(match port.address {
                Some(address) => format!("cloison.net={},{address}", port.mac),
                None => format!("cloison.net={}", port.mac),
            }),
            Service::Folder(folder) => Some(format!(
                "cloison.mount={}{}",
                folder.name,
                if folder.read_only { ",ro" } else { "" }
            )),
            _ => None,
        });
        let words = words.chain(partition.cmdline.take());
        partition.cmdline = words.reduce(|line, word| format!("{line} {word}"));
    }
}

fn between(reader: &mut Reader, section: Section, index: usize, table: &mut Table) -> Vec<String> {
    let subject = Subject::Service(section, index, Key::Between);
    reader.field(subject, table.required("between", BETWEEN), partitions).unwrap_or_default()
}

fn network(reader: &mut Reader, index: usize, name: &str, mut table: Table) -> Network {
    let at = |key| Subject::Service(Section::Network, index, key);
    let between = between(reader, Section::Network, index, &mut table);
    let uplink = reader.field(at(Key::Uplink), table.optional("uplink"), device);
    let subnet = reader.field(at(Key::Subnet), table.optional("subnet"), subnet);
    let mtu = reader.field(at(Key::Mtu), table.optional("mtu"), |reader, value| {
        whole(value).and_then(|it| u16::try_from(it).ok()).or_else(|| {
            reader.expected(value, "a number of bytes up to 65535", "mtu = 1500, without quotes")
        })
    });
    let default = if uplink.is_some() { Network::UPLINK_MTU } else { Network::LARGE_MTU };
    reader.refuse_the_rest(table);
    Network { name: name.into(), between, uplink, subnet, mtu: mtu.unwrap_or(default) }
}

fn disk(
    reader: &mut Reader,
    index: usize,
    name: &str,
    mut table: Table,
    images: &mut Images,
) -> Disk {
    let at = |key| Subject::Service(Section::Disk, index, key);
    let given = ["file", "image", "device"].map(|key| Some((key, table.optional(key)?)));
    let mut given = given.into_iter().flatten();
    let (kind, source) = given.next().unzip();
    let (offset, size) = (table.optional("offset"), table.optional("size"));
    for (key, value) in given {
        let cause = format!("[disk.{name}] has both `{}` and `{key}`", kind.unwrap_or_default());
        reader.refuse(value.span(), cause, "Keep one of them");
    }
    if let Some(value) = offset.filter(|_| kind != Some("device")) {
        let cause = format!("[disk.{name}] has an `offset`, and is not on a `device`");
        reader.refuse(value.span(), cause, "Remove `offset`");
    }
    if let Some(value) = size.filter(|_| kind == Some("file")) {
        let cause = format!("[disk.{name}] has a `size`, and is as large as its `file`");
        reader.refuse(value.span(), cause, "Remove `size`, and size the file with `truncate -s`");
    }
    if kind.is_none() && size.is_none() {
        table.lacks_one_of(&["file", "image", "device", "size"], "file = \"data.img\"");
    }

    let size = reader.field(at(Key::Size), size, Reader::size);
    let backing = match kind {
        Some("file") => {
            let path = reader.field(at(Key::Source), source, |r, value| path(r, value, images));
            Backing::File { path: path.unwrap_or_else(|| stand_in(index)) }
        }
        Some("device") => {
            let device = reader.field(at(Key::Source), source, device);
            let offset = reader.field(at(Key::Offset), offset, Reader::size).unwrap_or(0);
            Backing::Slice { device: device.unwrap_or_else(|| stand_in(index)), offset, size }
        }
        _ => {
            let path = reader.field(at(Key::Source), source, |r, value| images.path(r, value));
            let image = path.map(|path| images.add(Source::File(path), at(Key::Source)));
            Backing::Memory { size: size.unwrap_or(0), image }
        }
    };
    let read_only = read_only(reader, &mut table);
    reader.refuse_the_rest(table);
    Disk { name: name.into(), backing, read_only }
}

fn folder(
    reader: &mut Reader,
    index: usize,
    name: &str,
    mut table: Table,
    images: &Images,
) -> Folder {
    let at = |key| Subject::Service(Section::Folder, index, key);
    let between = between(reader, Section::Folder, index, &mut table);
    let path = reader.field(at(Key::Source), table.optional("path"), |r, it| path(r, it, images));
    let size = table.optional("size");
    if let Some(value) = size.filter(|_| path.is_some()) {
        let cause = format!("[folder.{name}] has a `size`, and its files are on the host");
        reader.refuse(value.span(), cause, "Remove `size`, or remove `path` to keep it in memory");
    }
    let size = reader.field(at(Key::Size), size, Reader::size).unwrap_or(Folder::DEFAULT_SIZE);
    let read_only = read_only(reader, &mut table);
    reader.refuse_the_rest(table);
    Folder { name: name.into(), between, path, size, read_only }
}

/// A name for what could not be read, which clashes with no other.
fn stand_in(index: usize) -> String {
    format!("\0{index}")
}

fn read_only(reader: &mut Reader, table: &mut Table) -> bool {
    table.optional("read_only").and_then(|value| reader.boolean(value)).unwrap_or(false)
}

/// As it is written, once it has the form of a path.
fn path(reader: &mut Reader, value: &Value, images: &Images) -> Option<String> {
    images.path(reader, value).and(value.get_ref().as_str()).map(String::from)
}

fn device(reader: &mut Reader, value: &Value) -> Option<String> {
    let name = value.get_ref().as_str().map(String::from);
    name.or_else(|| reader.expected(value, "the name of a [device.NAME] table", "\"nic\""))
}

fn disk_names(reader: &mut Reader, value: &Value) -> Option<Vec<String>> {
    const EXAMPLE: &str = r#"["data"]"#;
    let Some(items) = value.get_ref().as_array() else {
        return reader.expected(value, "a list of names of [disk.NAME] tables", EXAMPLE);
    };
    reader.each(items, |reader, item| reader.string(item, EXAMPLE).map(String::from))
}

fn whole(value: &Value) -> Option<u32> {
    let digits = value.get_ref().as_integer()?;
    u32::from_str_radix(digits.as_str(), digits.radix()).ok()
}

fn cid(reader: &mut Reader, value: &Value) -> Option<u32> {
    whole(value)
        .or_else(|| reader.expected(value, "a number of 32 bits", "cid = 3, without quotes"))
}

fn subnet(reader: &mut Reader, value: &Value) -> Option<Subnet> {
    let parts = value.get_ref().as_str().and_then(|text| text.split_once('/'));
    let parse = |(address, prefix): (&str, &str)| {
        Some(Subnet { address: address.trim().parse().ok()?, prefix: prefix.trim().parse().ok()? })
    };
    parts.and_then(parse).or_else(|| {
        reader.expected(value, "an IPv4 subnet with its prefix", "subnet = \"10.0.1.0/24\"")
    })
}
