/* File operations. Each runs in a child, with its data on stdin and stdout. */
#include "guest.h"

#include <dirent.h>
#include <limits.h>
#include <sys/vfs.h>

enum { MAX_LINKS = 40, PROC_MAGIC = 0x9fa0, SYSFS_MAGIC = 0x62656572 };

/* The host takes EIO for a fault of its storage, but /proc/self/mem gives one to anybody. */
static bool is_unstored;

static void note_storage(int fd, const struct stat *info) {
    struct statfs system;
    is_unstored = !S_ISREG(info->st_mode) ||
                  (!info->st_blocks && !fstatfs(fd, &system) &&
                   (system.f_type == PROC_MAGIC || system.f_type == SYSFS_MAGIC));
}

void refuse_if(bool condition, int error) {
    if (!condition) return;
    fputs(place, stderr);
    child_fail(STAGE_FILE, error == EIO && is_unstored ? EINVAL : error);
}

int checked(int result) {
    refuse_if(result < 0, errno);
    return result;
}

void write_all(int fd, const void *data, size_t size) {
    for (size_t done = 0; done < size;)
        done += (size_t)checked((int)write(fd, (const char *)data + done, size - done));
}

/* Splices through a pipe of our own, which saves a copy. Splicing a file to or from the guest's
 * pipe would hold that pipe's lock while the disk works, and block the guest. */
static off_t copy(int from, int to, off_t expected) {
    static char buffer[MAX_DATA];
    off_t total = 0;
    int middle[2];
    if (expected > MAX_DATA && !pipe(middle)) {
        fcntl(middle[0], F_SETPIPE_SZ, INPUT_WINDOW);
        ssize_t held, moved;
        while ((held = splice(from, NULL, middle[1], NULL, INPUT_WINDOW, 0)) > 0) {
            total += held;
            while (held && (moved = splice(middle[0], NULL, to, NULL, (size_t)held, 0)) > 0)
                held -= moved;
            /* Not every file can be spliced. A real error comes again from the write. */
            for (; held; held -= moved) {
                moved = checked((int)read(middle[0], buffer, sizeof buffer));
                write_all(to, buffer, (size_t)moved);
            }
        }
    }
    for (int got; (got = checked((int)read(from, buffer, sizeof buffer))); total += got)
        write_all(to, buffer, (size_t)got);
    return total;
}

/* Adds `path` to `real`, following links. Unlike realpath, it accepts what does not exist. */
static void follow(char real[PATH_MAX], char *path, int *links) {
    if (*path == '/') *real = 0;
    for (char *rest, *name = strtok_r(path, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        char target[PATH_MAX] = "", *end = strchr(real, 0);
        if (!strcmp(name, "..") && *real) *strrchr(real, '/') = 0;
        if (!strcmp(name, "..") || !strcmp(name, ".")) continue;
        refuse_if((size_t)(end - real) + strlen(name) + 2 > PATH_MAX, ENAMETOOLONG);
        *end = '/';
        strcpy(end + 1, name);
        if (readlink(real, target, sizeof target - 1) < 0) continue;
        refuse_if(++*links > MAX_LINKS, ELOOP);
        *end = 0;
        follow(real, target, links);
    }
}

static bool lies_within(const char *path, const char *folder) {
    char real[PATH_MAX] = "", *scratch = strcpy(resize(NULL, strlen(path) + 1), path);
    follow(real, scratch, &(int){0});
    size_t size = strlen(folder);
    return !strncmp(real, folder, size) && (!real[size] || real[size] == '/');
}

/* path, size limit, and "" or a real folder that no link may lead out of */
static void read_file(char **arguments) {
    refuse_if(*arguments[2] && !lies_within(arguments[0], arguments[2]), EXDEV);
    struct stat info;
    checked(stat(arguments[0], &info)); /* before opening, which a device may act on */
    refuse_if(S_ISDIR(info.st_mode), EISDIR);
    refuse_if(!S_ISREG(info.st_mode), EINVAL);
    int fd = checked(open(arguments[0], O_RDONLY | O_NOCTTY));
    refuse_if(info.st_size > atoll(arguments[1]), EFBIG);
    note_storage(fd, &info);
    copy(fd, 1, info.st_size);
}

void make_parents(char *path) {
    for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        if (access(path, F_OK) && mkdir(path, 0777) && errno != EEXIST) checked(-1);
        *slash = '/';
    }
}

/* Reserves the space first, so that a full disk leaves the old contents as they were. */
int open_for_writing(int folder, char *path, off_t size) {
    int flags = O_WRONLY | O_NOCTTY | O_NONBLOCK; /* a FIFO with no reader fails at once */
    int fd = openat(folder, path, flags | O_CREAT | O_EXCL, 0666);
    if (fd < 0 && errno == ENOENT && folder == AT_FDCWD) {
        make_parents(path);
        fd = open(path, flags | O_CREAT | O_EXCL, 0666);
    }
    bool is_new = fd >= 0;
    if (!is_new) fd = checked(openat(folder, path, flags | O_CREAT, 0666));
    struct stat info;
    checked(fstat(fd, &info));
    if (!S_ISREG(info.st_mode)) {
        fcntl(fd, F_SETFL, 0);
    } else if (size && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, size) &&
               (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)) {
        int error = errno;
        /* Give back whatever was reserved before the space ran out. */
        checked(is_new ? unlinkat(folder, path, 0) : ftruncate(fd, info.st_size));
        refuse_if(true, error);
    }
    return fd;
}

void finish_writing(int fd, off_t size) {
    struct stat info;
    checked(fstat(fd, &info));
    if (S_ISREG(info.st_mode) && info.st_size > size) checked(ftruncate(fd, size));
    checked(close(fd));
}

/* path, size, mode or -1 */
static void write_file(char **arguments) {
    off_t size = atoll(arguments[1]);
    int fd = open_for_writing(AT_FDCWD, arguments[0], size), mode = atoi(arguments[2]);
    struct stat info;
    checked(fstat(fd, &info));
    note_storage(fd, &info);
    if (mode >= 0) checked(fchmod(fd, (mode_t)mode));
    refuse_if(copy(0, fd, size) != size, EPIPE);
    finish_writing(fd, size);
}

void put_entry(const char *name, const struct stat *info) {
    uint8_t entry[ENTRY_SIZE];
    put32(entry, info->st_mode);
    put64(entry + 4, (uint64_t)info->st_size);
    put64(entry + 12, (uint64_t)info->st_mtim.tv_sec * 1000000000u + (uint64_t)info->st_mtim.tv_nsec);
    put32(entry + 20, (uint32_t)strlen(name));
    fwrite(entry, 1, sizeof entry, stdout);
    fputs(name, stdout);
}

static void stat_path(char **arguments) {
    struct stat info;
    checked(stat(arguments[0], &info));
    put_entry("", &info);
}

static void list_folder(char **arguments) {
    DIR *folder = opendir(arguments[0]);
    refuse_if(!folder, errno);
    for (struct dirent *entry; errno = 0, (entry = readdir(folder));) {
        struct stat info;
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
        if (!fstatat(dirfd(folder), entry->d_name, &info, AT_SYMLINK_NOFOLLOW))
            put_entry(entry->d_name, &info);
        else
            refuse_if(errno != ENOENT, errno);
    }
    refuse_if(errno, errno);
}

/* path, and the uid and gid, or -1, that it gets if it is new */
static void make_dirs(char **arguments) {
    struct stat info;
    if (stat(arguments[0], &info)) {
        make_parents(arguments[0]);
        if (!mkdir(arguments[0], 0777))
            checked(chown(arguments[0], (uid_t)atoll(arguments[1]), (gid_t)atoll(arguments[2])));
        else
            refuse_if(errno != EEXIST, errno);
        checked(stat(arguments[0], &info));
    }
    refuse_if(!S_ISDIR(info.st_mode), EEXIST);
}

static void remove_path(char **arguments) { checked(remove(arguments[0])); }

static void rename_path(char **arguments) { checked(rename(arguments[0], arguments[1])); }

static void real_path(char **arguments) {
    char real[PATH_MAX] = "";
    follow(real, arguments[0], &(int){0});
    fputs(*real ? real : "/", stdout);
}

/* What a lost guest left running: a process, or a group if the number is negative. */
static void kill_all(char **arguments) {
    for (; *arguments; arguments++)
        if (llabs(atoi(*arguments)) > 1) kill(atoi(*arguments), SIGKILL);
}

void run_file_operation(const struct request *request) {
    static const struct {
        void (*run)(char **arguments);
        uint32_t argc;
    } operations[] = {
        [OP_READ] = {read_file, 3},      [OP_WRITE] = {write_file, 3},
        [OP_STAT] = {stat_path, 1},      [OP_LIST] = {list_folder, 1},
        [OP_MAKE_DIRS] = {make_dirs, 3}, [OP_REMOVE] = {remove_path, 1},
        [OP_RENAME] = {rename_path, 2},  [OP_REAL_PATH] = {real_path, 1},
        [OP_PACK] = {pack, 1},           [OP_UNPACK] = {unpack, 1},
        [OP_KILL] = {kill_all, 1},       [OP_WRITTEN] = {room_measure_written, 1},
    };
    uint32_t which = request->operation;
    refuse_if(which < OP_READ || which > OP_WRITTEN || request->argc < operations[which].argc, ENOSYS);
    operations[which].run(request->argv);
    checked(fflush(stdout));
}
