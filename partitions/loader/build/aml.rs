//! Short forms of the AML builders.

use acpi_tables::aml::{
    Device, Else, Field, FieldAccessType, FieldEntry, FieldLockRule, FieldUpdateRule, If, Method,
    Name, Path, Store,
};
use acpi_tables::{Aml, AmlSink};

/// Finished AML, which unlike its builders borrows nothing.
pub struct Encoded(Vec<u8>);

impl Encoded {
    /// Leaves off the bytes that the loader fills in.
    pub fn without_last(mut self, count: usize) -> Self {
        self.0.truncate(self.0.len() - count);
        self
    }

    /// As Rust source.
    pub fn literal(&self) -> String {
        format!("b\"{}\"", self.0.escape_ascii())
    }
}

impl Aml for Encoded {
    fn to_aml_bytes(&self, sink: &mut dyn AmlSink) {
        sink.vec(&self.0);
    }
}

impl FromIterator<Encoded> for Encoded {
    fn from_iter<I: IntoIterator<Item = Encoded>>(parts: I) -> Self {
        Self(parts.into_iter().flat_map(|part| part.0).collect())
    }
}

pub fn encode(object: &dyn Aml) -> Encoded {
    let mut bytes = Vec::new();
    object.to_aml_bytes(&mut bytes);
    Encoded(bytes)
}

pub fn device(path: &str, children: Vec<&dyn Aml>) -> Encoded {
    encode(&Device::new(path.into(), children))
}

pub fn name(path: &str, value: &dyn Aml) -> Name {
    Name::new(path.into(), value)
}

pub fn method(path: &str, arguments: u8, body: Vec<&dyn Aml>) -> Encoded {
    encode(&Method::new(path.into(), arguments, false, body))
}

pub fn set(path: &str, value: &dyn Aml) -> Encoded {
    encode(&Store::new(&Path::new(path), value))
}

pub fn when(condition: &dyn Aml, body: Vec<&dyn Aml>) -> Encoded {
    encode(&If::new(condition, body))
}

pub fn otherwise(body: Vec<&dyn Aml>) -> Encoded {
    encode(&Else::new(body))
}

/// Names a number of one or four bytes in an operation region. Each use is a single access.
pub fn field(name: &str, region: &str, offset: usize, size: usize) -> Field {
    let access = if size == 1 { FieldAccessType::Byte } else { FieldAccessType::DWord };
    let name = name.as_bytes().try_into().expect("a name has four letters");
    let entries = vec![FieldEntry::Reserved(offset * 8), FieldEntry::Named(name, size * 8)];
    Field::new(region.into(), access, FieldLockRule::NoLock, FieldUpdateRule::Preserve, entries)
}
