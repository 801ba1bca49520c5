#include "interop/process.h"

#include <dirent.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SECOND (1000 * MILLISECOND)

const bool has_fork = true;

static _Noreturn void give_up(const char *what) {
    perror(what);
    abort();
}

static uint64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

uint64_t now_ns(void) {
    return read_clock(CLOCK_MONOTONIC);
}

uint64_t processor_time_ns(void) {
    return read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

void sleep_ns(uint64_t ns) {
    nanosleep(&(struct timespec){(time_t)(ns / SECOND), (long)(ns % SECOND)}, NULL);
}

pid_t child_start(int (*body)(void *argument), void *argument) {
    pid_t child = fork();
    if (child < 0)
        give_up("fork");
    if (child > 0)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* cmocka's handlers would carry on with the next test in the child. */
    (void)signal(SIGSEGV, SIG_DFL);
    (void)signal(SIGBUS, SIG_DFL);
    _exit(body(argument));
}

typedef struct orders {
    peer_body *body;
    peer_gifts gifts;
} orders;

static int follow(void *given) {
    const orders *self = given;
    return self->body(&self->gifts);
}

pid_t peer_start(peer_body *body, peer_gifts gifts) {
    return child_start(follow, &(orders){body, gifts});
}

int child_finish(pid_t child) {
    int status = 0;
    if (waitpid(child, &status, 0) != child)
        give_up("waitpid");
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void child_kill(pid_t child) {
    kill(child, SIGKILL);
    (void)child_finish(child);
}

void *library_symbol(const char *library, const char *name) {
    void *opened = dlopen(library, RTLD_NOW);
    void *symbol = opened ? dlsym(opened, name) : NULL;
    if (!symbol)
        give_up(dlerror());
    return symbol;
}

const void *system_path(const char *path) {
    return path;
}

static size_t count_entries(const char *path) {
    DIR *directory = opendir(path);
    if (!directory)
        give_up(path);
    size_t count = 0;
    for (const struct dirent *entry; (entry = readdir(directory));)
        count += entry->d_name[0] != '.';
    closedir(directory);
    return count;
}

size_t count_fds(void) {
    return count_entries("/proc/self/fd");
}

size_t count_threads(void) {
    return count_entries("/proc/self/task");
}

static FILE *open_proc(const char *path) {
    FILE *file = fopen(path, "re");
    if (!file)
        give_up(path);
    return file;
}

size_t count_mappings(const char *text) {
    FILE *maps = open_proc("/proc/self/maps");
    size_t count = 0;
    for (char line[4096]; fgets(line, sizeof line, maps);)
        count += strstr(line, text) != NULL;
    (void)fclose(maps);
    return count;
}

size_t count_shared_mappings(void) {
    return count_mappings("/memfd:") + count_mappings("berth-test");
}

size_t count_memory_mappings(void) {
    return count_mappings("berth-memory");
}

size_t resident_bytes(void) {
    FILE *statm = open_proc("/proc/self/statm");
    char line[128];
    if (!fgets(line, sizeof line, statm))
        give_up("statm");
    (void)fclose(statm);
    return strtoul(line + strcspn(line, " "), NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}
