#include "command.h"

#include "base/names.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OPTIONS = 48, FIRST_LONG_CODE = 256, HELP_COLUMN = 30 };

static const berth_cli_option common_options[] = {
    {"json", 0, NULL, "print the result as JSON"},
    {"help", 'h', NULL, "print this help"},
    {0},
};

static size_t list_options(const berth_cli_command *command, const berth_cli_option **options) {
    size_t count = 0;
    for (size_t i = 0; i <= BERTH_CLI_OPTION_LISTS; i++) {
        const berth_cli_option *option =
            i < BERTH_CLI_OPTION_LISTS ? command->options[i] : common_options;
        while (option && option->name && count < MAX_OPTIONS)
            options[count++] = option++;
    }
    return count;
}

void berth_cli_help(const berth_cli_command *command) {
    printf("Usage: berth %s [OPTION...]%s%s\n\n%s.\n", command->name, *command->operands ? " " : "",
           command->operands, command->summary);
    if (command->details)
        printf("\n%s\n", command->details);
    printf("\nOptions:\n");
    const berth_cli_option *options[MAX_OPTIONS];
    size_t count = list_options(command, options);
    for (size_t i = 0; i < count; i++) {
        const berth_cli_option *option = options[i];
        int width = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
        width += printf("--%s %s", option->name, option->value ? option->value : "");
        if (width >= HELP_COLUMN)
            width = printf("\n") - 1;
        printf("%*s%s\n", HELP_COLUMN - width, "", option->help);
    }
}

static berth_status add_value(json_t *given, const char *name, const char *value) {
    if (!json_object_get(given, name))
        json_object_set_new(given, name, json_array());
    /* Unchecked, because a path need not be UTF-8. */
    if (json_array_append_new(json_object_get(given, name), json_string_nocheck(value)) != 0)
        return BERTH_NO_MEMORY();
    return BERTH_OK;
}

static berth_status read_options(const berth_cli_command *command, int argc, char **argv,
                                 json_t *given) {
    const berth_cli_option *options[MAX_OPTIONS];
    struct option table[MAX_OPTIONS + 1] = {0};
    char letters[2 * MAX_OPTIONS + 2] = ":";
    char *letter = letters + 1;
    size_t count = list_options(command, options);
    for (size_t i = 0; i < count; i++) {
        int code = options[i]->letter ? options[i]->letter : FIRST_LONG_CODE + (int)i;
        table[i] = (struct option){options[i]->name, options[i]->value != NULL, NULL, code};
        if (options[i]->letter)
            *letter++ = options[i]->letter;
        if (options[i]->letter && options[i]->value)
            *letter++ = ':';
    }
    for (int code = 0; (code = getopt_long(argc, argv, letters, table, NULL)) != -1;) {
        if (code == ':')
            return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "%s needs a value", argv[optind - 1]);
        if (code == '?' && optopt > 0 && optopt < FIRST_LONG_CODE)
            return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "there is no option -%c", optopt);
        if (code == '?')
            return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "there is no option %s", argv[optind - 1]);
        for (size_t i = 0; i < count; i++)
            if (table[i].val == code)
                BERTH_TRY(add_value(given, table[i].name, optarg ? optarg : ""));
    }
    return BERTH_OK;
}

berth_status berth_cli_parse(const berth_cli_command *command, int argc, char **argv,
                             berth_cli_arguments *arguments) {
    *arguments = (berth_cli_arguments){.options = json_object()};
    BERTH_TRY(read_options(command, argc, argv, arguments->options));
    arguments->operands = argv + optind;
    arguments->operand_count = (size_t)(argc - optind);
    if (berth_cli_value(arguments, "help"))
        return BERTH_OK;
    if (arguments->operand_count < command->fewest_operands)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "expected %s", command->operands);
    if (arguments->operand_count > command->most_operands)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "did not expect \"%s\"",
                          arguments->operands[command->most_operands]);
    return BERTH_OK;
}

const char *berth_cli_value_at(const berth_cli_arguments *arguments, const char *name,
                               size_t index) {
    return json_string_value(json_array_get(json_object_get(arguments->options, name), index));
}

const char *berth_cli_value(const berth_cli_arguments *arguments, const char *name) {
    size_t count = json_array_size(json_object_get(arguments->options, name));
    return count ? berth_cli_value_at(arguments, name, count - 1) : NULL;
}

size_t berth_cli_integers(const char *text, char mark, int64_t *numbers, size_t most) {
    for (size_t count = 0; count < most && isdigit((unsigned char)*text);) {
        char *end = NULL;
        numbers[count] = strtoll(text, &end, 10);
        if (numbers[count++] > INT32_MAX || (*end && *end != mark))
            break;
        if (!*end)
            return count;
        text = end + 1;
    }
    return 0;
}

berth_status berth_cli_number(const berth_cli_arguments *arguments, const char *name, size_t least,
                              size_t most, size_t *number) {
    const char *text = berth_cli_value(arguments, name);
    if (!text)
        return BERTH_OK;
    static const char units[] = "KMG";
    char *end = NULL;
    size_t value = strtoull(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;
    size_t factor = unit ? (size_t)1 << 10 * (unit - units + 1) : 1;
    if (!isdigit((unsigned char)*text) || end[unit != NULL] ||
        __builtin_mul_overflow(value, factor, &value) || value < least || value > most)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "--%s is \"%s\", not a number from %zu to %zu",
                          name, text, least, most);
    *number = value;
    return BERTH_OK;
}

berth_status berth_cli_choice(const berth_cli_arguments *arguments, const char *name,
                              const char *choices, int *position) {
    const char *text = berth_cli_value(arguments, name);
    if (!text)
        return BERTH_OK;
    int found = berth_names_find(choices, text);
    if (found < 0)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "--%s is \"%s\", not one of %s", name, text,
                          choices + (*choices == '|'));
    *position = found;
    return BERTH_OK;
}
