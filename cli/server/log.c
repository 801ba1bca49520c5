#include "../report.h"
#include "os/listener.h"
#include "server.h"

#include <stdarg.h>
#include <stdlib.h>
#include <time.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool writes_json;
static json_int_t dropped;

void berth_server_log_open(bool as_json) {
    writes_json = as_json;
}

/* Such as: berth serve: connected client=1 model="detector" */
static void write_text(const char *event, json_t *fields) {
    char line[4 * BERTH_ERROR_CAPACITY];
    size_t length = (size_t)snprintf(line, sizeof line, "berth serve: %s", event);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(fields, key, value) {
        char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(3));
        if (text && length < sizeof line)
            length += (size_t)snprintf(line + length, sizeof line - length, " %s=%s", key, text);
        free(text);
    }
    (void)fprintf(stderr, "%s\n", line);
}

static void write_json(const char *event, json_t *fields) {
    json_t *whole = json_pack("{sI ss}", "time", (json_int_t)time(NULL), "event", event);
    json_object_update(whole, fields);
    char *line = json_dumps(whole, JSON_REAL_PRECISION(3));
    if (line)
        (void)fprintf(stderr, "%s\n", line);
    free(line);
    json_decref(whole);
}

void berth_server_log(const char *event, const char *fields, ...) {
    va_list arguments;
    va_start(arguments, fields);
    json_t *object = json_vpack_ex(NULL, 0, fields, arguments);
    va_end(arguments);
    pthread_mutex_lock(&lock);
    /* A log that nobody reads must not hold up the clients. */
    if (berth_os_log_has_room()) {
        if (dropped)
            json_object_set_new(object, "lines_dropped", json_integer(dropped));
        (writes_json ? write_json : write_text)(event, object);
        dropped = 0;
    } else {
        dropped++;
    }
    pthread_mutex_unlock(&lock);
    json_decref(object);
}

void berth_server_log_plugin(OrtLoggingLevel level, const char *message) {
    if (level >= ORT_LOGGING_LEVEL_WARNING)
        berth_server_log("warning", "{so}", "message", berth_cli_text(message));
}
