//! Debian on a file of the host, from the firmware to a login, with its stock kernel and systemd.

use crate::image::{self, ROOT, tool};
use crate::{FIRMWARE, MIB};
use cloison_host::cpio::Archive;
use cloison_host::packages::{self, Kernel};
use cloison_system_tests::{Machine, Platform, Scratch, cache};
use std::fs;
use std::path::Path;

const CONFIG: &str = r#"
    [partition.debian]
    kernel = "firmware"
    cpus = 1
    memory = "512M"
    disk = "disk.img"
"#;
const OPTIONS: &str = "console=ttyS0 quiet fsck.mode=force systemd.mask=serial-getty@ttyS0.service \
    systemd.wants=console-getty.service";
const ROOT_SIZE: u64 = 256 * MIB;
const PAM: &str = "auth required pam_unix.so\naccount required pam_unix.so\n\
    session required pam_unix.so\n";

/// What the packages' own scripts would have set up, as far as a login needs it. The password is
/// `cloison`.
const SETTINGS: &[(&str, &str)] = &[
    ("etc/e2fsck.conf", "[options]\nno_optimize_extents = true\n"),
    ("etc/fstab", "/dev/vda1 / ext4 defaults 0 1\n"),
    ("etc/hostname", "served\n"),
    ("etc/machine-id", "0123456789abcdef0123456789abcdef\n"),
    ("etc/passwd", "root:x:0:0:root:/root:/bin/bash\n"),
    ("etc/shadow", "root:$5$served$eXla.hyCl.0E3w/7k9Du3/H5EM7ENkbUE2nTspXknyB:20000::::::\n"),
    ("etc/group", "root:x:0:\ntty:x:5:\n"),
    ("etc/pam.d/common-auth", PAM),
    ("etc/pam.d/common-account", PAM),
    ("etc/pam.d/common-session", PAM),
    ("etc/pam.d/common-password", PAM),
];

/// The kernel has virtio as modules, so this loads them and goes on to the root.
fn initrd() -> Vec<u8> {
    let init = "#!/busybox sh
        for module in /*.ko; do /busybox insmod $module; done
        /busybox mount -t devtmpfs devtmpfs /dev
        /busybox mount -t ext4 -o ro /dev/vda1 /root
        exec /busybox switch_root /root /sbin/init";
    let busybox = fs::read(packages::busybox(&cache()).unwrap()).unwrap();
    let mut archive = Archive::new();
    archive.device("dev/console", 5, 1).unwrap().folder("root").unwrap();
    archive.file("init", 0o755, init.as_bytes()).unwrap().file("busybox", 0o755, &busybox).unwrap();
    let modules = Kernel::default().modules(&cache(), &["virtio_pci", "virtio_blk"]).unwrap();
    for (position, module) in modules.iter().enumerate() {
        archive.file(&format!("{position:02}.ko"), 0o644, &module.bytes).unwrap();
    }
    archive.finish()
}

/// How e2fsprogs name the root partition.
fn root() -> String {
    format!("disk.img?offset={ROOT}")
}

fn install(folder: &Path) {
    let kernel = fs::read(Kernel::default().image(&cache()).unwrap()).unwrap();
    image::bootable(folder, ROOT_SIZE, &kernel, &initrd(), OPTIONS);
    let tree = packages::debian_base(&cache()).unwrap();
    let (offset, size) = (format!("offset={ROOT}"), format!("{}k", ROOT_SIZE >> 10));
    let from = tree.to_str().unwrap();
    // A newer host's defaults may have features that Debian 12 does not know.
    let defaults = format!("MKE2FS_CONFIG={from}/etc/mke2fs.conf");
    let make = ["env", &defaults, "mke2fs", "-qF", "-t", "ext4", "-b", "4096", "-E", &offset];
    tool(folder, &[&make[..], &["-d", from, "disk.img", &size]].concat(), "");

    // The files are the user's in the cache, and must be root's in the image.
    let mut script = String::new();
    for (index, (path, text)) in SETTINGS.iter().enumerate() {
        fs::write(folder.join(index.to_string()), text).unwrap();
        script += &format!("write {index} /{path}\n");
    }
    let owners = r#"sif "/%P" uid 0\nsif "/%P" gid 0\n"#;
    script += &tool(&tree, &["find", ".", "-printf", owners], "").stdout;
    let outcome = tool(folder, &["debugfs", "-w", "-f", "-", &root()], &script);
    assert_eq!(outcome.stderr.lines().count(), 1, "more than its version: {}", outcome.stderr);
    // The first check indexes the large folders, for which systemd would restart the system.
    tool(folder, &["sh", "-c", r#"e2fsck -fp "$0" || [ $? = 1 ]"#, &root()], "");
}

/// The console, and how much of it has been matched.
struct Terminal<'a> {
    machine: &'a Machine,
    seen: usize,
}

impl Terminal<'_> {
    #[track_caller]
    fn expect(&mut self, text: &str) {
        let find = || self.machine.logs("debian")[self.seen..].find(text);
        self.seen += self.machine.wait(text, find) + text.len();
    }

    #[track_caller]
    fn answer(&mut self, prompt: &str, line: &str) {
        self.expect(prompt);
        self.machine.input("debian", &format!("{line}\n")).exits(0);
    }

    #[track_caller]
    fn run(&mut self, command: &str) {
        self.answer("# ", command);
    }

    #[track_caller]
    fn log_in(&mut self) {
        self.expect("firmware: starting a kernel");
        self.expect("Debian GNU/Linux 12");
        self.answer("served login: ", "root");
        self.answer("Password: ", "cloison");
    }
}

#[test]
#[ignore = "slow"]
fn boots_to_a_login_takes_writes_and_passes_fsck_after_a_restart() {
    let scratch = Scratch::new(CONFIG).file("firmware", FIRMWARE);
    install(scratch.path());
    let machine = scratch.start(Platform::Qemu10);
    let mut terminal = Terminal { machine: &machine, seen: 0 };

    terminal.log_in();
    terminal
        .run("cp -a /usr/bin /bin /sbin /home && rm -r /usr/share/doc && echo kept > /root/note");
    terminal.run("cd /home && find . -type f | xargs md5sum > /root/sums; reboot");
    terminal.log_in();
    terminal.run("systemctl show -p Result -p ExecMainStatus -p SubState systemd-fsck-root | sort");
    for line in ["ExecMainStatus=0", "Result=success", "SubState=exited"] {
        terminal.expect(line);
    }
    terminal.run("cd /home && md5sum --quiet -c /root/sums; echo status $?");
    terminal.expect("status 0");
    terminal.run("poweroff");
    terminal.expect("reboot: Power down");

    let folder = machine.scratch().path();
    let check = tool(folder, &["e2fsck", "-fn", &root()], "");
    assert!(!check.stdout.contains("journal"), "it was not unmounted: {check}");
    tool(folder, &["debugfs", "-R", "cat /root/note", &root()], "").prints("kept");
}
