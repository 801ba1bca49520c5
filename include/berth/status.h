/* How every Berth call reports failure. */
#ifndef BERTH_STATUS_H
#define BERTH_STATUS_H

#ifdef __cplusplus
extern "C" {
#endif

#ifdef _WIN32
#define BERTH_API /* the libraries list their exports in .def files */
#else
#define BERTH_API __attribute__((visibility("default")))
#endif

typedef enum berth_status {
    BERTH_OK = 0,
    BERTH_INVALID_ARGUMENT = 1,
    BERTH_UNSUPPORTED = 2,
    BERTH_OUT_OF_MEMORY = 3,
    /* The operating system or a driver refused. */
    BERTH_SYSTEM_ERROR = 4,
    BERTH_TIMEOUT = 5,
    /* The work that was waited for failed, so its result must not be used. */
    BERTH_FAILED = 6,
    /* The other end of a channel has closed it or died. */
    BERTH_DISCONNECTED = 7,
} berth_status;

/* The cause of this thread's latest failed call. Valid until the thread's next Berth call. */
BERTH_API const char *berth_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
