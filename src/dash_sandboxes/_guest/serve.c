/* The event loop of a serving guest. */
#include "guest.h"

#include <malloc.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <time.h>

enum { DISCARD_PAUSE_MS = 10, WAKE_SECONDS = 1, REWIND_MS = 900, ORPHAN_GRACE_MS = 1000 };
enum { LATE_MS = 1000 };

static struct pollfd *watched;
static struct stream **owners;
static size_t watch_count, watch_room;
static int64_t discard_again_at;

static uint32_t number(const struct frame *frame, uint32_t index) {
    if (frame->size < 4 * (index + 1)) die("short frame");
    return get32(frame->payload + 4 * index);
}

static void handle(const struct frame *frame) {
    struct stream *stream = streams;
    while (stream && (!stream->id || stream->id != frame->stream)) stream = stream->next;
    bool is_call = stream && stream->kind == CALL;
    /* A frame for no stream is no fault: it may have crossed our reply on the way. */
    switch (frame->type) {
    case START:
        call_start(frame);
        break;
    case INPUT:
        if (stream) stream_give_input(stream, frame->payload, frame->size);
        break;
    case END_INPUT:
        if (!stream) break;
        stream->input_ended = true;
        stream_write(stream);
        break;
    case GRANT:
        if (stream) stream->credit += number(frame, 0);
        break;
    case SIGNAL:
        if (is_call) call_signal(stream, (int)number(frame, 0));
        break;
    case STOP:
        if (is_call) call_stop(stream, number(frame, 0));
        break;
    case TIME_LIMIT:
        if (!is_call) break;
        stream->stop_at = now_ms() + number(frame, 0);
        stream->grace_ms = number(frame, 1);
        break;
    case PAUSING:
        calls_leave_time_to_host();
        break;
    case RESIZE:
        if (is_call) terminal_resize(stream, number(frame, 0), number(frame, 1));
        break;
    case CONNECT:
        tunnel_connect(frame->stream, number(frame, 0));
        break;
    case LISTEN:
        tunnel_listen(frame->stream, number(frame, 0), number(frame, 1));
        break;
    case CLOSE:
        if (stream && !is_call) tunnel_close(stream);
        break;
    case PING:
        channel_send(0, PONG, 0, NULL);
        break;
    default:
        die("unknown frame");
    }
}

static void watch(int fd, short events, struct stream *owner) {
    if (fd < 0) return;
    if (watch_count == watch_room) {
        watch_room += 64;
        watched = resize(watched, watch_room * sizeof *watched);
        owners = resize(owners, watch_room * sizeof *owners);
    }
    watched[watch_count] = (struct pollfd){fd, events, 0};
    owners[watch_count++] = owner;
}

static void watch_stream(struct stream *stream, int64_t now) {
    if (stream->kind == LISTENER && !tunnels_have_room()) return;
    if (stream->kind == DISCARD && now < discard_again_at) return;
    if (stream->connecting) {
        watch(stream->output[0], POLLOUT, stream);
        return;
    }
    if (stream->pending_size) watch(stream->input, POLLOUT, stream);
    for (int i = 0; i < 2; i++)
        if (stream->credit && stream->owed[i]) watch(stream->output[i], POLLIN, stream);
}

/* The pause caps what a flooding background process can cost. */
static void discard(struct stream *stream) {
    static char sink[32 << 10];
    ssize_t got = read(stream->output[0], sink, sizeof sink);
    if (got > 0) discard_again_at = now_ms() + DISCARD_PAUSE_MS;
    else if (!got || errno != EAGAIN) stream_remove(stream);
}

static void serve_ready(struct stream *stream, const struct pollfd *ready) {
    if (stream->connecting) tunnel_finish_connecting(stream);
    else if (ready->events == POLLOUT) stream_write(stream);
    else if (stream->kind == LISTENER) tunnel_accept(stream);
    else if (stream->kind == DISCARD) discard(stream);
    else stream_read(stream, ready->fd == stream->output[1]);
}

/* With the host gone, end what it was waiting for, and stay only for background writers. */
static void wind_down(void) {
    for (struct stream *stream = streams, *next; stream; stream = next) {
        next = stream->next;
        stream->credit = OUTPUT_WINDOW;
        if (stream->kind == CALL) call_stop(stream, ORPHAN_GRACE_MS);
        else if (stream->kind == TUNNEL) tunnel_close(stream);
        else if (stream->kind == LISTENER) stream_remove(stream);
    }
}

/* Gives the time at which something is due, if that is before `soonest`. */
static int64_t advance_calls(int64_t now, int64_t soonest) {
    if (discard_again_at > now && discard_again_at < soonest) soonest = discard_again_at;
    for (struct stream *stream = streams, *next; stream; stream = next) {
        next = stream->next;
        if (stream->kind == TUNNEL) calls_leave_time_to_host();
        int64_t due = stream->kind == CALL ? call_advance(stream, now) : 0;
        if (due && due < soonest) soonest = due;
    }
    return soonest;
}

/* Tells one life of the container from the next, in which the same pids are other processes. */
static uint32_t first_process_start(void) {
    char text[1024] = "";
    int fd = open("/proc/1/stat", O_RDONLY);
    char *field = fd >= 0 && read(fd, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
    close_fd(&fd);
    for (int i = 2; field && i < 22; i++) field = strchr(field + 1, ' ');
    return field ? (uint32_t)strtoull(field, NULL, 10) : 0;
}

/* SIGSTOP cannot be blocked, but a timer's SIGCONT undoes it. We keep setting the timer ourselves:
 * the kernel would not repeat one whose signal a SIGSTOP had discarded. Gives the time to do so. */
static int64_t rewind_timer(int64_t now) {
    static timer_t timer;
    static bool has_timer;
    static int64_t again_at;
    if (now < again_at) return again_at;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
    has_timer = has_timer || !timer_create(CLOCK_MONOTONIC, &event, &timer);
    if (has_timer) timer_settime(timer, 0, &(struct itimerspec){.it_value = {WAKE_SECONDS, 0}}, NULL);
    return again_at = now + REWIND_MS;
}

/* Whatever the host sends brings a SIGCONT too, in case we are stopped again before that. */
static void resume_on_input(int fd) {
    if (!fcntl(fd, F_SETSIG, SIGCONT) && !fcntl(fd, F_SETOWN, getpid()))
        fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_ASYNC);
}

static int open_signals(void) {
    sigset_t all;
    memset(&all, 0xff, sizeof all);
    sigdelset(&all, SIGCONT); /* it has done its work by being sent */
    int fd = tracked(signalfd(-1, &all, SFD_NONBLOCK));
    if (fd < 0) die("no signalfd");
    return fd;
}

static void take_signals(int fd) {
    struct signalfd_siginfo arrived[32]; /* room for one of each that is not real-time */
    ssize_t size = read(fd, arrived, sizeof arrived);
    for (struct signalfd_siginfo *each = arrived; size > 0; size -= (ssize_t)sizeof *each, each++)
        if (is_ending_from_outside((int)each->ssi_signo, each->ssi_code, (pid_t)each->ssi_pid))
            SEND(0, SIGNALLED, each->ssi_signo);
    calls_reap();
}

int serve(int fd, bool escaped) {
    if (fcntl(fd, F_GETFD) < 0) die("the channel's descriptor is not open");
    rewind_timer(now_ms());
    resume_on_input(fd);
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 16 << 10); /* so that freed buffers go back to the kernel */
#endif
    /* Keep 0 to 3 taken: a child moves its pipes there. */
    int spare;
    while ((spare = open("/", O_PATH)) >= 0 && spare <= 3) continue;
    close_fd(&spare);
    calls_remember_accounts();
    child_remember_oom_score();
    prctl(PR_SET_DUMPABLE, 0); /* closes /proc/PID/fd and ptrace to the commands that we run */
    int signals = open_signals();
    channel_open(fd, escaped);
    SEND(0, HELLO, PROTOCOL_VERSION, (uint32_t)getpid(), getuid(), getgid(), first_process_start());
    room_report(); /* in the same write */

    for (int64_t due = now_ms();;) {
        if (channel_fd() < 0) wind_down();
        int64_t now = now_ms();
        if (now > due + LATE_MS) calls_leave_time_to_host(); /* we were frozen, or not being read */
        due = advance_calls(now, rewind_timer(now));
        channel_flush();
        if (channel_fd() < 0 && !streams) return 0;

        watch_count = 0;
        watch(signals, POLLIN, NULL);
        watch(channel_fd(), POLLIN, NULL);
        for (struct stream *stream = streams; stream; stream = stream->next) watch_stream(stream, now);
        if (poll(watched, watch_count, due < now ? 0 : (int)(due - now)) <= 0) continue;

        /* Streams first: a frame from the host may free one. */
        for (size_t i = watch_count; i-- > 0;) {
            if (!watched[i].revents) continue;
            if (owners[i]) serve_ready(owners[i], &watched[i]);
            else if (i && channel_fd() >= 0) channel_receive(handle);
            else if (!i) take_signals(signals);
        }
    }
}
