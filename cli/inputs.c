#include "inputs.h"

#include "npy.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_READ = 1 << 20, USUAL_SIDE = 224, USUAL_LENGTH = 128 };
#define LARGEST_FILE ((size_t)4 << 30)

const berth_cli_option berth_cli_made_up_options[] = {
    {"shape", 0, "NAME=1x3x224x224", "of an input that has no file; may be repeated"},
    {0},
};

static berth_status read_all(FILE *file, uint8_t **bytes, size_t *size) {
    for (size_t room = FIRST_READ; !feof(file); room *= 2) {
        if (room > LARGEST_FILE)
            return BERTH_FAIL(BERTH_UNSUPPORTED, "only files under 4 GiB are read");
        uint8_t *grown = realloc(*bytes, room);
        if (!grown)
            return BERTH_NO_MEMORY();
        *bytes = grown;
        *size += fread(grown + *size, 1, room - *size, file);
        if (ferror(file))
            return BERTH_FAIL(BERTH_SYSTEM_ERROR, "%s", strerror(errno));
    }
    return *size ? BERTH_OK : BERTH_FAIL(BERTH_INVALID_ARGUMENT, "it is empty");
}

static berth_status read_file(const berth_cli_arguments *arguments, const char *path,
                              const berth_tensor_info *declared, berth_tensor_info *tensor,
                              json_t *placements) {
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
    if (!file)
        return BERTH_FAIL(BERTH_SYSTEM_ERROR, "%s", strerror(errno));
    uint8_t *bytes = NULL;
    size_t size = 0;
    berth_status status = read_all(file, &bytes, &size);
    if (file != stdin)
        (void)fclose(file);
    if (status == BERTH_OK)
        status = berth_npy_recognise(bytes, size)
                     ? berth_npy_read(bytes, size, declared, tensor)
                     : berth_cli_picture_read(arguments, bytes, size, declared, tensor, placements);
    free(bytes);
    return status;
}

/* What follows "NAME=" for that input, or NULL. */
static const char *after_name(const char *text, const berth_tensor_info *declared) {
    size_t length = strlen(declared->name);
    return strncmp(text, declared->name, length) == 0 && text[length] == '=' ? text + length + 1
                                                                             : NULL;
}

/* The input that the text names, or the number of inputs. */
static size_t find_named(const char *text, const berth_signature *model) {
    size_t i = 0;
    while (i < model->input_count && !after_name(text, &model->tensors[i]))
        i++;
    return i;
}

static berth_status list_inputs(berth_status status, const berth_signature *model) {
    berth_set_error("%s; the model takes", berth_last_error());
    for (size_t i = 0; i < model->input_count; i++)
        berth_set_error("%s%s \"%s\" (%s %s)", berth_last_error(), i ? "," : "",
                        model->tensors[i].name,
                        berth_element_describe(model->tensors[i].type)->name,
                        berth_shape_print(&model->tensors[i]).text);
    return model->input_count ? status : BERTH_FAIL(status, "%s none", berth_last_error());
}

/* Those with a name first, and then the others into the gaps. */
static berth_status read_files(const berth_cli_arguments *arguments, size_t first,
                               const berth_signature *model, berth_cli_inputs *inputs, bool named) {
    berth_tensor_info *tensors = inputs->tensors;
    for (size_t n = first; n < arguments->operand_count; n++) {
        const char *path = arguments->operands[n];
        size_t i = find_named(path, model);
        if (named != (i < model->input_count))
            continue;
        if (named)
            path = after_name(path, &model->tensors[i]);
        else
            for (i = 0; i < model->input_count && tensors[i].data;)
                i++;
        if (i == model->input_count || tensors[i].data)
            return list_inputs(BERTH_FAIL(BERTH_INVALID_ARGUMENT, "%s is one too many", path),
                               model);
        berth_status status = BERTH_IN_CONTEXT(
            read_file(arguments, path, &model->tensors[i], &tensors[i], inputs->placements), "%s",
            path);
        if (status != BERTH_OK)
            return !named && strchr(path, '=') ? list_inputs(status, model) : status;
    }
    return BERTH_OK;
}

static berth_status choose_shape(const berth_cli_arguments *arguments,
                                 const berth_tensor_info *declared, berth_tensor_info *tensor) {
    int64_t dims[BERTH_MAX_TENSOR_RANK];
    const char *option = NULL;
    for (size_t i = 0; (option = berth_cli_value_at(arguments, "shape", i)); i++) {
        const char *text = after_name(option, declared);
        size_t rank = text ? berth_cli_integers(text, 'x', dims, BERTH_COUNT_OF(dims)) : 0;
        if (text && rank == 0)
            return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "--shape has \"%s\", not one such as 1x3x8",
                              text);
        if (text)
            return berth_shape_apply(declared, dims, rank, tensor);
    }
    if (declared->rank < 0)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "\"%s\" may have any shape: give it a --shape",
                          declared->name);
    for (int32_t i = 0; i < declared->rank; i++) {
        int64_t usual = i == 0 ? 1 : declared->rank == 4 ? USUAL_SIDE : USUAL_LENGTH;
        dims[i] = declared->dims[i] < 0 ? usual : declared->dims[i];
    }
    return berth_shape_apply(declared, dims, (size_t)declared->rank, tensor);
}

/* Noise from -1 to 1, or ones, which are valid as masks, token types and indices. */
static berth_status make_up_input(const berth_cli_arguments *arguments,
                                  const berth_tensor_info *declared, berth_tensor_info *tensor) {
    BERTH_TRY(choose_shape(arguments, declared, tensor));
    if (!(tensor->data = malloc(tensor->size + 1)))
        return BERTH_NO_MEMORY();
    const berth_element_info *element = berth_element_describe(tensor->type);
    uint32_t noise = 1;
    for (size_t i = 0; i < berth_elements_in(tensor->type, tensor->size); i++) {
        noise = noise * 1664525 + 1013904223; /* the same on every system, unlike rand */
        berth_element_set(tensor->type, tensor->data, i,
                          element->kind == 'f' ? 2.0 * noise / UINT32_MAX - 1 : 1);
    }
    return BERTH_OK;
}

berth_status berth_cli_inputs_read(const berth_cli_arguments *arguments, size_t first,
                                   const berth_signature *model, bool make_up,
                                   berth_cli_inputs *inputs) {
    inputs->count = model->input_count;
    inputs->placements = json_object();
    if (!(inputs->tensors = calloc(inputs->count + 1, sizeof *inputs->tensors)))
        return BERTH_NO_MEMORY();
    const char *shape = NULL;
    for (size_t i = 0; (shape = berth_cli_value_at(arguments, "shape", i)); i++)
        if (find_named(shape, model) == model->input_count)
            return list_inputs(
                BERTH_FAIL(BERTH_INVALID_ARGUMENT, "--shape %s names no input", shape), model);
    BERTH_TRY(read_files(arguments, first, model, inputs, true));
    BERTH_TRY(read_files(arguments, first, model, inputs, false));
    for (size_t i = 0; i < inputs->count; i++) {
        const berth_tensor_info *declared = &model->tensors[i];
        if (!inputs->tensors[i].data && !make_up)
            return list_inputs(
                BERTH_FAIL(BERTH_INVALID_ARGUMENT, "there is no file for \"%s\"", declared->name),
                model);
        if (!inputs->tensors[i].data)
            BERTH_TRY(make_up_input(arguments, declared, &inputs->tensors[i]));
    }
    return BERTH_OK;
}

void berth_cli_inputs_free(berth_cli_inputs *inputs) {
    for (size_t i = 0; inputs->tensors && i < inputs->count; i++)
        free(inputs->tensors[i].data);
    free(inputs->tensors);
    json_decref(inputs->placements);
}
