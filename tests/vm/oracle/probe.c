/* Prints what a process can find out about its container, as lines of NAME, a tab and a value.
 *
 *   probe main    keep the findings in a file, and stay up
 *   probe both    print that file once it is whole, a form feed, and then the findings
 *   probe         print the findings
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netdb.h>
#include <pthread.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#define EACH(item, ...) for (const char **item = (const char *[]){__VA_ARGS__, NULL}; *item; item++)

static const char DRAFT[] = "/dev/shm/draft", FINDINGS[] = "/dev/shm/findings";

static const char *outcome(long result) { return result < 0 ? strerrorname_np(errno) : "yes"; }

static void in_a_child(void (*work)(void)) {
    fflush(stdout);
    if (!fork()) {
        work();
        fflush(stdout);
        _exit(0);
    }
    wait(NULL);
}

static void show_files(void) {
    EACH(path, "/proc/self/status", "/proc/self/limits", "/proc/self/mountinfo", "/proc/self/cgroup",
         "/proc/self/uid_map", "/proc/self/oom_score_adj", "/proc/self/attr/current", "/etc/hosts",
         "/etc/resolv.conf", "/etc/hostname", "/sys/fs/cgroup/cgroup.controllers",
         "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.swap.max", "/sys/fs/cgroup/memory.low",
         "/sys/fs/cgroup/cpu.max", "/sys/fs/cgroup/cpu.weight", "/sys/fs/cgroup/pids.max") {
        char line[4096];
        FILE *file = fopen(*path, "r");
        while (file && fgets(line, sizeof line, file))
            printf("text %s\t%.*s\n", *path, (int)strcspn(line, "\n"), line);
        if (file) fclose(file);
    }
    EACH(pattern, "/", "/*", "/.[!.]*", "/etc/*", "/run/.[!.]*", "/run/*", "/dev/*", "/dev/.[!.]*") {
        glob_t found;
        struct stat info;
        if (glob(*pattern, 0, NULL, &found)) continue;
        for (char **path = found.gl_pathv; *path; path++)
            if (!lstat(*path, &info))
                printf("file %s\t%o %d:%d %u,%u\n", *path, info.st_mode, info.st_uid, info.st_gid,
                       major(info.st_rdev), minor(info.st_rdev));
    }
}

/* Nothing here reaches beyond this process and the container's own files. */
static void try_rights(void) {
    char path[64];
    snprintf(path, sizeof path, "/made-%d", getpid());
    printf("may write to /\t%s\n", outcome(mkdir(path, 0700)));
    rmdir(path);
    snprintf(path, sizeof path, "/tmp/made-%d", getpid());
    printf("may make a device\t%s\n", outcome(mknod(path, S_IFCHR | 0600, makedev(1, 3))));
    unlink(path);
    printf("may write to /tmp\t%s\n", outcome(creat(path, 0600)));
    printf("may set a user attribute\t%s\n", outcome(setxattr(path, "user.a", "", 0, 0)));
    printf("may set a trusted attribute\t%s\n", outcome(setxattr(path, "trusted.a", "", 0, 0)));
    printf("may give a file to 65534\t%s\n", outcome(chown(path, 65534, 65534)));
    printf("may give a file to 197609\t%s\n", outcome(chown(path, 197609, 197609)));
    unlink(path);
    EACH(device, "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/ptmx")
        printf("may open %s\t%s\n", *device, outcome(open(*device, O_RDWR | O_NOCTTY)));
    printf("may ping\t%s\n", outcome(socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP)));
    printf("may open a raw socket\t%s\n", outcome(socket(AF_INET, SOCK_RAW, IPPROTO_ICMP)));
    struct sockaddr_in low = {AF_INET, htons(80), {htonl(INADDR_LOOPBACK)}, {0}};
    printf("may use port 80\t%s\n", outcome(bind(socket(AF_INET, SOCK_STREAM, 0), (void *)&low, sizeof low)));
    printf("may raise its priority\t%s\n", outcome(setpriority(PRIO_PROCESS, 0, -1)));
    printf("may chroot\t%s\n", outcome(chroot("/")));
    printf("may make a user namespace\t%s\n", outcome(unshare(CLONE_NEWUSER)));
}

static void look_up(const char *label, const char *name) {
    struct addrinfo wanted = {.ai_flags = AI_CANONNAME, .ai_socktype = SOCK_STREAM}, *found;
    if (getaddrinfo(name, NULL, &wanted, &found)) return;
    printf("full name of %s\t%s\n", label, found->ai_canonname);
    char text[NI_MAXHOST];
    for (struct addrinfo *each = found; each; each = each->ai_next)
        if (!getnameinfo(each->ai_addr, each->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST))
            printf("address of %s\t%s\n", label, text);
    if (!getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, NULL, 0, NI_NAMEREQD))
        printf("name at the address of %s\t%s\n", label, text);
}

static int connected(int type, const char *name, const char *port) {
    struct addrinfo *found;
    errno = ENOENT;
    if (getaddrinfo(name, port, &(struct addrinfo){.ai_family = AF_INET}, &found)) return -1;
    int fd = socket(AF_INET, type, 0);
    for (int *option = (int[]){SO_SNDTIMEO, SO_RCVTIMEO, 0}; *option; option++)
        setsockopt(fd, SOL_SOCKET, *option, &(struct timeval){20, 0}, sizeof(struct timeval));
    return connect(fd, found->ai_addr, found->ai_addrlen) ? -1 : fd;
}

/* It asks only for names that should exist, so no query has to leave the machine. */
static void try_names(void) {
    char own[256];
    gethostname(own, sizeof own);
    printf("host name\t%s\n", own);
    if (!getenv("PEER")) return;
    look_up("itself", own);
    EACH(name, "localhost", "ip6-localhost", "nickname") look_up(*name, *name);
    look_up("its peer", getenv("PEER"));

    static const char QUERY[] = "id\1\0\0\1\0\0\0\0\0\0\10nickname\0\0\1\0\1";
    char answer[512];
    int fd = connected(SOCK_DGRAM, "127.0.0.11", "53");
    long got = write(fd, QUERY, sizeof QUERY - 1) < 0 ? -1 : read(fd, answer, sizeof answer);
    printf("may ask 127.0.0.11\t%s\n", outcome(got));
    const char *port = getenv("HOST_PORT");
    printf("may reach the host's address\t%s\n", outcome(connected(SOCK_STREAM, getenv("HOST_ADDRESS"), port)));
    printf("may reach host-gateway\t%s\n", outcome(connected(SOCK_STREAM, "gateway", port)));
}

/* The sweep runs no call. A filter of our own hands each marked call to a thread, which refuses it
 * with LET_THROUGH. A refusal by the container's filter ranks higher, and so comes back instead. */
enum { MARK = 0x5eedca11, LET_THROUGH = 999, CALLS = 512 };

static void *refuse_calls(void *listener) {
    for (;;) {
        struct seccomp_notif call = {0};
        if (ioctl(*(int *)listener, SECCOMP_IOCTL_NOTIF_RECV, &call)) exit(1);
        struct seccomp_notif_resp reply = {.id = call.id, .error = -LET_THROUGH};
        ioctl(*(int *)listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
    }
}

static void hold_back_marked_calls(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[4])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MARK, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    static int listener;
    pthread_t thread;
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
    if (listener < 0 || pthread_create(&thread, NULL, refuse_calls, &listener)) exit(1);
}

static const char *verdict(int error) { return error == LET_THROUGH ? "yes" : strerrorname_np(error); }

/* The register that held the mark is cleared, or a later call of ours might seem marked. */
static const char *try_call(long number, unsigned long first) {
    __asm__ volatile("mov %2, %%r8d; syscall; xor %%r8d, %%r8d"
                     : "+a"(number) : "D"(first), "i"(MARK), "S"(0L), "d"(0L) : "r8", "rcx", "r11", "memory");
    return verdict(-number);
}

static void sweep(void) {
    hold_back_marked_calls();
    for (int number = 0; number < CALLS; number++)
        if (number != 335 && number != 336) /* the kernel's own probes, which no filter sees */
            printf("call %d\t%s\n", number, try_call(number, 0));
    for (int family = 0; family < 48; family++)
        printf("call socket(%d)\t%s\n", family, try_call(SYS_socket, family));
    for (int bit = 0; bit < 32; bit++)
        printf("call clone(%#x)\t%s\n", 1u << bit, try_call(SYS_clone, 1u << bit));
    for (int bit = 0; bit < 28; bit++) /* the kernel defines no more */
        printf("call personality(%#x)\t%s\n", 1u << bit, try_call(SYS_personality, 1u << bit));
    printf("call personality(-1)\t%s\n", try_call(SYS_personality, ~0u));
}

static void sweep_32_bits(void) {
    hold_back_marked_calls();
    for (int number = 0; number < CALLS; number++) {
        int result = number;
        __asm__ volatile("int $0x80" : "+a"(result) : "b"(0), "c"(0), "d"(0), "D"(MARK)
                         : "r8", "r9", "r10", "r11", "memory");
        printf("call32 %d\t%s\n", number, verdict(-result));
    }
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    int is_main = !strcmp(mode, "main");
    if (!strcmp(mode, "both")) {
        while (!freopen(FINDINGS, "r", stdin)) usleep(100000);
        for (int each; (each = getchar()) != EOF;) putchar(each);
        putchar('\f');
    }
    if (is_main && !freopen(DRAFT, "w", stdout)) return 1;
    for (char **each = environ; *each; each++) {
        int length = strcspn(*each, "=");
        printf("variable %.*s\t%s\n", length, *each, *each + length + 1);
    }
    printf("working directory\t%s\n", get_current_dir_name());
    show_files();
    in_a_child(try_rights);
    in_a_child(try_names);
    in_a_child(sweep);
    in_a_child(sweep_32_bits);
    if (!is_main) return 0;
    fflush(stdout);
    rename(DRAFT, FINDINGS);
    for (;;) pause();
}
