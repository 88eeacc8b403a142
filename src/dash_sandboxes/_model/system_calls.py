"""The system calls that Docker's default filter lets through, as of Docker 29.

A runtime skips the names that its architecture or its libseccomp does not know.
"""

from collections.abc import Iterable
from typing import Any

_FILES = """
    open openat openat2 creat close close_range dup dup2 dup3 fcntl fcntl64 flock ioctl umask
    read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek _llseek
    pipe pipe2 splice tee vmsplice sendfile sendfile64 copy_file_range readahead cachestat
    fadvise64 fadvise64_64 fallocate truncate truncate64 ftruncate ftruncate64
    sync syncfs fsync fdatasync sync_file_range sync_file_range2
    stat stat64 lstat lstat64 fstat fstat64 newfstatat fstatat64 statx name_to_handle_at
    statfs statfs64 fstatfs fstatfs64 statmount listmount access faccessat faccessat2
    getcwd chdir fchdir getdents getdents64 mkdir mkdirat rmdir mknod mknodat
    link linkat symlink symlinkat readlink readlinkat unlink unlinkat rename renameat renameat2
    chmod fchmod fchmodat fchmodat2 chown chown32 lchown lchown32 fchown fchown32 fchownat
    utime utimes futimesat utimensat utimensat_time64
    getxattr lgetxattr fgetxattr getxattrat setxattr lsetxattr fsetxattr setxattrat
    listxattr llistxattr flistxattr listxattrat removexattr lremovexattr fremovexattr removexattrat
"""
_WAITING = """
    select _newselect pselect6 pselect6_time64 poll ppoll ppoll_time64 eventfd eventfd2
    epoll_create epoll_create1 epoll_ctl epoll_ctl_old
    epoll_wait epoll_wait_old epoll_pwait epoll_pwait2
    inotify_init inotify_init1 inotify_add_watch inotify_rm_watch fanotify_mark
    io_setup io_submit io_cancel io_destroy io_getevents io_pgetevents io_pgetevents_time64
    futex futex_time64 futex_wait futex_waitv futex_wake futex_requeue
    get_robust_list set_robust_list
"""
_MEMORY = """
    brk mmap mmap2 munmap mremap mprotect msync madvise mincore mseal remap_file_pages
    mlock mlock2 mlockall munlock munlockall memfd_create memfd_secret membarrier map_shadow_stack
    pkey_alloc pkey_free pkey_mprotect process_mrelease process_vm_readv process_vm_writev
"""
_PROCESSES = """
    fork vfork execve execveat exit exit_group wait4 waitid waitpid pidfd_open ptrace uretprobe
    getpid getppid gettid getpgid getpgrp setpgid getsid setsid set_tid_address rseq prctl
    getrlimit ugetrlimit setrlimit prlimit64 getrusage times uname sysinfo getcpu getrandom
    getpriority setpriority ioprio_get ioprio_set sched_yield sched_getaffinity sched_setaffinity
    sched_getattr sched_setattr sched_getparam sched_setparam sched_getscheduler sched_setscheduler
    sched_get_priority_min sched_get_priority_max sched_rr_get_interval sched_rr_get_interval_time64
"""
_IDENTITY = """
    getuid geteuid getresuid setuid setreuid setresuid setfsuid
    getuid32 geteuid32 getresuid32 setuid32 setreuid32 setresuid32 setfsuid32
    getgid getegid getresgid setgid setregid setresgid setfsgid getgroups setgroups
    getgid32 getegid32 getresgid32 setgid32 setregid32 setresgid32 setfsgid32 getgroups32
    setgroups32 capget capset seccomp
    landlock_create_ruleset landlock_add_rule landlock_restrict_self
"""
_SIGNALS = """
    kill tkill tgkill pidfd_send_signal rt_sigqueueinfo rt_tgsigqueueinfo pause restart_syscall
    rt_sigaction sigaltstack sigprocmask rt_sigprocmask rt_sigpending rt_sigsuspend
    rt_sigtimedwait rt_sigtimedwait_time64 sigreturn rt_sigreturn signalfd signalfd4
"""
_TIME = """
    time gettimeofday clock_gettime clock_gettime64 clock_getres clock_getres_time64
    nanosleep clock_nanosleep clock_nanosleep_time64 adjtimex clock_adjtime clock_adjtime64
    alarm getitimer setitimer timer_create timer_delete timer_getoverrun
    timer_gettime timer_gettime64 timer_settime timer_settime64
    timerfd_create timerfd_gettime timerfd_gettime64 timerfd_settime timerfd_settime64
"""
_MESSAGES = """
    socketcall socketpair bind listen accept accept4 connect shutdown
    getsockname getpeername getsockopt setsockopt
    send sendto sendmsg sendmmsg recv recvfrom recvmsg recvmmsg recvmmsg_time64
    ipc msgget msgctl msgsnd msgrcv shmget shmctl shmat shmdt
    semget semctl semop semtimedop semtimedop_time64 mq_open mq_unlink mq_notify mq_getsetattr
    mq_timedsend mq_timedsend_time64 mq_timedreceive mq_timedreceive_time64
"""
_PROCESSORS = """
    arch_prctl modify_ldt get_thread_area set_thread_area
    set_tls cacheflush breakpoint arm_fadvise64_64 arm_sync_file_range
"""
_FOR_ALL = (
    _FILES + _WAITING + _MEMORY + _PROCESSES + _IDENTITY + _SIGNALS + _TIME + _MESSAGES
) + _PROCESSORS

_WITH_CAPABILITY = {
    "BPF": "bpf",
    "DAC_READ_SEARCH": "open_by_handle_at",
    "PERFMON": "perf_event_open",
    "SYSLOG": "syslog",
    "SYS_ADMIN": """
        unshare setns sethostname setdomainname quotactl quotactl_fd fanotify_init lookup_dcookie
        mount umount umount2 mount_setattr move_mount open_tree fsopen fspick fsconfig fsmount
        bpf perf_event_open syslog lsm_list_modules lsm_get_self_attr lsm_set_self_attr
    """,
    "SYS_BOOT": "reboot",
    "SYS_CHROOT": "chroot",
    "SYS_MODULE": "init_module finit_module delete_module",
    "SYS_NICE": "mbind get_mempolicy set_mempolicy set_mempolicy_home_node",
    "SYS_PACCT": "acct",
    "SYS_PTRACE": "kcmp pidfd_getfd process_madvise",
    "SYS_RAWIO": "iopl ioperm",
    "SYS_TIME": "stime settimeofday clock_settime clock_settime64",
    "SYS_TTY_CONFIG": "vhangup",
}
_FOR_NONE = """
    add_key request_key keyctl io_uring_setup io_uring_enter io_uring_register userfaultfd
    pivot_root swapon swapoff kexec_load kexec_file_load migrate_pages move_pages
    sysfs ustat uselib _sysctl nfsservctl create_module query_module get_kernel_syms
    getpmsg putpmsg afs_syscall tuxcall security vserver
    signal sigaction sigpending sigsuspend sgetmask ssetmask nice readdir bdflush vm86 vm86old
    oldstat oldlstat oldfstat olduname oldolduname
    break ftime gtty stty idle lock mpx prof profil ulimit
"""

_NEW_NAMESPACE_FLAGS = (1 << 17, *(1 << bit for bit in range(25, 31)))
_AF_ALG, _AF_VSOCK = 38, 40
_PERSONAS = (0, 0x8, 0x20000, 0x20008)  # 32 bits, and a kernel that calls itself 2.6
_ASK_PERSONA = 0xFFFF_FFFF
_OTHER_PERSONA_FLAGS = tuple(1 << bit for bit in range(28) if 1 << bit not in _PERSONAS)
_EPERM, _ENOSYS = 1, 38  # Linux's numbers, whatever system we are on
ARCHITECTURES = {"amd64": ("X86_64", "X86", "X32"), "arm64": ("AARCH64", "ARM")}


def seccomp_filter(capabilities: frozenset[str], architecture: str, runtime: str) -> dict[str, Any]:
    """In the format of an OCI runtime's config.

    A call that is too new for the filter must fail with ENOSYS, so that a C library falls back to
    an older one. runc sees to that by itself. It also compiles every rule at each start, so only
    other runtimes get the rules that name what is refused.
    """
    allowed, refused = set(_FOR_ALL.split()), set(_FOR_NONE.split())
    for capability, names in _WITH_CAPABILITY.items():
        (allowed if capability in capabilities else refused).update(names.split())
    rules = [
        _allow(allowed),
        _refuse(refused - allowed),
        *_socket_rules(),
        *_personality_rules(),
        *([_allow(["clone", "clone3"])] if "SYS_ADMIN" in capabilities else _clone_rules()),
    ]
    otherwise = _EPERM if runtime == "runc" else _ENOSYS
    return {
        "defaultAction": "SCMP_ACT_ERRNO",
        "defaultErrnoRet": otherwise,
        "architectures": [f"SCMP_ARCH_{name}" for name in ARCHITECTURES[architecture]],
        "syscalls": [rule for rule in rules if rule.get("errnoRet") != otherwise],
    }


def _socket_rules() -> list[dict[str, Any]]:
    """No way to the hypervisor, or to the kernel's ciphers."""
    allowed = (("LT", _AF_ALG), ("EQ", _AF_ALG + 1), ("GT", _AF_VSOCK))
    return [
        *(_allow(["socket"], _first_argument(*test)) for test in allowed),
        *(_refuse(["socket"], _first_argument("EQ", family)) for family in (_AF_ALG, _AF_VSOCK)),
    ]


def _personality_rules() -> list[dict[str, Any]]:
    asking = 1 << 31
    return [
        *(
            _allow(["personality"], _first_argument("EQ", persona))
            for persona in (*_PERSONAS, _ASK_PERSONA)
        ),
        *(
            _refuse(["personality"], _first_argument("MASKED_EQ", flag | asking, flag))
            for flag in _OTHER_PERSONA_FLAGS
        ),
    ]


def _clone_rules() -> list[dict[str, Any]]:
    """No new namespaces. A filter cannot see the flags of clone3, so that must seem missing."""
    return [
        _refuse(["clone3"]) | {"errnoRet": _ENOSYS},
        _allow(["clone"], _first_argument("MASKED_EQ", sum(_NEW_NAMESPACE_FLAGS), 0)),
        *(
            _refuse(["clone"], _first_argument("MASKED_EQ", flag, flag))
            for flag in _NEW_NAMESPACE_FLAGS
        ),
    ]


def _first_argument(test: str, value: int, after_masking: int = 0) -> dict[str, Any]:
    return {"index": 0, "op": f"SCMP_CMP_{test}", "value": value, "valueTwo": after_masking}


def _allow(names: Iterable[str], *tests: dict[str, Any]) -> dict[str, Any]:
    return {"names": sorted(names), "action": "SCMP_ACT_ALLOW", "args": list(tests)}


def _refuse(names: Iterable[str], *tests: dict[str, Any]) -> dict[str, Any]:
    return _allow(names, *tests) | {"action": "SCMP_ACT_ERRNO", "errnoRet": _EPERM}
