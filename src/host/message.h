/* ONNX Runtime's error messages, for people who do not have its source. */
#ifndef BERTH_HOST_MESSAGE_H
#define BERTH_HOST_MESSAGE_H

#include <stddef.h>

/* Writes one line that starts with the cause. A message of an unknown form is kept as it is. */
void berth_host_message_shorten(const char *message, char *line, size_t size);

#endif
