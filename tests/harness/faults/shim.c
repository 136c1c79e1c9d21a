/* Preloaded into a node or central, to fail its disk and set its clocks.
 *
 * SHIM_CONTROL is a file of four 64-bit numbers: the disk's state, and nanoseconds to add to the
 * wall clock, the raw clock and the time since boot. SHIM_BOOT_ID stands in for the kernel's file.
 * Files under SHIM_DISK are on that disk. Whatever is synced there is copied under SHIM_SYNCED,
 * which therefore holds what a power cut would leave.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { WORKING, FULL, BROKEN, HUNG };
static volatile struct { int64_t disk, step_ns, raw_ns, boot_ns; } *control;
static const char *disk, *synced;

__attribute__((constructor)) static void start(void) {
    int file = open(getenv("SHIM_CONTROL"), O_RDONLY);
    /* These are copied, since a stage overwrites its first environment when it sets its title. */
    disk = strdup(getenv("SHIM_DISK")), synced = strdup(getenv("SHIM_SYNCED"));
    control = mmap(NULL, sizeof *control, PROT_READ, MAP_SHARED, file, 0);
    close(file);
}

/* Fills in the file's path, and says whether it is on our disk. */
static int ours(int file, char *path) {
    char link[40];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = 0;
    return control && strncmp(path, disk, strlen(disk)) == 0;
}

/* Whether the disk refuses to write up to byte `end`. A full one still overwrites. */
static int refuses(int file, off_t end) {
    char path[PATH_MAX];
    struct stat status;
    if (!control || control->disk == WORKING || !ours(file, path)) return 0;
    /* A count that stays in the page cache does not wait for a disk. */
    while (control->disk == HUNG && !strstr(path, ".tally")) usleep(10000);
    fstat(file, &status);
    errno = control->disk == FULL ? ENOSPC : EIO;
    return control->disk == BROKEN || (control->disk == FULL && end > status.st_size);
}

ssize_t write(int file, const void *data, size_t size) {
    if (control && control->disk && refuses(file, lseek(file, 0, SEEK_CUR) + size)) return -1;
    return syscall(SYS_write, file, data, size);
}

ssize_t pwrite64(int file, const void *data, size_t size, off64_t at) {
    return refuses(file, at + size) ? -1 : syscall(SYS_pwrite64, file, data, size, at);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    if (strcmp(path, "/proc/sys/kernel/random/boot_id") == 0) path = getenv("SHIM_BOOT_ID");
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

static void make_folders_for(char *copy) {
    for (char *slash = copy + strlen(synced); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(copy, 0700);
    }
}

static void forget_removed(int folder, const char *copy) {
    DIR *copies = opendir(copy);
    for (struct dirent *entry; copies && (entry = readdir(copies));)
        if (faccessat(folder, entry->d_name, F_OK, 0)) unlinkat(dirfd(copies), entry->d_name, 0);
    if (copies) closedir(copies);
}

/* Through `file` itself, since closing another descriptor would drop SQLite's locks. */
static void keep(int file, const char *path, const char *copy, off_t size) {
    char draft[PATH_MAX];
    int readable = (fcntl(file, F_GETFL) & O_ACCMODE) == O_WRONLY ? open(path, O_RDONLY) : file;
    snprintf(draft, sizeof draft, "%s.draft-%d", synced, gettid());
    int out = open(draft, O_CREAT | O_WRONLY | O_TRUNC, 0600);
    for (off_t at = 0; at < size && sendfile(out, readable, &at, size - at) > 0;) {}
    close(out);
    if (readable != file) close(readable);
    rename(draft, copy);
}

int fsync(int file) {
    char path[PATH_MAX], copy[2 * PATH_MAX];
    struct stat status;
    if (!ours(file, path)) return 0;
    if (refuses(file, 0)) return -1;
    snprintf(copy, sizeof copy, "%s%s", synced, path + strlen(disk));
    make_folders_for(copy);
    fstat(file, &status);
    if (S_ISDIR(status.st_mode)) forget_removed(file, copy);
    else keep(file, path, copy, status.st_size);
    return 0;
}

int fdatasync(int file) { return fsync(file); }

int clock_gettime(clockid_t clock, struct timespec *now) {
    static int (*real)(clockid_t, struct timespec *);
    if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
    int result = real(clock, now);
    if (control && !result) {
        int64_t ns = now->tv_sec * 1000000000LL + now->tv_nsec;
        if (clock == CLOCK_REALTIME) ns += control->step_ns;
        if (clock == CLOCK_MONOTONIC_RAW) ns += control->raw_ns;
        if (clock == CLOCK_BOOTTIME) ns += control->boot_ns;
        now->tv_sec = ns / 1000000000, now->tv_nsec = ns % 1000000000;
    }
    return result;
}
