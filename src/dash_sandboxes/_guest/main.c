#include "guest.h"

#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

static const char USAGE[] = "usage: guest [as USER] (serve FD [escaped] | init [-- COMMAND...] | stay)";
static char *arguments, *arguments_end;

_Noreturn void die(const char *what) {
    fprintf(stderr, "dash-sandboxes guest: %s\n", what);
    _exit(2);
}

void *resize(void *block, size_t size) {
    block = realloc(block, size);
    if (!block) die("out of memory");
    return block;
}

int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* The raw call, because libc would leave out the two signals that it keeps for threads. */
void block_signals(bool blocked) {
    uint64_t mask = blocked ? UINT64_MAX : 0;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
}

int exit_code(int wait_status) {
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

/* The kernel gives no sender for a process outside our pid namespace. It gives none either when we
 * may queue no more signals, which a command can arrange, and then we can make no timer. */
bool is_ending_from_outside(int signal, int code, pid_t sender) {
    bool ends = signal == SIGTERM || signal == SIGHUP || signal == SIGINT || signal == SIGQUIT;
    timer_t timer;
    if (!ends || code != SI_USER || sender || timer_create(CLOCK_MONOTONIC, NULL, &timer)) return false;
    timer_delete(timer);
    return true;
}

/* Drops our folder from what `ps` shows, so that `pkill -f dash` or `-f sandbox` misses us. */
static void shorten_title(int argc, char **argv) {
    char *slash = strrchr(argv[0], '/'), *end = strchr(argv[argc - 1], 0) + 1;
    if (!slash) return;
    size_t cut = (size_t)(slash + 1 - argv[0]);
    memmove(argv[0], slash + 1, (size_t)(end - slash - 1));
    memset(end - cut, 0, cut);
    for (int i = 1; i < argc; i++) argv[i] -= cut;
}

/* Agents run `pkill -9 -f serve`, or `-f tail`. */
void clear_arguments(void) { memset(arguments, 0, (size_t)(arguments_end - arguments)); }

/* On the channel, because an engine may keep neither our stderr nor our exit code. */
static int refuse(int fd, bool escaped, enum refusal why) {
    channel_open(fd, escaped);
    SEND(0, REFUSED, why);
    channel_flush();
    return 0;
}

int main(int argc, char **argv) {
    /* Blocking is as good as ignoring, and a child undoes it in one call. */
    block_signals(true);
    for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);

    if (argc < 2) die(USAGE);
    shorten_title(argc, argv);
    arguments = argv[1], arguments_end = strchr(argv[argc - 1], 0);
    enum refusal refusal = NOT_REFUSED;
    if (argc >= 3 && !strcmp(argv[1], "as")) {
        refusal = become(argv[2]);
        argc -= 2, argv += 2;
    }
    if (argc >= 3 && !strcmp(argv[1], "serve")) {
        int fd = atoi(argv[2]);
        bool escaped = argc > 3 && !strcmp(argv[3], "escaped");
        clear_arguments();
        return refusal ? refuse(fd, escaped, refusal) : serve(fd, escaped);
    }
    if (refusal) die("cannot become that user");
    if (argc >= 2 && !strcmp(argv[1], "init"))
        return run_init(argv + (argc > 2 && !strcmp(argv[2], "--") ? 3 : 2));
    while (argc == 2 && !strcmp(argv[1], "stay")) pause();
    die(USAGE);
}
