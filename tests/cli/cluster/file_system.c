// Preloaded into the binary, this makes a local file system behave as those of clusters do.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// With FLOCK=missing there are no locks. Otherwise each process is a node of its own, and always gets one.
int flock(int descriptor, int operation) {
    errno = ENOSYS;
    return strcmp(getenv("FLOCK"), "missing") == 0 ? -1 : 0;
}

// NFS renames a file that is removed while it is open, and removes it some time after it is closed.
int unlink(const char *path) {
    struct stat named, opened;
    for (int descriptor = 3; descriptor < 256 && stat(path, &named) == 0; descriptor++) {
        if (fstat(descriptor, &opened) == 0 && opened.st_ino == named.st_ino && opened.st_dev == named.st_dev) {
            char kept[4096];
            snprintf(kept, sizeof kept, "%.*s/.nfs%lx", (int)(strrchr(path, '/') - path), path, named.st_ino);
            return rename(path, kept);
        }
    }
    return unlinkat(AT_FDCWD, path, 0);
}
