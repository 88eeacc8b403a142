/* The forked side of a call: become what a fresh `exec` into the container would be. */
#include "guest.h"

#include <limits.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#ifndef SYS_close_range
#define SYS_close_range 436
#endif

enum { STATUS_FD = 3, OOM_SCORE_RAISE = 100, OOM_SCORE_MAX = 1000 };
static const char OOM_SCORE_FILE[] = "/proc/self/oom_score_adj";
static const char DEFAULT_PATH[] = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

static char raised_oom_score[16];

void child_remember_oom_score(void) {
    char text[16] = "";
    int fd = open(OOM_SCORE_FILE, O_RDONLY);
    if (fd >= 0 && read(fd, text, sizeof text - 1) > 0) {
        int score = atoi(text) + OOM_SCORE_RAISE;
        snprintf(raised_oom_score, sizeof raised_oom_score, "%d",
                 score < OOM_SCORE_MAX ? score : OOM_SCORE_MAX);
    }
    close_fd(&fd);
}

/* Under a memory limit the kernel should kill a command, not the guest that reports on it. */
static void raise_oom_score(void) {
    int fd = open(OOM_SCORE_FILE, O_WRONLY);
    if (fd >= 0 && write(fd, raised_oom_score, strlen(raised_oom_score)) < 0) errno = 0;
    close_fd(&fd);
}

_Noreturn void child_fail(enum stage stage, int error) {
    uint32_t failure[2] = {stage, (uint32_t)error};
    _exit(write(STATUS_FD, failure, sizeof failure) < 0 ? 125 : 126);
}

/* A text file with no `#!` line is a shell script. */
static int execute_file(char *path, char **argv) {
    execv(path, argv);
    if (errno != ENOEXEC) return errno;
    size_t count = 0;
    while (argv[count]) count++;
    char **shell = resize(NULL, (count + 2) * sizeof *shell);
    shell[0] = "/bin/sh";
    shell[1] = path;
    memcpy(shell + 2, argv + 1, count * sizeof *shell);
    execv(shell[0], shell);
    free(shell);
    return ENOEXEC;
}

/* Like execvp, whose details differ between C libraries. Returns only with an errno. */
int execute(char **argv) {
    if (!argv[0][0]) return ENOENT;
    if (strchr(argv[0], '/')) return execute_file(argv[0], argv);
    const char *folder = getenv("PATH") ? getenv("PATH") : DEFAULT_PATH;
    for (int found = ENOENT;; folder++) {
        char path[PATH_MAX];
        int length = (int)strcspn(folder, ":");
        int size = snprintf(path, sizeof path, "%.*s%s%s", length, folder, length ? "/" : "", argv[0]);
        struct stat info;
        if (size < PATH_MAX && !stat(path, &info) && !S_ISDIR(info.st_mode)) {
            found = execute_file(path, argv);
            if (found != EACCES && found != ENOENT) return found;
        }
        folder += length;
        if (!*folder) return found;
    }
}

static int compare_names(const void *left, const void *right) {
    const char *a = **(char **const *)left, *b = **(char **const *)right;
    while (*a && *a != '=' && *a == *b) a++, b++;
    return *a - *b;
}

/* Like putenv on each, which would search all that came before it. No two have the same name. */
static void add_variables(char **added) {
    size_t own = 0, count = 0;
    while (environ[own]) own++;
    while (added[count]) count++;
    char **all = resize(NULL, (own + count + 1) * sizeof *all), **end = all + own;
    char ***by_name = resize(NULL, (own + 1) * sizeof *by_name);
    for (size_t i = 0; i < own; i++) *(by_name[i] = all + i) = environ[i];
    qsort(by_name, own, sizeof *by_name, compare_names);
    for (; *added; added++) {
        char ***same = bsearch(&added, by_name, own, sizeof *by_name, compare_names);
        *(same ? *same : end++) = *added;
    }
    *end = NULL;
    environ = all;
}

_Noreturn void child_run(const struct request *request, const int fds[4]) {
    setsid();
    for (int i = 0; i < 4; i++) dup2(fds[i], i);
    fcntl(STATUS_FD, F_SETFD, FD_CLOEXEC);
    if (syscall(SYS_close_range, STATUS_FD + 1, ~0u, 0))
        for (int fd = STATUS_FD + 1; fd <= highest_fd; fd++) close(fd);
    prctl(PR_SET_DUMPABLE, 1);
    raise_oom_score();
    if (request->operation == OP_TERMINAL) terminal_claim();
    block_signals(false);

    char go;
    if (read(STATUS_FD, &go, 1) != 1) _exit(125);
    if (chdir(request->cwd)) child_fail(STAGE_CHDIR, errno);
    if (request->operation != OP_EXEC && request->operation != OP_TERMINAL) {
        run_file_operation(request);
        _exit(0);
    }
    if (*request->env) add_variables(request->env);
    child_fail(STAGE_EXEC, execute(request->argv));
}
