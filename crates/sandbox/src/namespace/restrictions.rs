//! Explains why this machine would not make a user namespace.

use crate::error::SandboxError;

/// Gives a failed set-up step the remedy for whichever setting is in the way.
pub(super) fn explain(error: SandboxError) -> SandboxError {
    let is = |name: &str, value: &str| {
        std::fs::read_to_string(format!("/proc/sys/{name}")).is_ok_and(|text| text.trim() == value)
    };
    if error.is_os_error(&[libc::ENOSPC]) {
        return error.with_remedy(
            "The limit on namespaces is reached, or is zero. As root: \
             sysctl user.max_user_namespaces=15000 (and the other user.max_*_namespaces)",
        );
    }
    if !error.is_os_error(&[libc::EPERM, libc::EACCES]) {
        return error;
    }
    let unprivileged = !rustix::process::geteuid().is_root();
    if unprivileged && is("kernel/apparmor_restrict_unprivileged_userns", "1") && !has_own_profile()
    {
        error.with_remedy(apparmor_remedy())
    } else if unprivileged && is("kernel/unprivileged_userns_clone", "0") {
        error.with_remedy(
            "User namespaces are off for ordinary users. As root: \
             sysctl kernel.unprivileged_userns_clone=1",
        )
    } else if error.remedy.is_none() {
        error.with_remedy(
            "Stockade needs user namespaces, which a chroot, another sandbox or a container's \
             default profile forbids. In Docker, add --security-opt seccomp=unconfined \
             --security-opt apparmor=unconfined --security-opt systempaths=unconfined.",
        )
    } else {
        error
    }
}

fn has_own_profile() -> bool {
    let label = std::fs::read_to_string("/proc/self/attr/apparmor/current");
    label.is_ok_and(|label| label.starts_with("stockade "))
}

fn apparmor_remedy() -> String {
    let binary = std::env::current_exe().unwrap_or_else(|_| "/usr/bin/stockade".into());
    format!(
        "AppArmor restricts user namespaces here (kernel.apparmor_restrict_unprivileged_userns = 1), \
         and Stockade does not run with weaker isolation. Allow them for this program alone:\n\n\
         sudo tee /etc/apparmor.d/stockade <<'EOF'\n\
         abi <abi/4.0>,\n\
         include <tunables/global>\n\
         profile stockade \"{}\" flags=(unconfined) {{\n  userns,\n}}\n\
         EOF\n\
         sudo apparmor_parser -r /etc/apparmor.d/stockade",
        binary.display()
    )
}
