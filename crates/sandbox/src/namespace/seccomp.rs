//! The system calls that the guest may not make, and those that are handed over first.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use crate::arch::{self, SYS_FCHMODAT2, SYS_OPEN_TREE_ATTR};
use crate::notify::load_filter;
use crate::trace::Traced;

const DENIED: &[i64] = &[
    // Namespaces and mounts.
    libc::SYS_setns,
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    SYS_OPEN_TREE_ATTR,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
    libc::SYS_open_by_handle_at,
    // Large kernel surfaces.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_fanotify_init,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // Keyrings are not namespaced.
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_keyctl,
    // The machine itself.
    libc::SYS_init_module,
    libc::SYS_finit_module,
    libc::SYS_delete_module,
    libc::SYS_kexec_load,
    arch::SYS_KEXEC_FILE_LOAD,
    libc::SYS_reboot,
    libc::SYS_swapon,
    libc::SYS_swapoff,
    libc::SYS_acct,
    libc::SYS_quotactl,
    libc::SYS_quotactl_fd,
    libc::SYS_syslog,
    libc::SYS_settimeofday,
    libc::SYS_clock_settime,
    libc::SYS_vhangup,
];

/// Their flags are in memory, where a filter cannot look. Callers fall back to the older calls.
const ABSENT: [i64; 2] = [libc::SYS_clone3, libc::SYS_openat2];

const NAMESPACE_FLAGS: [i32; 7] = [
    libc::CLONE_NEWUSER,
    libc::CLONE_NEWNS,
    libc::CLONE_NEWNET,
    libc::CLONE_NEWPID,
    libc::CLONE_NEWIPC,
    libc::CLONE_NEWUTS,
    libc::CLONE_NEWCGROUP,
];
const TERMINAL_INJECTION: [libc::Ioctl; 3] = [libc::TIOCSTI, libc::TIOCLINUX, libc::TIOCSETD];
const FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
const IP_PROTOCOLS: [i32; 5] =
    [0, libc::IPPROTO_TCP, libc::IPPROTO_UDP, libc::IPPROTO_ICMP, libc::IPPROTO_ICMPV6];
const NETLINK_PROTOCOLS: [i32; 2] = [libc::NETLINK_ROUTE, libc::NETLINK_SOCK_DIAG];
const SOCKET_TYPE_MASK: u64 = 0xf;
/// A signal must not restart a call that the listener has taken.
const LISTEN: libc::c_ulong =
    libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;

#[derive(Clone, Copy)]
pub(super) struct Options {
    pub broker_connect: bool,
    pub set_id_bits: SetIdBits,
    /// Set-group-id is allowed where the files stay the caller's own: shared folders rely on it.
    pub forbid_setgid_files: bool,
    /// The CPU limit is an affinity mask, which the guest could otherwise widen.
    pub pin_cpus: bool,
    pub traced: Traced,
    /// The workspace is an overlay, whose folders the supervisor must prepare before they move.
    pub help_renames: bool,
}

/// What becomes of a call that would make a file setuid or setgid. `nosuid` holds only inside: on
/// the host, such a file in a shared folder would run with its owner's rights.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SetIdBits {
    Refused,
    /// The supervisor sets them, on folders and on an image's files only.
    Brokered,
    /// No folder of the host is writable.
    Allowed,
}

impl Options {
    fn has_broker(self) -> bool {
        self.broker_connect || self.set_id_bits == SetIdBits::Brokered
    }

    /// Tells the calls that the broker must make from those that are only traced. It goes by the
    /// filter's own rules, on registers that the guest cannot change.
    pub fn brokers(self) -> impl Fn(&libc::seccomp_data) -> bool {
        let calls = brokered(self);
        move |data| {
            let holds = |(argument, operator, value): &Test| match operator {
                MaskedEq(mask) => data.args[usize::from(*argument)] & mask == *value,
                _ => true,
            };
            let rules = calls.get(&i64::from(data.nr));
            rules.is_some_and(|all| all.is_empty() || all.iter().any(|rule| rule.iter().all(holds)))
        }
    }

    fn guarded_bits(self) -> impl Iterator<Item = u64> + Clone {
        let count = if self.forbid_setgid_files { 2 } else { 1 };
        [libc::S_ISUID, libc::S_ISGID].into_iter().take(count).map(u64::from)
    }
}

/// An argument's position, a comparison and a value. All of a rule's tests must hold.
type Test = (u8, SeccompCmpOp, u64);
/// For each call, the rules that refuse it. With none, it is always refused.
type Calls = BTreeMap<i64, Vec<Vec<Test>>>;

/// Returns the descriptor on which brokered and traced calls arrive, if any do.
pub(super) fn install(options: Options) -> io::Result<Option<OwnedFd>> {
    let listens = options.has_broker() || options.traced.is_any() || options.help_renames;
    load_filter(&compile(options).map_err(io::Error::other)?, if listens { LISTEN } else { 0 })
}

/// For a VM, whose commands may do as they like: this filter refuses nothing.
pub(crate) fn install_for_tracing(traced: Traced) -> io::Result<Option<OwnedFd>> {
    let allow = verdict(libc::SECCOMP_RET_ALLOW);
    let mut program = handing_over(watched(traced)).map_err(io::Error::other)?;
    // seccompiler would kill a 32-bit program.
    replace(&mut program, libc::SECCOMP_RET_KILL_PROCESS, libc::SECCOMP_RET_ALLOW);
    program.push(allow);
    // A guest's kernel may be older than the second of the flags.
    load_filter(&program, LISTEN)
        .or_else(|_| load_filter(&program, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER))
}

/// seccompiler gives a filter one action, and each filter costs time to load. So the groups'
/// programs are chained, and the first that matches a call decides.
fn compile(options: Options) -> Result<BpfProgram, BackendError> {
    let errno = |code: i32| libc::SECCOMP_RET_ERRNO | code as u32;
    let mut program = Vec::new();
    for (calls, code) in [
        (denied(options), libc::EPERM),
        (ABSENT.map(|call| (call, vec![])).into(), libc::ENOSYS),
        (foreign_sockets(options), libc::EAFNOSUPPORT),
    ] {
        program.extend(filter(calls, SeccompAction::Errno(code as u32))?);
    }
    // What is left needs actions and comparisons that seccompiler lacks.
    let when = |test, number| step(libc::BPF_JMP | test | libc::BPF_K, 1, number);
    program.push(step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0));
    program
        .extend([when(libc::BPF_JGE, arch::FIRST_FOREIGN_SYSCALL), verdict(errno(libc::ENOSYS))]);
    for calls in [brokered(options), watched(options.traced), renames(options)] {
        program.extend(handing_over(calls)?);
    }
    program.push(verdict(libc::SECCOMP_RET_ALLOW));
    Ok(program)
}

fn handing_over(calls: Calls) -> Result<BpfProgram, BackendError> {
    if calls.is_empty() {
        return Ok(Vec::new());
    }
    // seccompiler cannot notify, so another action stands in and is replaced.
    let mut program = filter(calls, SeccompAction::Log)?;
    replace(&mut program, libc::SECCOMP_RET_LOG, libc::SECCOMP_RET_USER_NOTIF);
    Ok(program)
}

fn replace(program: &mut BpfProgram, action: u32, by: u32) {
    program.iter_mut().filter(|step| **step == verdict(action)).for_each(|step| step.k = by);
}

fn step(code: u32, jf: u8, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf, k }
}

fn verdict(action: u32) -> sock_filter {
    step(libc::BPF_RET | libc::BPF_K, 0, action)
}

fn denied(options: Options) -> Calls {
    let always = DENIED.iter().chain(arch::EXTRA_DENIED_SYSCALLS);
    let mut calls: Calls = always.map(|&call| (call, vec![])).collect();
    if options.pin_cpus {
        calls.insert(libc::SYS_sched_setaffinity, vec![]);
    }
    for call in [libc::SYS_clone, libc::SYS_unshare] {
        calls.insert(call, NAMESPACE_FLAGS.map(|flag| vec![has(0, flag as u64)]).into());
    }
    calls.insert(libc::SYS_ioctl, TERMINAL_INJECTION.map(|code| vec![(1, Eq, code as _)]).into());

    if options.set_id_bits == SetIdBits::Refused {
        calls.extend(changing_set_id_bits(options));
    }
    if options.set_id_bits != SetIdBits::Allowed {
        calls.extend(creating_with_set_id_bits(options));
    }
    calls
}

fn brokered(options: Options) -> Calls {
    let mut calls = Calls::from_iter(options.broker_connect.then_some((libc::SYS_connect, vec![])));
    if options.set_id_bits == SetIdBits::Brokered {
        calls.extend(changing_set_id_bits(options));
    }
    calls
}

fn renames(options: Options) -> Calls {
    let forms = arch::OLDER_CHANGING_SYSCALLS.iter().chain(&[libc::SYS_renameat2]);
    let is_rename = |call: &&i64| arch::in_newest_form(**call, [0; 6]).0 == libc::SYS_renameat2;
    // Tracing hands them over already.
    let is_needed = options.help_renames && !options.traced.changes;
    forms.filter(|call| is_needed && is_rename(call)).map(|call| (*call, vec![])).collect()
}

/// A call on a descriptor is never among them, so reading and writing cost nothing extra.
fn watched(Traced { programs, changes, reads }: Traced) -> Calls {
    const CHANGING: [i64; 8] = [
        libc::SYS_truncate,
        libc::SYS_fchmodat,
        SYS_FCHMODAT2,
        libc::SYS_unlinkat,
        libc::SYS_renameat2,
        libc::SYS_linkat,
        libc::SYS_symlinkat,
        libc::SYS_mknodat,
    ];
    let mut always = Vec::new();
    if programs {
        always.extend([libc::SYS_execve, libc::SYS_execveat]);
    }
    if changes {
        always.extend(CHANGING.iter().chain(arch::OLDER_CHANGING_SYSCALLS));
    }
    let mut calls: Calls = always.into_iter().map(|call| (call, vec![])).collect();
    if programs || changes || reads {
        // Not for the record: see `trace::shells`.
        let catches_children = vec![(0, Eq, libc::SIGCHLD as u64), (1, Ne, 0)];
        calls.insert(libc::SYS_rt_sigaction, vec![catches_children]);
    }
    if changes || reads {
        calls.insert(libc::SYS_openat2, vec![]);
        for &(call, flags) in [(libc::SYS_openat, 2)].iter().chain(arch::EXTRA_OPEN_SYSCALLS) {
            let writing = [libc::O_WRONLY, libc::O_RDWR, libc::O_CREAT, libc::O_TRUNC];
            let rules = match reads {
                true => vec![vec![(flags, MaskedEq((libc::O_PATH | libc::O_DIRECTORY) as u64), 0)]],
                false => writing.map(|flag| vec![has(flags, flag as u64)]).into(),
            };
            calls.insert(call, rules);
        }
    }
    calls
}

fn changing_set_id_bits(options: Options) -> Calls {
    let calls = [(libc::SYS_fchmod, 1), (libc::SYS_fchmodat, 2), (SYS_FCHMODAT2, 2)];
    with_set_id_bits(options, calls.iter().chain(arch::EXTRA_CHMOD_SYSCALLS))
}

fn creating_with_set_id_bits(options: Options) -> Calls {
    let mut calls = with_set_id_bits(
        options,
        [(libc::SYS_mknodat, 2)].iter().chain(arch::EXTRA_CREATE_SYSCALLS),
    );
    for &(call, flags) in [(libc::SYS_openat, 2)].iter().chain(arch::EXTRA_OPEN_SYSCALLS) {
        let creating = [libc::O_CREAT, libc::O_TMPFILE & !libc::O_DIRECTORY];
        let rules = creating.into_iter().flat_map(|flag| {
            options
                .guarded_bits()
                .map(move |bit| vec![has(flags, flag as u64), has(flags + 1, bit)])
        });
        calls.insert(call, rules.collect());
    }
    calls
}

/// Each call comes with the position of its mode.
fn with_set_id_bits<'a>(options: Options, calls: impl Iterator<Item = &'a (i64, u8)>) -> Calls {
    let rules = |mode| options.guarded_bits().map(|bit| vec![has(mode, bit)]).collect();
    calls.map(|&(call, mode)| (call, rules(mode))).collect()
}

/// Some families, such as vsock, ignore network namespaces, and others load kernel modules.
fn foreign_sockets(options: Options) -> Calls {
    let none_of = |argument: u8, values: &[i32]| -> Vec<Test> {
        values.iter().map(|&value| (argument, Ne, value as u64)).collect()
    };
    let family = |family: i32| vec![(0, Eq, family as u64)];
    let mut rules = vec![
        none_of(0, &FAMILIES),
        [family(libc::AF_INET), none_of(2, &IP_PROTOCOLS)].concat(),
        [family(libc::AF_INET6), none_of(2, &IP_PROTOCOLS)].concat(),
        [family(libc::AF_NETLINK), none_of(2, &NETLINK_PROTOCOLS)].concat(),
    ];
    if options.broker_connect {
        // A datagram can name its destination without `connect`, so the broker would not see it.
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            let is_kind = (1, MaskedEq(SOCKET_TYPE_MASK), kind as u64);
            rules.push([family(libc::AF_UNIX), vec![is_kind]].concat());
        }
    }
    [(libc::SYS_socket, rules.clone()), (libc::SYS_socketpair, rules)].into()
}

fn has(argument: u8, bit: u64) -> Test {
    (argument, MaskedEq(bit), bit)
}

/// A call that does not match falls through the program's end.
fn filter(calls: Calls, action: SeccompAction) -> Result<BpfProgram, BackendError> {
    // The kernel reads these arguments as 32 bits, so the upper half must not matter here either.
    let condition = |(argument, operator, value)| {
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operator, value)
    };
    let rule = |tests: Vec<Test>| {
        SeccompRule::new(tests.into_iter().map(condition).collect::<Result<_, _>>()?)
    };
    let mut compiled = BTreeMap::new();
    for (call, rules) in calls {
        compiled.insert(call, rules.into_iter().map(rule).collect::<Result<_, _>>()?);
    }
    let mut program: BpfProgram =
        SeccompFilter::new(compiled, SeccompAction::Allow, action, arch::SECCOMP_ARCH)?
            .try_into()?;
    for (steps_after, current) in (0..).zip(program.iter_mut().rev()) {
        if *current == verdict(libc::SECCOMP_RET_ALLOW) {
            *current = step(libc::BPF_JMP | libc::BPF_JA, 0, steps_after);
        }
    }
    Ok(program)
}
