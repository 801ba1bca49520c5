#include "worker.h"

#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STRANGER = 54321 };

typedef struct answer {
    bool prepared, right;
    char warning[BERTH_ERROR_CAPACITY];
} answer;

/* The load then has one thread, so a signal always finds it in the same state. */
static void keep_to_one_processor(void) {
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    sched_setaffinity(0, sizeof here, &here);
}

static void work(sample *model, bool (*prepare)(void), int socket) {
    answer result = {.prepared = !prepare || prepare()};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (model->signal_while_packing)
        keep_to_one_processor();
    result.right = result.prepared && sample_load(model);
    memcpy(result.warning, model->weights.stats.warning, sizeof result.warning);
    if (write(socket, &result, sizeof result) > 0 && result.right)
        pause();
    _exit(0);
}

worker worker_start(sample *model, bool (*prepare)(void)) {
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    worker self = {.pid = fork(), .socket = ends[0]};
    assert_true(self.pid >= 0);
    if (self.pid == 0)
        work(model, prepare, ends[1]);
    close(ends[1]);
    return self;
}

void worker_await(worker *self) {
    answer result;
    assert_int_equal(read(self->socket, &result, sizeof result), sizeof result);
    if (!result.prepared) {
        print_message("this system gives the test no other user or namespace\n");
        skip();
    }
    assert_true(result.right);
    memcpy(self->warning, result.warning, sizeof self->warning);
}

worker worker_load(sample *model, bool (*prepare)(void)) {
    worker self = worker_start(model, prepare);
    worker_await(&self);
    return self;
}

void worker_await_signal(const worker *self, int signal) {
    siginfo_t info;
    assert_int_equal(waitid(P_PID, (id_t)self->pid, &info, WEXITED | WSTOPPED | WNOWAIT), 0);
    assert_int_equal(info.si_status, signal);
}

void worker_kill(const worker *self) {
    kill(self->pid, SIGKILL);
    assert_int_equal(waitpid(self->pid, NULL, 0), self->pid);
    close(self->socket);
}

bool become_stranger(void) {
    /* A change of user also takes away others' right to trace the process. */
    return setgid(STRANGER) == 0 && setuid(STRANGER) == 0;
}

bool become_stranger_in_own_pid_namespace(void) {
    if (unshare(CLONE_NEWPID) != 0)
        return false;
    pid_t inside = fork();
    if (inside > 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        waitpid(inside, NULL, 0);
        _exit(0);
    }
    return inside == 0 && become_stranger();
}

void assert_workers_pack_once(sample *model) {
    enum { WORKERS = 8 };
    worker workers[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        workers[i] = worker_start(model, NULL);
    for (int i = 0; i < WORKERS; i++) {
        worker_await(&workers[i]);
        assert_string_equal(workers[i].warning, "");
    }
    assert_int_equal(*sample_packs, SAMPLE_WEIGHTS);
    for (int i = 0; i < WORKERS; i++)
        worker_kill(&workers[i]);
}
