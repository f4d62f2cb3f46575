// A journal in a process of its own, for C and C++. That runs the test's program again, with the
// journal's folder as its argument.
#ifndef JOURNAL_PROCESS_H
#define JOURNAL_PROCESS_H

#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

// The journal's files may not grow past this, which stands in for a full disk.
#define DISK_BYTES (8 << 20)

// It stays until the next call.
static inline const char *folder_of(const char *name) {
    static char folder[4096];
    snprintf(folder, sizeof folder, "%s/%s", getenv("TMPDIR"), name);
    return folder;
}

static inline pid_t spawn_journal(const char *folder) {
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        const struct rlimit disk = {DISK_BYTES, DISK_BYTES};
        signal(SIGXFSZ, SIG_IGN);
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && setrlimit(RLIMIT_FSIZE, &disk) == 0) {
            execl("/proc/self/exe", "journal", folder, (char *)NULL);
        }
        _exit(1);
    }
    return child;
}

// Waits until the signal has stopped or ended the process, and gives its status.
static inline int signal_journal(pid_t child, int number) {
    int status;
    CHECK(kill(child, number) == 0 && waitpid(child, &status, WUNTRACED) == child);
    return status;
}

#endif
