//! Gets Debian's kernel, and what it takes to boot it in a virtual machine.

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::system;

/// This package depends on the current kernel, a 6.1 on Debian 12. That has NVMe and ext4
/// built in, so the guest boots without an initrd.
const META_PACKAGE: &str = "linux-image-cloud-amd64";

/// Where the tests look, under the tools directory.
const DIRECTORY: &str = "debian-kernel";

/// What the guest needs for md RAID, LVM and dm-crypt.
const MODULES: [&str; 7] = [
    "drivers/md/md-mod.ko",
    "drivers/md/raid1.ko",
    "drivers/md/linear.ko",
    "drivers/md/dm-mod.ko",
    "drivers/md/dm-crypt.ko",
    "crypto/ecb.ko",
    "crypto/xts.ko",
];

/// The kernel and mdadm are only unpacked: installing them would change how this machine boots.
pub fn install_for_guest(shell: &Shell) -> Result<()> {
    let packages = ["qemu-system-x86", "busybox-static", "e2fsprogs", "dmsetup"];
    system::install_packages(shell, &packages)?;
    let directory = system::tool_path(shell, DIRECTORY)?;
    let done = directory.join(".complete");
    if done.exists() {
        return Ok(());
    }
    // Debian removes a kernel from its archive when a newer one comes, so apt's lists must be new.
    let update = system::as_root(shell, "apt-get").args(["-qq", "update"]);
    update.run()?;
    let package = current_package(shell)?;
    let scratch = shell.create_temp_dir()?;
    let _inside = shell.push_dir(scratch.path());
    cmd!(shell, "apt-get -qq download {package} mdadm").run()?;
    for archive in shell.read_dir(".")? {
        cmd!(shell, "dpkg-deb --extract {archive} .").run()?;
    }
    let release = package.trim_start_matches("linux-image-");
    let modules = MODULES.map(|module| format!("lib/modules/{release}/kernel/{module}"));
    cmd!(
        shell,
        "install -D -m644 boot/vmlinuz-{release} {directory}/vmlinuz"
    )
    .run()?;
    cmd!(
        shell,
        "install -D -m644 -t {directory}/modules {modules...}"
    )
    .run()?;
    cmd!(shell, "install -m755 sbin/mdadm {directory}").run()?;
    Ok(shell.write_file(done, "")?)
}

fn current_package(shell: &Shell) -> Result<String> {
    let failure = || format!("apt has no {META_PACKAGE}; the tests need Debian 12 on x86-64");
    let query = cmd!(shell, "apt-cache depends {META_PACKAGE}").env("LC_ALL", "C");
    let listing = query.read().with_context(failure)?;
    let mut lines = listing.lines();
    let package = lines.find_map(|line| line.trim().strip_prefix("Depends: "));
    package.map(str::to_owned).with_context(failure)
}
