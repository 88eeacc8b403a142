/* A pseudo-terminal in place of a call's three pipes. It belongs to our user, who is the call's. */
#include "guest.h"

#include <sys/ioctl.h>
#include <termios.h>

enum { FIRST_ROWS = 24, FIRST_COLUMNS = 80 };
enum { MOST_HELD = 256 << 10 }; /* more output than the kernel keeps for a terminal */
enum { CLAIM_MS = 1000, CLAIM_CHECK_US = 100 };
enum { OPEN_FLAGS = O_RDWR | O_NOCTTY };

/* Unlocking fails on anything else that has been put at that path. */
static int open_master(const char *path) {
    int fd = tracked(open(path, OPEN_FLAGS | O_NONBLOCK));
    if (fd >= 0 && unlockpt(fd)) {
        close_fd(&fd);
        errno = ENOTTY;
    }
    return fd;
}

static int open_slave(int master) {
    char path[64];
    return ptsname_r(master, path, sizeof path) ? -1 : tracked(open(path, OPEN_FLAGS));
}

/* We keep the call's end open too, or a call that closed it for a while would end its output. */
bool terminal_open(struct stream *call, int child[3]) {
    /* The first cannot be deleted, but not every engine lets us open it. */
    int master = open_master("/dev/pts/ptmx");
    if (master < 0 && errno != ENOSPC) master = open_master("/dev/ptmx");
    if ((call->output[0] = master) < 0 || (call->input = tracked(dup(master))) < 0) return false;
    if ((call->slave = open_slave(master)) < 0) return false;
    for (int i = 0; i < 3; i++)
        if ((child[i] = tracked(dup(call->slave))) < 0) return false;
    struct termios settings;
    if (!tcgetattr(master, &settings)) {
        settings.c_iflag |= IUTF8; /* a backspace erases a whole character */
        tcsetattr(master, TCSANOW, &settings);
    }
    call->has_terminal = true;
    terminal_resize(call, FIRST_ROWS, FIRST_COLUMNS);
    return true;
}

/* In the child, which leads a new session. TERM is the one that Docker gives a terminal. */
void terminal_claim(void) {
    if (ioctl(0, TIOCSCTTY, 0)) child_fail(STAGE_TERMINAL, errno);
    const char *type = getenv("TERM");
    if (!type || !*type || !strcmp(type, "dumb")) setenv("TERM", "xterm", true);
}

/* A Ctrl-C that came before the claim would reach nobody. */
void terminal_await_claim(const struct stream *call) {
    for (int64_t until = now_ms() + CLAIM_MS; !terminal_foreground(call) && now_ms() < until;)
        usleep(CLAIM_CHECK_US);
}

/* The process group of the job in the foreground, or 0. */
pid_t terminal_foreground(const struct stream *call) {
    pid_t group = call->has_terminal ? tcgetpgrp(call->output[0]) : 0;
    return group > 1 ? group : 0; /* to kill(2), -1 is every process */
}

void terminal_resize(const struct stream *call, uint32_t rows, uint32_t columns) {
    struct winsize size = {.ws_row = (uint16_t)rows, .ws_col = (uint16_t)columns};
    if (call->has_terminal) ioctl(call->output[0], TIOCSWINSZ, &size);
}

/* Unlike a pipe, a terminal tells of only the first 4 KiB that it holds. */
void terminal_send_rest(struct stream *call) {
    call->owed[0] = MOST_HELD;
    for (size_t before = 0; call->output[0] >= 0 && call->owed[0] != before;) {
        before = call->owed[0];
        stream_read(call, 0);
    }
    call->owed[0] = 0;
}
