#include "host/message.h"

#include "base/arithmetic.h"

#include <stdio.h>
#include <string.h>

/* Past the bracket that closes the one at the start, or at the end of the text. */
static const char *skip_brackets(const char *text) {
    int depth = 0;
    do
        depth += (strchr("([", *text) != NULL) - (strchr(")]", *text) != NULL);
    while (*++text && depth > 0);
    return text;
}

/* ONNX Runtime names a function by one word, or by all of its C++ signature. */
static const char *skip_function(const char *text) {
    const char *open = strchr(text, '(');
    const char *scope = strstr(text, "::");
    if (!open || !scope || scope > open || open[-1] == ' ')
        return text + strcspn(text, " ");
    for (text = open; *text;) {
        if (*text == '(')
            text = skip_brackets(text);
        else if (strncmp(text, " [with ", strlen(" [with ")) == 0)
            text = skip_brackets(text + 1);
        else if (*text != ' ' || strncmp(text, " const ", strlen(" const ")) == 0)
            text++;
        else
            break;
    }
    return text;
}

/* What follows a source file, its line and its function at the start of the text, or NULL. */
static const char *skip_source(const char *text) {
    static const char *const suffixes[] = {".cc:", ".cpp:", ".h:"};
    size_t word = strcspn(text, " ");
    size_t digits = word;
    while (digits > 0 && text[digits - 1] >= '0' && text[digits - 1] <= '9')
        digits--;
    for (size_t i = 0; i < BERTH_COUNT_OF(suffixes) && digits < word && text[word]; i++) {
        size_t length = strlen(suffixes[i]);
        if (digits <= length || strncmp(text + digits - length, suffixes[i], length) != 0)
            continue;
        const char *rest = skip_function(text + word + 1);
        /* A failed assertion says most in the sentence after its condition, if it has one. */
        const char *condition = strstr(rest, " was false. ");
        const char *sentence = condition ? condition + strlen(" was false. ") : "";
        return *sentence ? sentence : rest + (*rest == ' ');
    }
    return NULL;
}

/* What follows one of the phrases that ONNX Runtime puts before a cause, or NULL. */
static const char *skip_preamble(const char *text) {
    static const struct {
        const char *start, *end;
    } phrases[] = {
        {"Load model from ", " failed:"},
        {"Exception during ", ": "},
        {"Error creating execution provider", ": "},
        {"[ONNXRuntimeError] : ", " : "},
        {"INVALID_ARGUMENT", " : "},
        {"NOT_IMPLEMENTED", " : "},
        {"FAIL", " : "},
    };
    for (size_t i = 0; i < BERTH_COUNT_OF(phrases); i++) {
        size_t length = strlen(phrases[i].start);
        const char *end = strncmp(text, phrases[i].start, length) == 0
                              ? strstr(text + length, phrases[i].end)
                              : NULL;
        if (end)
            return end + strlen(phrases[i].end);
    }
    return skip_source(text);
}

void berth_host_message_shorten(const char *message, char *line, size_t size) {
    static const char running[] = "Non-zero status code returned while running ";
    static const char named[] = " node. Name:";
    static const char said[] = " Status Message: ";
    /* Of nodes within nodes, the innermost is the one that failed. */
    const char *type = NULL;
    const char *name = NULL;
    const char *name_end = NULL;
    for (const char *rest = message; *rest;) {
        message = rest;
        const char *at_name = strncmp(rest, running, strlen(running)) ? NULL : strstr(rest, named);
        const char *at_cause = at_name ? strstr(at_name, said) : NULL;
        if (at_cause) {
            type = message + strlen(running);
            name = at_name + strlen(named);
            name_end = at_cause;
        }
        rest = at_cause ? at_cause + strlen(said) : skip_preamble(rest);
        if (!rest)
            break;
    }
    int length = (int)strlen(message);
    while (length > 0 && strchr(" \n", message[length - 1]))
        length--;
    /* Berth's own errors name their node already. */
    if (type && !strstr(message, " node '"))
        (void)snprintf(line, size, "%.*s (in %.*s node %.*s)", length, message,
                       (int)(name - strlen(named) - type), type, (int)(name_end - name), name);
    else
        (void)snprintf(line, size, "%.*s", length, message);
    for (char *c = line; (c = strchr(c, '\n'));)
        *c = ' ';
}
