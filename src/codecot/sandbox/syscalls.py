"""The system calls that programs may not make, compiled to seccomp filters.

They are compiled here, since the server's interpreter may lack libseccomp's bindings.
"""

import errno
import functools
import sys
import tempfile
from typing import Any

_NETWORK = "socket connect bind listen io_uring_setup"
_OTHER_PROCESSES = (
    "ptrace process_vm_readv process_vm_writev process_madvise pidfd_open pidfd_getfd pidfd_send_signal "
    "tkill rt_sigqueueinfo rt_tgsigqueueinfo setpriority ioprio_set migrate_pages move_pages setsid"
)
_OUTLIVES_THE_RUN = "shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink"
_UNSEEN_BY_LANDLOCK = (
    "truncate chown lchown fchown fchownat open_by_handle_at inotify_add_watch fanotify_init "
    "setxattr lsetxattr fsetxattr setxattrat removexattr lremovexattr fremovexattr removexattrat file_setattr"
)
_KERNEL = "unshare setns mount bpf perf_event_open userfaultfd keyctl add_key request_key syslog memfd_create"
_DENIED = f"{_NETWORK} {_OTHER_PROCESSES} {_OUTLIVES_THE_RUN} {_UNSEEN_BY_LANDLOCK} {_KERNEL}"
_ONLY_ON_ITSELF = "prlimit64 sched_setaffinity sched_setscheduler sched_setparam sched_setattr"

_CLONE_THREAD = 0x10000
_SOCK_DGRAM = 2
_F_SETOWN, _F_SETOWN_EX = 8, 15
_FIOSETOWN, _SIOCSPGRP, _FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR = 0x8901, 0x8902, 0x40086602, 0x401C5820


@functools.cache
def build_filters() -> dict[str, str] | None:
    """The server's filter, which its runs inherit, and the short one that each run adds. None without libseccomp."""
    if sys.platform != "linux":
        return None
    try:
        import pyseccomp
    except (ImportError, RuntimeError, OSError):
        return None
    return {"server": _export(_server_filter(pyseccomp)), "run": _export(_run_filter(pyseccomp))}


def _server_filter(seccomp: Any) -> Any:
    rules, refuse = seccomp.SyscallFilter(seccomp.ALLOW), seccomp.ERRNO(errno.EPERM)
    _add(seccomp, rules, refuse, _DENIED)
    _add(seccomp, rules, refuse, _ONLY_ON_ITSELF, seccomp.Arg(0, seccomp.NE, 0))
    # asyncio needs a pair of stream sockets. A datagram pair could send to any address.
    _add(seccomp, rules, refuse, "socketpair", seccomp.Arg(1, seccomp.MASKED_EQ, _SOCK_DGRAM, _SOCK_DGRAM))
    # The owner of a descriptor is sent signals, so naming one is a way to signal any process.
    for command in (_F_SETOWN, _F_SETOWN_EX):
        _add(seccomp, rules, refuse, "fcntl fcntl64", seccomp.Arg(1, seccomp.MASKED_EQ, 0xFFFFFFFF, command))
    for command in (_FIOSETOWN, _SIOCSPGRP, _FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR):
        _add(seccomp, rules, refuse, "ioctl", seccomp.Arg(1, seccomp.MASKED_EQ, 0xFFFFFFFF, command))
    # A filter cannot see the flags of clone3. Told that it is missing, the C library uses clone.
    _add(seccomp, rules, seccomp.ERRNO(errno.ENOSYS), "clone3 fchmodat2")
    # These report success and do nothing, so that copying a file within the run's folder still works.
    _add(seccomp, rules, seccomp.ERRNO(0), "utime utimes futimesat utimensat")
    return rules


def _run_filter(seccomp: Any) -> Any:
    """What the server itself needs, but a program must not have."""
    rules, refuse = seccomp.SyscallFilter(seccomp.ALLOW), seccomp.ERRNO(errno.EPERM)
    _add(seccomp, rules, refuse, "fork vfork kill tgkill")
    _add(seccomp, rules, refuse, "clone", seccomp.Arg(0, seccomp.MASKED_EQ, _CLONE_THREAD, 0))
    _add(seccomp, rules, seccomp.ERRNO(0), "chmod fchmod fchmodat")
    return rules


def _add(seccomp: Any, rules: Any, action: int, names: str, *conditions: Any) -> None:
    for name in names.split():
        number = seccomp.resolve_syscall(seccomp.Arch.NATIVE, name)
        if number == -1:  # newer than this libseccomp
            number = _RECENT_CALLS.get(name)
        if number is not None:
            rules.add_rule(action, number, *conditions)


# Calls added since Linux 5.1 have one number on all common architectures.
_RECENT_CALLS = {"fchmodat2": 452, "setxattrat": 463, "removexattrat": 466, "file_setattr": 469}


def _export(rules: Any) -> str:
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read().hex()
