/* PID 1 of a container: reap orphans, and either run a command or wait to be told to stop. */
#include "guest.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { KILLED = 128 + SIGKILL, KILLED_INSIDE = 201 }; /* the twin is in __init__.py */
enum { CHANNEL = 3 };

/* If a socket waits in descriptor 3, put it there. See `FirstGuest` in first_process.py. */
static bool receive_channel(void) {
    char byte;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {
        .msg_iov = &(struct iovec){&byte, 1},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    struct cmsghdr *header = recvmsg(CHANNEL, &message, MSG_DONTWAIT) == 1 ? CMSG_FIRSTHDR(&message) : NULL;
    int fd = -1;
    if (header && header->cmsg_type == SCM_RIGHTS) memcpy(&fd, CMSG_DATA(header), sizeof fd);
    if (fd >= 0) dup3(fd, CHANNEL, O_CLOEXEC);
    return fd >= 0 && !close(fd);
}

/* It is to be as one that an engine's `exec` has started. */
static void start_guest(void) {
    if (!fork()) {
        setsid();
        clear_arguments();
        int null = open("/dev/null", O_RDWR);
        for (int fd = 0; fd < CHANNEL; fd++) dup2(null, fd);
        close(null);
        _exit(chdir("/") ? 1 : serve(CHANNEL, false));
    }
    close(CHANNEL);
}

static pid_t start(char **command) {
    pid_t child = fork();
    if (child < 0) die("cannot fork");
    if (child) return child;
    /* As under Docker's init: a group of its own, which owns the terminal if there is one. */
    setpgid(0, 0);
    if (isatty(0)) tcsetpgrp(0, getpid());
    block_signals(false);
    int error = execute(command);
    fprintf(stderr, "%s: %s\n", command[0], strerror(error));
    _exit(error == ENOENT ? 127 : 126);
}

/* When the host has ended us, we go in a way that nothing inside can bring about. PID 1 exits as if
 * killed. Any other can be killed from inside, so it dies of the SIGTERM that it otherwise blocks. */
static int exit_with(int code, bool host_ended_it) {
    if (getpid() == 1) return host_ended_it ? KILLED : code == KILLED ? KILLED_INSIDE : code;
    if (host_ended_it) {
        sigset_t term;
        sigemptyset(&term);
        sigaddset(&term, SIGTERM);
        kill(getpid(), SIGTERM);
        sigprocmask(SIG_UNBLOCK, &term, NULL);
    }
    return code;
}

int run_init(char **command) {
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* in a shared pid namespace we are not PID 1 */
    bool has_channel = receive_channel();
    pid_t child = command[0] ? start(command) : 0;
    if (has_channel) start_guest();
    bool host_ended_it = false;
    sigset_t all;
    sigfillset(&all);
    for (;;) {
        siginfo_t info;
        int number = sigwaitinfo(&all, &info), status;
        if (number < 0) continue;
        host_ended_it |= is_ending_from_outside(number, info.si_code, info.si_pid);
        if (number == SIGCHLD) {
            for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
                if (ended == child) return exit_with(exit_code(status), host_ended_it);
        } else if (child) {
            kill(child, number);
        } else if (number != SIGCONT && number != SIGWINCH && number != SIGURG) {
            return exit_with(128 + number, host_ended_it);
        }
    }
}
