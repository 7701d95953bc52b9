//! Finds the cause and the remedy when the kernel refuses the BPF program.

use std::{fs, io};

use crate::error::with_help;

/// The release that brought `bpf_loop`. It is compared only after a failure, because vendors
/// bring features to older releases.
const OLDEST_RELEASE: (u32, u32) = (5, 17);

pub struct Kernel {
    /// As `uname -r` and `uname -v` print them. In a container, only these tell the host's system.
    release: String,
    version: String,
    /// Whether lockdown is in its `confidentiality` mode.
    is_confidential: bool,
}

impl Kernel {
    pub fn running() -> Self {
        let uname = rustix::system::uname();
        let has = |path, word| {
            let text = fs::read_to_string(path).unwrap_or_default();
            text.split_whitespace().any(|found| found == word)
        };
        Self {
            release: uname.release().to_string_lossy().into_owned(),
            version: uname.version().to_string_lossy().into_owned(),
            // A container has no securityfs.
            is_confidential: has("/sys/kernel/security/lockdown", "[confidentiality]")
                || has("/proc/cmdline", "lockdown=confidentiality"),
        }
    }

    /// `complaint` is what the loader or the verifier said.
    pub fn explain_failed_load(&self, complaint: &str) -> anyhow::Error {
        let says = |errno| complaint.contains(&io::Error::from_raw_os_error(errno).to_string());
        let (cause, remedy) = if self.is_confidential {
            (
                "the kernel's lockdown is in confidentiality mode, where BPF may not read its memory"
                    .to_owned(),
                "boot with `lockdown=integrity` in place of `lockdown=confidentiality`".to_owned(),
            )
        } else if self.number().is_some_and(|number| number < OLDEST_RELEASE) {
            let (release, (major, minor)) = (&self.release, OLDEST_RELEASE);
            let cause = format!("Linux {release} is older than {major}.{minor}: {complaint}");
            (cause, self.upgrade())
        } else if says(libc::EPERM) || says(libc::ENOSYS) {
            let remedy = "allow the bpf and perf_event_open calls, as `docker run --privileged` \
                          does, and run ebprof outside any user namespace";
            (complaint.to_owned(), remedy.to_owned())
        } else {
            let remedy = "check that the kernel has CONFIG_BPF_EVENTS, and that no security module \
                          forbids BPF; else this is a bug in ebprof: please report it";
            (complaint.to_owned(), remedy.to_owned())
        };
        with_help(format!("cannot load the BPF program: {cause}"), remedy)
    }

    fn number(&self) -> Option<(u32, u32)> {
        let mut parts = self.release.split(['.', '-', '+']);
        Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
    }

    fn upgrade(&self) -> String {
        // Ubuntu 20.04 has 22.04's kernel as its last, with a version like `#101~20.04.1-Ubuntu`.
        let is_ubuntu_22_04 = self.number() == Some((5, 15))
            && self.version.contains("-Ubuntu")
            && !self.version.contains('~');
        if !is_ubuntu_22_04 {
            return "boot a newer kernel".into();
        }
        let (kind, package) = match self.release.rsplit('-').next() {
            Some(cloud @ ("aws" | "azure" | "gcp" | "oracle")) => {
                ("rolling", format!("linux-{cloud}"))
            }
            _ => ("HWE", "linux-generic-hwe-22.04".into()),
        };
        format!(
            "install Ubuntu 22.04's {kind} kernel with `sudo apt install {package}`, and reboot"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remedy_fits_the_kernel() {
        let forbidden = io::Error::from_raw_os_error(libc::EPERM).to_string();
        for (release, version, complaint, remedy) in [
            (
                "5.15.0-91-generic",
                "#101-Ubuntu SMP",
                "",
                "linux-generic-hwe-22.04",
            ),
            ("5.15.0-1051-aws", "#56-Ubuntu SMP", "", "install linux-aws"),
            (
                "5.15.0-91-generic",
                "#101~20.04.1-Ubuntu SMP",
                "",
                "a newer kernel",
            ),
            ("5.10.0-28-amd64", "#1 SMP Debian", "", "a newer kernel"),
            (
                "6.8.0-40-generic",
                "#40-Ubuntu SMP",
                &forbidden,
                "--privileged",
            ),
            (
                "6.8.0-40-generic",
                "#40-Ubuntu SMP",
                "invalid access",
                "report it",
            ),
        ] {
            let kernel = Kernel {
                release: release.into(),
                version: version.into(),
                is_confidential: false,
            };
            let text = crate::error::render(&kernel.explain_failed_load(complaint));
            assert!(text.contains(remedy), "{text}");
            assert_eq!(text.contains("5.17"), release.starts_with("5."), "{text}");
        }
    }
}
