"""Confines a command without namespaces, by Landlock and a seccomp supervisor.

Landlock lets the command read and execute what it was given, and write nothing. Seccomp hands its
calls on files, sockets and processes to the supervisor, which checks its own copy of the arguments
and then makes the call itself, so that nothing can be swapped between the check and the use.

All but `job` runs in the supervisor, which has only the standard library.

Landlock alone cannot protect a file inside a writable folder, stop `chmod`, or hold a port to one
address. If the supervisor dies, the calls that it makes fail. Only ABI 2 is used, so newer kernels
get the same rules.

No library passes the probe. On Linux 7.3, sandlock 0.9.0, nono-py 0.16.0, py-landlock 0.1.1 and
landlock 1.0.0.dev5 all let `chmod` and `utime` through outside the workspace. Only sandlock, which
has a supervisor too, protects a file inside it and holds a port to one address. But it does not
start where `pidfd_getfd` is refused, as in a default container, and below Linux 6.12 it starts only
with its rules for signals and abstract sockets waived.
"""
