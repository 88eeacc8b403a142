/* How full the file system under the sandbox is, and how much of that the sandbox wrote. */
#include "guest.h"

#include <dirent.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <time.h>

enum { OVERLAY_MAGIC = 0x794c7630, MAX_DEPTH = 256, FILES_TO_REMEMBER = 1024 };

static uint32_t capped(uint64_t number) { return number < UINT32_MAX ? (uint32_t)number : UINT32_MAX; }

void room_report(void) {
    struct statfs root;
    /* An image that is mounted as it is has no room, and needs none. */
    if (statfs("/", &root) || (root.f_flags & ST_RDONLY && root.f_type != OVERLAY_MAGIC)) return;
    uint64_t block = (uint64_t)(root.f_frsize ? root.f_frsize : root.f_bsize);
    SEND(0, ROOM, capped(root.f_bavail * block >> 10), capped(root.f_blocks * block >> 10),
         capped(root.f_ffree), capped(root.f_files));
}

static struct statfs store;
static int64_t since_ms;
static uint64_t kib, files;

static int64_t as_ms(struct timespec time) { return (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000; }

/* Nobody can set a ctime, and the image's are older than the sandbox. */
static void count(const struct stat *info) {
    if (as_ms(info->st_ctim) < since_ms) return;
    bool has_other_names = S_ISREG(info->st_mode) && info->st_nlink > 1;
    kib += (uint64_t)info->st_blocks / 2 / (has_other_names ? info->st_nlink : 1);
    files++;
}

/* Volumes lie in the store too. */
static bool is_in_store(const struct statfs *system) {
    return system->f_blocks == store.f_blocks && !(system->f_flags & ST_RDONLY);
}

static DIR *open_folder(int parent, const char *name) {
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    return fd < 0 ? NULL : fdopendir(fd);
}

static const char *next_name(DIR *folder) {
    struct dirent *entry;
    while ((entry = readdir(folder)) && (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")))
        continue;
    return entry ? entry->d_name : NULL;
}

static void walk(int parent, const char *name, dev_t outer, int depth) {
    struct stat info;
    struct statfs system;
    if (fstatat(parent, name, &info, AT_SYMLINK_NOFOLLOW)) return;
    DIR *folder = S_ISDIR(info.st_mode) && depth < MAX_DEPTH ? open_folder(parent, name) : NULL;
    bool is_mount = folder && depth && info.st_dev != outer;
    if (!is_mount || (!fstatfs(dirfd(folder), &system) && is_in_store(&system))) {
        count(&info);
        while (folder && (name = next_name(folder))) walk(dirfd(folder), name, info.st_dev, depth + 1);
    }
    if (folder) closedir(folder);
}

/* Temporary files have no name. Processes share them, so count each once. */
static void count_if_nameless(int descriptors, const char *number) {
    static ino_t seen[FILES_TO_REMEMBER];
    static size_t seen_count;
    struct stat info;
    struct statfs system;
    if (fstatat(descriptors, number, &info, 0) || !S_ISREG(info.st_mode) || info.st_nlink) return;
    for (size_t i = 0; i < seen_count; i++)
        if (seen[i] == info.st_ino) return;
    if (seen_count < FILES_TO_REMEMBER) seen[seen_count++] = info.st_ino;
    int fd = openat(descriptors, number, O_PATH);
    if (fd >= 0 && !fstatfs(fd, &system) && is_in_store(&system)) count(&info);
    close_fd(&fd);
}

static void walk_open_files(void) {
    DIR *processes = opendir("/proc");
    for (const char *pid; processes && (pid = next_name(processes));) {
        char path[32];
        snprintf(path, sizeof path, "%d/fd", atoi(pid));
        DIR *descriptors = open_folder(dirfd(processes), path);
        if (!descriptors) continue;
        for (const char *number; (number = next_name(descriptors));)
            count_if_nameless(dirfd(descriptors), number);
        closedir(descriptors);
    }
    if (processes) closedir(processes);
}

/* How many milliseconds to look back. Prints the KiB and the number of files. */
void room_measure_written(char **arguments) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    since_ms = as_ms(now) - atoll(arguments[0]);
    checked(statfs("/", &store));
    walk(AT_FDCWD, "/", 0, 0);
    walk_open_files();
    printf("%u %u", capped(kib), capped(files));
}
