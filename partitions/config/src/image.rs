//! Where kernels and initrds come from: files, and the built-in guests.

use crate::reader::{Reader, Value, nearest};
use cloison_plan::{ImageId, Subject};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

const PREFIX: &str = "builtin:";
const BUILTINS: [(&str, Source); 7] = [
    ("linux", Source::LinuxKernel(Linux::Default)),
    ("linux-6.1", Source::LinuxKernel(Linux::V6_1)),
    ("linux-6.12", Source::LinuxKernel(Linux::V6_12)),
    ("echo", Source::Echo),
    ("bench", Source::Bench),
    ("net-stack", Source::NetStack),
    ("tcp-echo", Source::TcpEcho),
];

/// An image that a config needs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Image {
    /// Where it comes from.
    pub source: Source,
    /// The first place that asks for it, for [`explain`](crate::Config::explain).
    pub subject: Subject,
}

/// Where an image comes from. Paths have been joined to the config file's folder.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// A file of the user's.
    File(PathBuf),
    /// `builtin:echo`.
    Echo,
    /// `builtin:bench`.
    Bench,
    /// `builtin:net-stack`.
    NetStack,
    /// `builtin:tcp-echo`.
    TcpEcho,
    /// `builtin:kv`, which is a gate.
    Kv,
    /// The kernel of `builtin:linux`.
    LinuxKernel(Linux),
    /// The initramfs of `builtin:linux`.
    LinuxInitrd {
        /// The kernel whose modules it holds.
        linux: Linux,
        /// The user's archive. It follows ours, which must be padded to a multiple of 4 bytes.
        extra: Option<PathBuf>,
        /// It holds `cloison` too.
        manage: bool,
    },
}

/// Which kernel `builtin:linux` uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Linux {
    /// `builtin:linux`: the distribution's own.
    Default,
    /// `builtin:linux-6.1`.
    V6_1,
    /// `builtin:linux-6.12`.
    V6_12,
}

/// The table of images, as it grows.
pub(crate) struct Images {
    folder: PathBuf,
    list: Vec<Image>,
    ids: HashMap<Source, ImageId>,
}

impl Images {
    pub(crate) fn beside(config: &Path) -> Self {
        let folder = config.parent().unwrap_or(Path::new("")).to_owned();
        Self { folder, list: Vec::new(), ids: HashMap::new() }
    }

    pub(crate) fn add(&mut self, source: Source, subject: Subject) -> ImageId {
        *self.ids.entry(source.clone()).or_insert_with(|| {
            self.list.push(Image { source, subject });
            ImageId(self.list.len() - 1)
        })
    }

    pub(crate) fn into_parts(self) -> (Vec<Image>, PathBuf) {
        (self.list, self.folder)
    }

    pub(crate) fn kernel(&self, reader: &mut Reader, value: &Value) -> Option<Source> {
        let text = reader.string(value, "\"vmlinuz\" or \"builtin:linux\"")?;
        if !is_builtin(text) {
            return self.path(reader, value).map(Source::File);
        }
        let name = text.strip_prefix(PREFIX);
        let found = BUILTINS.into_iter().find(|&(known, _)| Some(known) == name);
        if found.is_none() {
            let names = BUILTINS.map(|(name, _)| name);
            let all = format!("{PREFIX}{}", names.join(&format!(", {PREFIX}")));
            let fix = match nearest(text.split_once(':').map_or(text, |parts| parts.1), &names) {
                Some(name) => format!("Did you mean \"{PREFIX}{name}\"? There are: {all}"),
                None => format!("Use a path, or one of these: {all}"),
            };
            reader.refuse(value.span(), format!("There is no built-in guest {text:?}"), fix);
        }
        found.map(|(_, source)| source)
    }

    pub(crate) fn gate(&self, reader: &mut Reader, value: &Value) -> Option<Source> {
        match reader.string(value, "\"gate.elf\" or \"builtin:kv\"")? {
            "builtin:kv" => Some(Source::Kv),
            text if is_builtin(text) => {
                let cause = format!("There is no built-in gate {text:?}");
                reader.refuse(value.span(), cause, "Use a path, or \"builtin:kv\"");
                None
            }
            _ => self.path(reader, value).map(Source::File),
        }
    }

    pub(crate) fn path(&self, reader: &mut Reader, value: &Value) -> Option<PathBuf> {
        let text = reader.string(value, "\"images/initrd.cpio\"")?;
        if text.trim().is_empty() || text.contains('\0') || is_builtin(text) {
            return reader.expected(value, "the path of a file", "\"images/name\"");
        }
        Some(resolve(&self.folder, text))
    }
}

pub(crate) fn resolve(folder: &Path, text: &str) -> PathBuf {
    match text.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => folder.join(text),
    }
}

/// Also true of near misses, which would otherwise be reported as missing files.
fn is_builtin(text: &str) -> bool {
    let scheme = text.split_once(':').filter(|(scheme, _)| !scheme.contains('/'));
    scheme.is_some_and(|(scheme, _)| nearest(scheme, &["builtin"]).is_some())
}
