/* MinGW's header, with two things spelled as glibc has them. */
#ifndef BERTH_TESTS_GPU_STANDIN_WINDOWS_PTHREAD_H
#define BERTH_TESTS_GPU_STANDIN_WINDOWS_PTHREAD_H

#include_next <pthread.h>

#define PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP PTHREAD_RECURSIVE_MUTEX_INITIALIZER
#undef pthread_atfork
#define pthread_atfork(before, in_parent, in_child) \
    ((void)(before), (void)(in_parent), (void)(in_child))

#endif
