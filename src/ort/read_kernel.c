#include "ort/read_kernel.h"

#include "core/object.h"

/* A kernel can't list its attributes. A node with any other was not claimed. */
static const struct {
    const char *name;
    OrtOpAttrType type;
} attributes[] = {
    {"auto_pad", ORT_OP_ATTR_STRING},
    {"dilations", ORT_OP_ATTR_INTS},
    {"group", ORT_OP_ATTR_INT},
    {"kernel_shape", ORT_OP_ATTR_INTS},
    {"pads", ORT_OP_ATTR_INTS},
    {"strides", ORT_OP_ATTR_INTS},
    {"alpha", ORT_OP_ATTR_FLOAT},
    {"beta", ORT_OP_ATTR_FLOAT},
    {"transA", ORT_OP_ATTR_INT},
    {"transB", ORT_OP_ATTR_INT},
    {"K", ORT_OP_ATTR_INT},
    {"N", ORT_OP_ATTR_INT},
    {"bits", ORT_OP_ATTR_INT},
    {"block_size", ORT_OP_ATTR_INT},
    {"accuracy_level", ORT_OP_ATTR_INT},
};

/* With no `data`, gives the count. Fails for an attribute that the node lacks. */
static OrtStatus *get_attribute(const OrtKernelInfo *info, const char *name, OrtOpAttrType type,
                                void *data, size_t *count) {
    if (type == ORT_OP_ATTR_STRING)
        return berth_ort->KernelInfoGetAttribute_string(info, name, data, count);
    if (type == ORT_OP_ATTR_INTS)
        return berth_ort->KernelInfoGetAttributeArray_int64(info, name, data, count);
    *count = 1;
    if (type == ORT_OP_ATTR_INT)
        return berth_ort->KernelInfoGetAttribute_int64(info, name, data ? data : &(int64_t){0});
    return berth_ort->KernelInfoGetAttribute_float(info, name, data ? data : &(float){0});
}

static OrtStatus *read_attributes(const OrtKernelInfo *info, berth_graph *graph, berth_node *node) {
    BERTH_ORT_ALLOCATE(graph, node->attributes, BERTH_COUNT_OF(attributes));
    for (size_t i = 0; i < BERTH_COUNT_OF(attributes); i++) {
        const char *name = attributes[i].name;
        OrtOpAttrType type = attributes[i].type;
        size_t count = 0;
        OrtStatus *absent = get_attribute(info, name, type, NULL, &count);
        if (absent) {
            berth_ort->ReleaseStatus(absent);
            continue;
        }
        int64_t *data = NULL;
        BERTH_ORT_ALLOCATE(graph, data, count + 1);
        BERTH_ORT_TRY(get_attribute(info, name, type, data, &count));
        node->attributes[node->attribute_count++] =
            (berth_attribute){name, berth_ort_attribute_kind(type), count, data};
    }
    return NULL;
}

/* Each of these getters ends in a buffer and its size, and gives the size for no buffer. */
#define READ_TEXT(graph, text, getter, ...)                           \
    do {                                                              \
        size_t size_ = 0;                                             \
        char *read_ = NULL;                                           \
        BERTH_ORT_TRY(berth_ort->getter(__VA_ARGS__, NULL, &size_));  \
        BERTH_ORT_ALLOCATE(graph, read_, size_ + 1);                  \
        BERTH_ORT_TRY(berth_ort->getter(__VA_ARGS__, read_, &size_)); \
        (text) = read_;                                               \
    } while (0)

static OrtStatus *read_type(const OrtKernelInfo *info, bool output, size_t index,
                            berth_value *value) {
    OrtTypeInfo *type = NULL;
    BERTH_ORT_TRY((output ? berth_ort->KernelInfo_GetOutputTypeInfo
                          : berth_ort->KernelInfo_GetInputTypeInfo)(info, index, &type));
    OrtStatus *status = berth_ort_read_type(type, value);
    berth_ort->ReleaseTypeInfo(type);
    return status;
}

/* A model may declare less of the shape than the tensor has. */
static void give_data(berth_value *value, const berth_operand *tensor) {
    value->data = tensor->data;
    value->type = tensor->rank <= BERTH_MAX_RANK ? value->type : BERTH_OTHER_ELEMENT;
    for (value->rank = 0; value->rank < berth_min((int64_t)tensor->rank, BERTH_MAX_RANK);
         value->rank++)
        value->dims[value->rank] = tensor->dims[value->rank];
}

static OrtStatus *read_edges(const OrtKernelInfo *info, const berth_ort_kernel_constants *constants,
                             berth_graph *graph, berth_node *node, uint32_t *skipped) {
    size_t inputs = 0;
    BERTH_ORT_TRY(berth_ort->KernelInfo_GetInputCount(info, &inputs));
    BERTH_ORT_ALLOCATE(graph, graph->values, inputs + 1);
    BERTH_ORT_ALLOCATE(graph, graph->inputs, inputs);
    BERTH_ORT_ALLOCATE(graph, node->inputs, inputs + 1);
    node->input_count = (int)berth_min((int64_t)inputs, BERTH_ORT_KERNEL_INPUTS);
    *skipped = 0;
    for (int i = 0; i < node->input_count; i++) {
        berth_value *value = &graph->values[i];
        READ_TEXT(graph, value->name, KernelInfo_GetInputName, info, (size_t)i);
        const bool hint = constants->hints >> i & 1;
        if (*value->name) {
            BERTH_ORT_TRY(read_type(info, false, (size_t)i, value));
            node->inputs[i] = value;
        }
        value->constant = constants->tensors[i].data && !hint;
        if (constants->tensors[i].data && (!hint || value->type == BERTH_F32))
            give_data(value, &constants->tensors[i]);
        if (node->inputs[i] && !value->constant)
            graph->inputs[graph->input_count++] = value;
        else
            *skipped |= 1U << i;
    }
    berth_value *output = &graph->values[node->input_count];
    READ_TEXT(graph, output->name, KernelInfo_GetOutputName, info, 0);
    output->is_output = true;
    graph->value_count = (size_t)node->input_count + 1;
    graph->outputs = node->outputs = node->inputs + node->input_count;
    graph->output_count = node->output_count = 1;
    node->outputs[0] = output;
    return read_type(info, true, 0, output);
}

OrtStatus *berth_ort_read_kernel(const OrtKernelInfo *info,
                                 const berth_ort_kernel_constants *constants, berth_graph *graph,
                                 uint32_t *skipped_inputs) {
    BERTH_ORT_ALLOCATE(graph, graph->nodes, 1);
    graph->node_count = 1;
    berth_node *node = graph->nodes;
    READ_TEXT(graph, node->domain, KernelInfo_GetOperatorDomain, info);
    READ_TEXT(graph, node->type, KernelInfo_GetOperatorType, info);
    READ_TEXT(graph, node->name, KernelInfo_GetNodeName, info);
    BERTH_ORT_TRY(berth_ort->KernelInfo_GetOperatorSinceVersion(info, &node->version));
    BERTH_ORT_TRY(read_attributes(info, graph, node));
    BERTH_ORT_TRY(read_edges(info, constants, graph, node, skipped_inputs));
    node->name = *node->name ? node->name : node->outputs[0]->name;
    return berth_ort_resolve_claimed(graph);
}
