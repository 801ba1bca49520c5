/* A session's run on one of our streams. The plugin has its own copy of libberth and its own queue,
 * so the two take turns on a timeline, which BERTH_ORT_RUN_BRIDGE names to it. */
#include "module.h"

#include <berth/ort.h>

enum { TURNS, RECEIPTS, TIMELINES };

typedef struct berth_py_bridge {
    berth_semaphore *timelines[TIMELINES];
    berth_handle handles[TIMELINES];
    unsigned long long id, value; /* that the latest run ends with */
} bridge;

/* What the plugin's work needs, until that is over. */
typedef struct hold {
    berth_semaphore_point end;
    size_t count;
    bool any_dma_buf, begun;
    struct held_memory {
        berth_memory *memory;
        bool write;
    } memories[];
} hold;

static void close_bridge(berth_py_stream *self) {
    /* This tells the plugin that it can let go of its queue. */
    (void)berth_semaphore_fail(self->bridge->timelines[TURNS], "the stream has ended");
    for (int i = 0; i < TIMELINES; i++) {
        berth_semaphore_release(self->bridge->timelines[i]);
        berth_handle_close(self->bridge->handles[i]);
    }
    free(self->bridge);
    self->bridge = NULL;
}

static bool open_bridge(berth_py_stream *self) {
    static unsigned long long last_id;
    bridge *made = self->bridge = malloc(sizeof *made);
    if (!made)
        return PyErr_NoMemory() != NULL;
    *made = (bridge){.handles = {-1, -1}, .id = ++last_id};
    for (int i = 0; i < TIMELINES; i++)
        if (!berth_py_check(berth_semaphore_create(BERTH_TIMELINE, &made->timelines[i])) ||
            !berth_py_check(berth_semaphore_export(made->timelines[i], &made->handles[i]))) {
            close_bridge(self);
            return false;
        }
    return true;
}

void berth_py_stream_release_runs(berth_py_stream *self, bool failed) {
    if (failed && self->bridge)
        close_bridge(self);
    PyDict_Clear(self->sessions);
}

/* Keeps the session of the next run, and lets go of those whose runs are over. */
static bool hold_session(berth_py_stream *self, PyObject *session) {
    uint64_t reached = 0;
    bool prunes = !(berth_py_gpu_may_wait && !berth_py_is_host(self->device)) &&
                  berth_semaphore_value(self->bridge->timelines[TURNS], &reached) == BERTH_OK;
    PyObject *kept = Py_BuildValue("{OK}", session, self->bridge->value + 2);
    PyObject *each = NULL;
    PyObject *end = NULL;
    for (Py_ssize_t at = 0; kept && PyDict_Next(self->sessions, &at, &each, &end);)
        if (each != session && !(prunes && PyLong_AsUnsignedLongLong(end) <= reached) &&
            PyDict_SetItem(kept, each, end) != 0)
            Py_CLEAR(kept);
    if (!kept)
        return false;
    PyObject *earlier = self->sessions;
    self->sessions = kept;
    self->in_run = true; /* ending a session may let other threads run */
    Py_DECREF(earlier);
    self->in_run = false;
    return true;
}

static berth_status access_all(const hold *self, bool begin) {
    berth_status first = BERTH_OK;
    for (size_t i = 0; i < self->count; i++) {
        berth_status status =
            berth_py_access(self->memories[i].memory, self->memories[i].write, begin);
        first = first == BERTH_OK ? status : first;
    }
    return first;
}

static berth_status begin_access(void *argument, berth_status so_far) {
    hold *self = argument;
    self->begun = so_far == BERTH_OK;
    return self->begun ? access_all(self, true) : BERTH_OK;
}

static berth_status let_go(void *argument, berth_status so_far) {
    hold *self = argument;
    /* A stream that is released skips its waits, but the plugin may be at work. */
    if (so_far != BERTH_OK && self->end.semaphore)
        (void)berth_semaphore_wait_all(&self->end, 1, BERTH_FOREVER);
    berth_semaphore_release(self->end.semaphore);
    berth_status status = self->begun ? access_all(self, false) : BERTH_OK;
    for (size_t i = 0; i < self->count; i++)
        berth_memory_release(self->memories[i].memory);
    free(self);
    return status;
}

static hold *hold_tensors(PyObject *tensors) {
    hold *self = calloc(1, sizeof *self + (size_t)PyList_Size(tensors) * sizeof *self->memories);
    if (!self) {
        PyErr_NoMemory();
        return NULL;
    }
    for (; (Py_ssize_t)self->count < PyList_Size(tensors); self->count++) {
        PyObject *tensor = PyList_GetItem(tensors, (Py_ssize_t)self->count);
        if (!PyObject_TypeCheck(tensor, berth_py_tensor_type)) {
            PyErr_Format(PyExc_TypeError, "a run on a stream takes only Berth's tensors, not %R",
                         Py_TYPE(tensor));
            let_go(self, BERTH_OK);
            return NULL;
        }
        const berth_py_memory *owner = ((berth_py_tensor *)tensor)->owner;
        self->memories[self->count] =
            (struct held_memory){owner->memory, !(owner->flags & BERTH_MEMORY_READ_ONLY)};
        self->any_dma_buf |= owner->dma_buf;
        berth_memory_retain(owner->memory);
    }
    return self;
}

/* Fails the stream at this point of its work, and so whatever it would signal next. */
static berth_status queue_failure(berth_stream *stream, const char *reason) {
    berth_semaphore_point never = {NULL, 1};
    berth_status status = berth_semaphore_create(BERTH_TIMELINE, &never.semaphore);
    if (status == BERTH_OK)
        status = berth_semaphore_fail(never.semaphore, reason);
    if (status == BERTH_OK)
        status = berth_stream_wait(stream, &never, 1, BERTH_FOREVER);
    berth_semaphore_release(never.semaphore);
    return status;
}

/* `start(key, entry)` runs the session, and returns the text of an error or None. */
static bool take_turns(berth_py_stream *self, PyObject *start, hold *held) {
    bridge *across = self->bridge;
    berth_semaphore_point begin = {across->timelines[TURNS], across->value + 1};
    if (!berth_py_check(berth_stream_signal(self->stream, &begin, 1)))
        return false;
    across->value += 2;
    self->runs++;
    self->in_run = true;
    PyObject *outcome = PyObject_CallFunction(
        start, "sN", BERTH_ORT_RUN_BRIDGE,
        PyUnicode_FromFormat("%llu %zd %zd %llu", across->id, across->handles[TURNS],
                             across->handles[RECEIPTS], across->value - 1));
    self->in_run = false;
    const char *problem = "the run was interrupted";
    bool answered = outcome && PyArg_Parse(outcome, "z", &problem);
    berth_status status = BERTH_OK;
    if (berth_semaphore_wait(across->timelines[RECEIPTS], begin.value, 0) == BERTH_OK) {
        held->end = (berth_semaphore_point){begin.semaphore, across->value};
        berth_semaphore_retain(held->end.semaphore);
        status = berth_stream_wait(self->stream, &held->end, 1, BERTH_FOREVER);
    } else if (!problem) {
        problem = "the session is not on this stream's device";
    }
    if (status == BERTH_OK && problem)
        status = queue_failure(self->stream, problem);
    Py_XDECREF(outcome);
    return answered && berth_py_check(status);
}

static int to_point(PyObject *pair, void *result) {
    berth_semaphore_point *point = result;
    berth_py_semaphore *semaphore = NULL;
    if (pair != Py_None &&
        !PyArg_Parse(pair, "(O!O&);expected (Semaphore, value)", berth_py_semaphore_type,
                     &semaphore, berth_py_to_value, &point->value))
        return 0;
    point->semaphore = semaphore ? semaphore->semaphore : NULL;
    return 1;
}

PyObject *berth_py_stream_run(berth_py_stream *self, PyObject *arguments) {
    PyObject *session = NULL;
    PyObject *tensors = NULL;
    PyObject *start = NULL;
    berth_semaphore_point wait = {0};
    berth_semaphore_point signal = {0};
    uint64_t timeout_ns = BERTH_FOREVER;
    if (!PyArg_ParseTuple(arguments, "OO!OO&O&O&", &session, &PyList_Type, &tensors, &start,
                          to_point, &wait, to_point, &signal, berth_py_to_timeout, &timeout_ns))
        return NULL;
    if (self->in_run)
        return PyErr_Format(PyExc_RuntimeError, "another thread is queueing a run on this stream");
    if ((!self->bridge && !open_bridge(self)) || !hold_session(self, session))
        return NULL;
    hold *held = hold_tensors(tensors);
    if (!held)
        return NULL;
    if (wait.semaphore && !berth_py_check(berth_stream_wait(self->stream, &wait, 1, timeout_ns))) {
        let_go(held, BERTH_OK);
        return NULL;
    }
    bool queued = (!held->any_dma_buf ||
                   berth_py_check(berth_stream_call(self->stream, begin_access, held))) &&
                  take_turns(self, start, held);
    /* If even this fails, the memories are leaked rather than taken from under the plugin. */
    berth_status status = berth_stream_call(self->stream, let_go, held);
    if (status == BERTH_OK && signal.semaphore)
        status = queued ? berth_stream_signal(self->stream, &signal, 1)
                        : berth_semaphore_fail(signal.semaphore, "the run could not be queued");
    return queued ? berth_py_result(status) : NULL;
}
