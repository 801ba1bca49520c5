#include "os/thread.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool holding;

static void *hold_for_a_while(void *unused) {
    berth_os_forks_block();
    pthread_mutex_lock(&lock);
    holding = 1;
    usleep(100000);
    pthread_mutex_unlock(&lock);
    berth_os_forks_allow();
    return unused;
}

static void a_child_inherits_no_lock_that_a_thread_of_ours_held(void **state) {
    (void)state;
    pthread_t thread;
    assert_int_equal(berth_os_thread_start("holder", hold_for_a_while, NULL, &thread), BERTH_OK);
    while (!holding)
        usleep(100);
    pid_t child = fork();
    if (child == 0) {
        berth_os_forks_block();
        berth_os_forks_allow();
        _exit(pthread_mutex_trylock(&lock));
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    pthread_join(thread, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_inherits_no_lock_that_a_thread_of_ours_held)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
