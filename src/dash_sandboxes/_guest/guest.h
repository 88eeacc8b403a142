/* The guest: a static program that serves the host's calls inside a container.
 * The numbers here are the wire format. Their twins are in _channel/frames.py. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    PROTOCOL_VERSION = 1,
    HEADER_SIZE = 9, /* u32 payload size, u32 stream, u8 type; all numbers are little-endian */
    MAX_DATA = 128 << 10,
    MAX_REQUEST = 8 << 20,
    INPUT_WINDOW = 256 << 10,
    OUTPUT_WINDOW = 1 << 20,
    LAST_OUTPUT = 2 << 20, /* what an ended call's two pipes can hold; it needs no credit */
    MAX_TUNNELS = 256,
};
#define TUNNEL_BIT 0x80000000u
#define FORWARD_BIT 0x40000000u

enum to_guest {
    START = 1, INPUT, END_INPUT, GRANT, SIGNAL, STOP, LISTEN, CLOSE, PING, TIME_LIMIT, PAUSING,
    RESIZE, CONNECT,
};
enum to_host {
    HELLO = 1, STARTED, STDOUT, STDERR, TAKEN, EXITED, FAILED, STALE, ACCEPTED, END_OUTPUT, PONG,
    ROOM, SIGNALLED, REFUSED, CONNECTED,
};
enum refusal { NOT_REFUSED, NO_SUCH_USER, NO_SUCH_GROUP, NO_SUCH_IDS };
enum stage { STAGE_FORK = 1, STAGE_CHDIR, STAGE_EXEC, STAGE_FILE, STAGE_SOCKET, STAGE_TERMINAL };
enum operation {
    OP_EXEC = 1, OP_READ, OP_WRITE, OP_STAT, OP_LIST, OP_MAKE_DIRS, OP_REMOVE, OP_RENAME,
    OP_REAL_PATH, OP_PACK, OP_UNPACK, OP_KILL, OP_WRITTEN, OP_TERMINAL,
};

static inline uint32_t get32(const uint8_t *at) {
    return at[0] | at[1] << 8 | at[2] << 16 | (uint32_t)at[3] << 24;
}

static inline uint64_t get64(const uint8_t *at) {
    return get32(at) | (uint64_t)get32(at + 4) << 32;
}

static inline void put32(uint8_t *at, uint32_t value) {
    for (int i = 0; i < 4; i++) at[i] = (uint8_t)(value >> 8 * i);
}

static inline void put64(uint8_t *at, uint64_t value) {
    put32(at, (uint32_t)value);
    put32(at + 4, (uint32_t)(value >> 32));
}

/* main.c */
_Noreturn void die(const char *what);
void *resize(void *block, size_t size);
int64_t now_ms(void);
void clear_arguments(void);
void block_signals(bool blocked);
int exit_code(int wait_status);
bool is_ending_from_outside(int signal, int code, pid_t sender);

/* user.c */
enum refusal become(const char *spec);

/* init.c */
int run_init(char **command);

/* channel.c: frames to and from the host */
struct frame {
    uint32_t stream, size;
    uint8_t type, *payload;
};
void channel_open(int fd, bool escaped);
int channel_fd(void); /* -1 once the host has gone */
void channel_receive(void (*handle)(const struct frame *));
void channel_send(uint32_t stream, enum to_host type, int count, const uint32_t *numbers);
ssize_t channel_send_from(uint32_t stream, enum to_host type, int fd, size_t limit);
void channel_flush(void);
#define SEND(stream, type, ...)                                                                    \
    channel_send(stream, type, sizeof((uint32_t[]){__VA_ARGS__}) / sizeof(uint32_t),              \
                 (uint32_t[]){__VA_ARGS__})

/* streams.c: moving bytes between the channel and a call's pipes or a tunnel's socket */
struct stream {
    struct stream *next;
    uint32_t id;
    enum { CALL, LISTENER, TUNNEL, DISCARD } kind;
    int input, output[2]; /* -1 when closed */
    uint8_t *pending;     /* input that `input` has not taken yet */
    size_t pending_size;
    bool input_ended;
    size_t credit;  /* output that the host has room for */
    size_t owed[2]; /* output to send before we stop listening; SIZE_MAX for all of it */

    uint32_t endpoint; /* of a listener */

    bool is_forwarded; /* a tunnel that the host has opened, to `port` */
    uint16_t port;
    int connecting;  /* the address family that it is trying, or 0 */
    int write_error; /* to be told once its output has been sent */

    pid_t pid; /* of a call, and its process group */
    int status;
    bool has_terminal; /* `input` and `output[0]` are then its master */
    int slave;
    bool exited, stopping;
    int code;
    int64_t deadline; /* 0 for none */
    int64_t stop_at;  /* when we stop it unasked, in case the host is paused; 0 for never */
    uint32_t grace_ms;
};
extern struct stream *streams;
extern int highest_fd;
int tracked(int fd);
void close_fd(int *fd);
struct stream *stream_add(uint32_t id, int kind);
void stream_remove(struct stream *stream);
void stream_give_input(struct stream *stream, const uint8_t *data, size_t size);
void stream_write(struct stream *stream);
void stream_read(struct stream *stream, int which);

/* calls.c: a call's life, from fork to reply */
void calls_remember_accounts(void);
void call_start(const struct frame *frame);
void call_signal(const struct stream *call, int signal);
void call_stop(struct stream *call, uint32_t grace_ms);
void calls_leave_time_to_host(void);
void calls_reap(void);
int64_t call_advance(struct stream *call, int64_t now);

/* child.c: the forked side of a call */
struct request {
    uint32_t operation, argc;
    char *cwd, **argv, **env; /* both lists end with NULL */
};
void child_remember_oom_score(void);
_Noreturn void child_run(const struct request *request, const int fds[4]);
_Noreturn void child_fail(enum stage stage, int error);
int execute(char **argv);

/* terminals.c */
bool terminal_open(struct stream *call, int child[3]);
void terminal_claim(void);
void terminal_await_claim(const struct stream *call);
pid_t terminal_foreground(const struct stream *call);
void terminal_resize(const struct stream *call, uint32_t rows, uint32_t columns);
void terminal_send_rest(struct stream *call);

/* files.c, trees.c: file operations, which run in a child and end it if they fail */
enum { ENTRY_SIZE = 24 }; /* u32 mode, u64 size, i64 mtime in ns, u32 name size; then the name */
void run_file_operation(const struct request *request);
extern char place[]; /* where we are inside a folder; it goes to stderr with a failure */
void refuse_if(bool condition, int error);
int checked(int result);
void make_parents(char *path);
int open_for_writing(int folder, char *path, off_t size);
void finish_writing(int fd, off_t size);
void write_all(int fd, const void *data, size_t size);
void put_entry(const char *name, const struct stat *info);
void pack(char **arguments);
void unpack(char **arguments);

/* room.c */
void room_report(void);
void room_measure_written(char **arguments);

/* tunnels.c */
void tunnel_listen(uint32_t id, uint32_t endpoint, uint32_t port);
bool tunnels_have_room(void);
void tunnel_accept(const struct stream *listener);
void tunnel_connect(uint32_t id, uint32_t port);
void tunnel_finish_connecting(struct stream *tunnel);
void tunnel_end_input(const struct stream *tunnel);
void tunnel_write_failed(struct stream *tunnel, int error);
void tunnel_output_ended(const struct stream *tunnel, int error);
void tunnel_close(struct stream *tunnel);

/* serve.c */
int serve(int fd, bool escaped);
