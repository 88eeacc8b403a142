/* Taking on a user by the rules of `docker exec`, for an engine that has other rules or none. */
#include "guest.h"

#include <grp.h>
#include <pwd.h>

enum { MAX_GROUPS = 1024, MAX_FILE = 64 << 20 };

/* -1 if the text is a name. */
static long number_in(const char *text) {
    size_t digits = strspn(text, "0123456789");
    return digits && digits <= 10 && !text[digits] && atol(text) <= INT32_MAX ? atol(text) : -1;
}

/* The lookups by name would load plug-ins from the image, which a static program cannot do.
 * What might never end, such as a FIFO or a device, counts as empty. */
static FILE *open_accounts(const char *path) {
    struct stat info;
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd >= 0 && !fstat(fd, &info) && S_ISREG(info.st_mode) && info.st_size <= MAX_FILE)
        return fdopen(fd, "r");
    close_fd(&fd);
    return NULL;
}

static struct passwd *find_account(const char *name) {
    struct passwd *account = NULL;
    FILE *file = open_accounts("/etc/passwd");
    while (file && (account = fgetpwent(file)))
        if (!strcmp(account->pw_name, name) || account->pw_uid == number_in(name)) break;
    if (file) fclose(file);
    return account;
}

/* The group called `name`, or else those that list `member`. */
static int find_groups(const char *name, const char *member, gid_t *found, int room) {
    int count = 0;
    FILE *file = open_accounts("/etc/group");
    for (struct group *group; file && count < room && (group = fgetgrent(file));) {
        bool wanted = name && !strcmp(group->gr_name, name);
        for (char **listed = group->gr_mem; member && *listed; listed++)
            wanted |= !strcmp(*listed, member);
        if (wanted) found[count++] = group->gr_gid;
    }
    if (file) fclose(file);
    return count;
}

static bool find_group(const char *name, gid_t *found) {
    if (number_in(name) < 0) return find_groups(name, NULL, found, 1);
    *found = (gid_t)number_in(name);
    return true;
}

static char *next_field(char **rest, const char *separator) {
    return *rest ? strsep(rest, separator) : "";
}

/* A rootless container has only some ids, and one that it lacks should not cost it the others. */
static bool set_groups(const gid_t *groups, int count) {
    if (!setgroups((size_t)count, groups)) return true;
    gid_t usable[MAX_GROUPS];
    size_t kept = 0;
    for (int i = 0; i < count; i++)
        if (!setgroups(1, groups + i)) usable[kept++] = groups[i];
    return !setgroups(kept, usable);
}

/* USER[:GROUP[:ADDED,...[:home]]], where `home` replaces the HOME that we were started with. */
enum refusal become(const char *spec) {
    char copy[4096], *rest = copy;
    if (snprintf(copy, sizeof copy, "%s", spec) >= (int)sizeof copy) return NO_SUCH_USER;
    char *user = next_field(&rest, ":"), *group = next_field(&rest, ":");
    char *added = next_field(&rest, ":"), *home = next_field(&rest, ":");

    const struct passwd *account = find_account(user);
    long uid = account ? account->pw_uid : strcmp(user, "root") ? number_in(user) : 0;
    if (uid < 0) return NO_SUCH_USER;
    setenv("HOME", account && *account->pw_dir ? account->pw_dir : "/", *home);

    gid_t groups[MAX_GROUPS] = {account ? account->pw_gid : 0};
    int count = 1;
    if (*group && !find_group(group, groups)) return NO_SUCH_GROUP;
    if (account && !*group) count += find_groups(NULL, account->pw_name, groups + 1, MAX_GROUPS - 1);
    for (char *name; count < MAX_GROUPS && *(name = next_field(&added, ","));)
        if (!find_group(name, groups + count++)) return NO_SUCH_GROUP;

    /* A namespace that maps only root forbids setgroups, and root needs no groups. */
    if ((!set_groups(groups, count) && uid) || setgid(groups[0]) || setuid((uid_t)uid))
        return NO_SUCH_IDS;
    return NOT_REFUSED;
}
