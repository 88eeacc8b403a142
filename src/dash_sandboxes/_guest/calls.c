/* A call's life: fork, signals, exit and the reply. Commands and file operations are alike. */
#include "guest.h"

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum {
    LINGER_MS = 2000, /* how long Docker waits for output after a command has exited */
    GROUP_CHECK_MS = 5,
    REQUEST_HEADER = 16, /* u32 each: operation, even if stale, arguments, variables */
};

static const char *const ACCOUNT_FILES[] = {"/etc/passwd", "/etc/group"};
struct version {
    int64_t inode, size, seconds, nanoseconds;
};
static struct version accounts[2];

static void read_accounts(struct version versions[2]) {
    for (int i = 0; i < 2; i++) {
        struct stat info;
        if (stat(ACCOUNT_FILES[i], &info)) memset(&info, 0, sizeof info);
        versions[i] = (struct version){
            (int64_t)info.st_ino, info.st_size, info.st_mtim.tv_sec, info.st_mtim.tv_nsec};
    }
}

void calls_remember_accounts(void) { read_accounts(accounts); }

/* The runtime would fail, or hang, on these. */
static bool is_wrecked(void) {
    struct stat info;
    if (stat("/dev/null", &info) || !S_ISCHR(info.st_mode)) return true;
    if (stat("/etc/passwd", &info) || !S_ISREG(info.st_mode)) return true;
    return stat("/etc/group", &info) ? errno != ENOENT : !S_ISREG(info.st_mode);
}

/* Our groups and HOME were set when we started; a fresh `exec` might now get others. */
static bool is_stale(void) {
    struct version current[2];
    read_accounts(current);
    return memcmp(current, accounts, sizeof accounts) && !is_wrecked();
}

static char *next_string(char **at, const char *end) {
    char *string = *at, *nul = memchr(string, 0, (size_t)(end - string));
    if (!nul) die("unterminated string");
    *at = nul + 1;
    return string;
}

/* The strings stay in the frame. The caller frees `argv`. */
static struct request parse_request(const struct frame *frame) {
    size_t argc = get32(frame->payload + 8), envc = get32(frame->payload + 12);
    if (!argc || argc + envc > frame->size) die("bad counts");
    char *at = (char *)frame->payload + REQUEST_HEADER, *end = (char *)frame->payload + frame->size;
    struct request request = {.operation = get32(frame->payload), .argc = (uint32_t)argc};
    request.cwd = next_string(&at, end);
    request.argv = resize(NULL, (argc + envc + 2) * sizeof(char *));
    request.env = request.argv + argc + 1;
    for (size_t i = 0; i < argc; i++) request.argv[i] = next_string(&at, end);
    for (size_t i = 0; i < envc; i++) request.env[i] = next_string(&at, end);
    request.argv[argc] = request.env[envc] = NULL;
    return request;
}

/* Fills in the call's ends of its status socket and of any pipes, and the child's. */
static bool connect_child(struct stream *call, int child[4], uint32_t operation) {
    int *ours[] = {&call->input, &call->output[0], &call->output[1], &call->status};
    for (int i = call->has_terminal ? 3 : 0; i < 4; i++) {
        int pair[2];
        if (i < 3 ? pipe(pair) : socketpair(AF_UNIX, SOCK_STREAM, 0, pair)) return false;
        *ours[i] = tracked(pair[i == 0]);
        child[i] = tracked(pair[i != 0]);
        fcntl(*ours[i], F_SETFL, O_NONBLOCK);
    }
    if (operation == OP_WRITE || operation == OP_UNPACK)
        fcntl(call->input, F_SETPIPE_SZ, 2 * INPUT_WINDOW);
    if (operation == OP_READ || operation == OP_PACK)
        fcntl(call->output[0], F_SETPIPE_SZ, 2 * INPUT_WINDOW);
    return true;
}

void call_start(const struct frame *frame) {
    if (frame->size < REQUEST_HEADER) die("short request");
    if (!get32(frame->payload + 4) && is_stale()) {
        channel_send(frame->stream, STALE, 0, NULL);
        return;
    }
    struct request request = parse_request(frame);
    struct stream *call = stream_add(frame->stream, CALL);
    int child[4] = {-1, -1, -1, -1};
    bool lacks_terminal = request.operation == OP_TERMINAL && !terminal_open(call, child);
    call->pid = !lacks_terminal && connect_child(call, child, request.operation) ? fork() : -1;
    if (!call->pid) child_run(&request, child);
    if (call->pid < 0) {
        SEND(call->id, FAILED, lacks_terminal ? STAGE_TERMINAL : STAGE_FORK, errno);
        stream_remove(call);
    } else {
        if (call->has_terminal) terminal_await_claim(call);
        /* The child waits for this byte, so a call that the host never heard of never ran. */
        SEND(call->id, STARTED, (uint32_t)call->pid);
        channel_flush();
        if (channel_fd() >= 0) send(call->status, "", 1, 0);
    }
    for (int i = 0; i < 4; i++) close_fd(&child[i]);
    free(request.argv);
}

void call_signal(const struct stream *call, int signal) {
    pid_t job = terminal_foreground(call); /* a shell gives each job a group of its own */
    /* A child that has only just been forked has no group of its own yet. */
    if (kill(-call->pid, signal) && !call->exited) kill(call->pid, signal);
    if (job && job != call->pid) kill(-job, signal);
}

void call_stop(struct stream *call, uint32_t grace_ms) {
    if (call->stopping) return;
    if (call->exited) { /* it ended by itself in time, so what it left running may stay */
        if (call->deadline) call->deadline = now_ms();
        return;
    }
    call->stopping = true;
    call->deadline = now_ms() + grace_ms;
    call_signal(call, SIGTERM);
    call_signal(call, SIGCONT);
}

/* Time that a call spends waiting for the host is not its own, and only the host can tell how much. */
void calls_leave_time_to_host(void) {
    for (struct stream *call = streams; call; call = call->next) call->stop_at = 0;
}

static void mark_exited(struct stream *call, int code) {
    call->exited = true;
    call->code = code;
    close_fd(&call->slave);
    if (call->has_terminal) close_fd(&call->input); /* it would be ready for ever, and take nothing */
    int64_t linger = now_ms() + LINGER_MS;
    if (!call->deadline || linger < call->deadline) call->deadline = linger;
}

void calls_reap(void) {
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        for (struct stream *call = streams; call; call = call->next)
            if (call->kind == CALL && call->pid == pid && !call->exited)
                mark_exited(call, exit_code(status));
}

/* Send what the pipes hold now, and nothing after that. The reply must not wait for a reader. */
static void stop_listening(struct stream *call) {
    call->credit += LAST_OUTPUT;
    call->deadline = 0;
    if (call->has_terminal) {
        terminal_send_rest(call);
        return;
    }
    for (int i = 0; i < 2; i++) {
        int held;
        if (call->output[i] < 0 || ioctl(call->output[i], FIONREAD, &held)) held = 0;
        call->owed[i] = (size_t)held;
    }
}

static void reply(struct stream *call) {
    uint32_t failure[2];
    room_report();
    if (read(call->status, failure, sizeof failure) == sizeof failure)
        SEND(call->id, FAILED, failure[0], failure[1]);
    else
        SEND(call->id, EXITED, (uint32_t)call->code, call->stopping);
    /* Closing a pipe that a background process still writes to would kill it. */
    for (int i = 0; i < 2; i++) {
        if (call->output[i] < 0) continue;
        stream_add(0, DISCARD)->output[0] = call->output[i];
        call->output[i] = -1;
    }
    stream_remove(call);
}

/* May remove the call. Gives the time at which to look again, or 0 if an event will tell. */
int64_t call_advance(struct stream *call, int64_t now) {
    if (!call->credit || call->exited) call->stop_at = 0;
    if (call->stop_at && now >= call->stop_at) call_stop(call, call->grace_ms);
    bool overdue = call->deadline && now >= call->deadline;
    if (overdue && call->stopping) call_signal(call, SIGKILL);
    if (overdue && !call->exited) {
        /* Not even SIGKILL ends a process that a dead disk holds, so do not wait for ever. */
        call->deadline = 0;
        mark_exited(call, 128 + SIGKILL);
    } else if (overdue) {
        stop_listening(call);
    }
    if (!call->exited) return call->deadline;
    if (call->stopping && call->deadline && !kill(-call->pid, 0)) return now + GROUP_CHECK_MS;
    for (int i = 0; i < 2; i++)
        if (call->output[i] >= 0 && call->owed[i]) return call->deadline;
    reply(call);
    return 0;
}
