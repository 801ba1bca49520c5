/* Einsum of one or two operands, as views, sums and one product of matrices. */
#include "graph/lower/matrix.h"

#include <inttypes.h>
#include <string.h>

/* A label is a place in this list. The axes of an ellipsis take the first ones, from the right. */
static const char label_names[] = "01234567abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
enum { LABEL_COUNT = sizeof label_names - 1, MOST_OPERANDS = 2 };

typedef uint64_t label_set;

/* A tensor whose axes have distinct labels, and none of which has just one element. */
typedef struct term {
    berth_tensor x;
    int labels[BERTH_MAX_RANK];
    label_set set;
} term;

static label_set set_of(int64_t label) {
    return (label_set)1 << label;
}

static char *equation_of(berth_planner *planner) {
    const berth_attribute *given =
        berth_node_attribute(planner->node, "equation", BERTH_ATTRIBUTE_STRING);
    char *text = berth_planner_allocate(planner, strlen(given->data) + 1, 1);
    char *end = text;
    for (const char *c = given->data; *c; c++)
        if (*c != ' ')
            *end++ = *c;
    return text;
}

/* Reads up to a comma, an arrow or the end. An ellipsis stands for `unnamed` axes. */
static berth_ints read_labels(berth_planner *planner, const char **text, int64_t unnamed) {
    berth_ints labels = {0};
    bool ellipsis = false;
    for (; **text && **text != ',' && **text != '-'; ++*text) {
        const char *letter = strchr(label_names + BERTH_MAX_RANK, **text);
        BERTH_EXPECT(planner,
                     labels.count < BERTH_MAX_RANK + !letter &&
                         (letter || (!ellipsis && unnamed >= 0 && strncmp(*text, "...", 3) == 0)),
                     "its equation doesn't suit its operands at '%s'", *text);
        if (letter) {
            labels.at[labels.count++] = letter - label_names;
            continue;
        }
        for (int64_t i = unnamed; i > 0; i--)
            labels.at[labels.count++] = BERTH_MAX_RANK - i;
        ellipsis = true;
        *text += 2;
    }
    return labels;
}

/* A label that repeats takes the diagonal. `sizes` starts as ones. */
static term label_axes(berth_planner *planner, berth_tensor x, const berth_ints *labels,
                       int64_t *sizes) {
    BERTH_EXPECT(planner, labels->count == x.rank, "its equation names %d axes of %s",
                 labels->count, berth_planner_describe(planner, &x));
    term t = {x};
    t.x.rank = 0;
    for (int i = 0; i < x.rank; i++) {
        const int label = (int)labels->at[i];
        if (x.dims[i] == 1)
            continue;
        BERTH_EXPECT(planner, sizes[label] == 1 || sizes[label] == x.dims[i],
                     "axes of %" PRId64 " and %" PRId64 " have the same label", sizes[label],
                     x.dims[i]);
        sizes[label] = x.dims[i];
        int axis = 0;
        while (axis < t.x.rank && t.labels[axis] != label)
            axis++;
        t.x.strides[axis] = x.strides[i] + (axis < t.x.rank ? t.x.strides[axis] : 0);
        t.x.dims[axis] = x.dims[i];
        t.x.rank += axis == t.x.rank;
        t.labels[axis] = label;
        t.set |= set_of(label);
    }
    return t;
}

/* The axes that are summed stay, with one element. */
static void sum_all_but(berth_planner *planner, term *t, label_set kept) {
    unsigned axes = 0;
    for (int i = 0; i < t->x.rank; i++)
        axes |= kept & set_of(t->labels[i]) ? 0 : 1U << i;
    if (axes)
        t->x = berth_lower_reduce(planner, BERTH_REDUCE_SUM, t->x, axes);
    t->set &= kept;
}

/* Appends the labels of `model` that are in the set, in its order. */
static void list_labels(const term *model, label_set set, berth_ints *list) {
    for (int i = 0; i < model->x.rank; i++)
        if (set & set_of(model->labels[i]))
            list->at[list->count++] = model->labels[i];
}

/* With an axis for each label, which has one element if the term lacks it. */
static berth_tensor view_as(const term *t, const berth_ints *labels) {
    berth_tensor y = t->x;
    y.rank = labels->count;
    for (int i = 0; i < y.rank; i++) {
        y.dims[i] = y.strides[i] = 1;
        for (int axis = 0; axis < t->x.rank; axis++)
            if (t->labels[axis] == labels->at[i]) {
                y.dims[i] = t->x.dims[axis];
                y.strides[i] = t->x.strides[axis];
            }
    }
    return y;
}

/* As [batch, rows, columns], where each has the labels of one set in the order of one term. */
static berth_tensor as_matrices(berth_planner *planner, const term *t, const term *const *models,
                                const label_set *sets) {
    berth_ints labels = {0};
    int64_t dims[3];
    for (int i = 0; i < 3; i++) {
        const int first = labels.count;
        list_labels(models[i], sets[i], &labels);
        const berth_tensor view = view_as(t, &labels);
        dims[i] = berth_tensor_span(&view, first, labels.count);
    }
    return berth_planner_reshape(planner, view_as(t, &labels), 3, dims);
}

static term multiply(berth_planner *planner, const term *a, const term *b, label_set kept,
                     const int64_t *sizes) {
    const label_set batch = a->set & b->set & kept, depth = a->set & b->set & ~kept;
    const label_set rows = a->set & ~b->set, columns = b->set & ~a->set;
    const berth_tensor left =
        as_matrices(planner, a, (const term *[]){a, a, a}, (label_set[]){batch, rows, depth});
    const berth_tensor right =
        as_matrices(planner, b, (const term *[]){a, a, b}, (label_set[]){batch, depth, columns});
    term y = {depth ? berth_lower_multiply(planner, left, right)
                    : berth_lower_binary(planner, BERTH_MULTIPLY, left, right)};
    berth_ints labels = {0};
    list_labels(a, batch, &labels);
    list_labels(a, rows, &labels);
    list_labels(b, columns, &labels);
    int64_t dims[BERTH_MAX_RANK] = {0};
    for (int i = 0; i < labels.count; i++) {
        y.labels[i] = (int)labels.at[i];
        dims[i] = sizes[labels.at[i]];
    }
    y.x = berth_planner_reshape(planner, y.x, labels.count, dims);
    return y;
}

/* With no arrow, the result has the ellipsis and then the letters that occur once. */
static berth_ints result_labels(berth_planner *planner, const char *text, const int *uses) {
    int unnamed = 0;
    for (int label = 0; label < BERTH_MAX_RANK; label++)
        unnamed += uses[label] > 0;
    char implied[LABEL_COUNT] = "->...";
    for (int label = BERTH_MAX_RANK; label < LABEL_COUNT; label++)
        if (uses[label] == 1)
            implied[strlen(implied)] = label_names[label];
    text = *text ? text : implied;
    BERTH_EXPECT(planner, strncmp(text, "->", 2) == 0, "its equation goes on with '%s'", text);
    text += 2;
    const berth_ints labels = read_labels(planner, &text, unnamed);
    BERTH_EXPECT(planner, !*text && labels.count <= BERTH_MAX_RANK,
                 "its equation must have one result, of a rank of at most %d", BERTH_MAX_RANK);
    return labels;
}

static void lower_einsum(berth_planner *planner, const berth_node *node) {
    const char *text = equation_of(planner);
    int64_t sizes[LABEL_COUNT];
    for (int label = 0; label < LABEL_COUNT; label++)
        sizes[label] = 1;
    int uses[LABEL_COUNT] = {0};
    term terms[MOST_OPERANDS] = {0};
    for (int i = 0; i < node->input_count; i++) {
        BERTH_EXPECT(planner, i == 0 || *text == ',', "its equation lacks operand %d", i);
        text += i > 0;
        const berth_tensor x = berth_planner_input(planner, i);
        const int64_t named = (int64_t)strcspn(text, ",-") - (int64_t)strlen("...");
        const berth_ints labels = read_labels(planner, &text, named < 0 ? -1 : x.rank - named);
        terms[i] = label_axes(planner, x, &labels, sizes);
        for (int axis = 0; axis < labels.count; axis++)
            uses[labels.at[axis]]++;
    }
    const berth_ints result = result_labels(planner, text, uses);
    label_set kept = 0;
    for (int i = 0; i < result.count; i++) {
        BERTH_EXPECT(planner, uses[result.at[i]] > 0 && !(kept & set_of(result.at[i])),
                     "its result's label '%c' is new or repeated", label_names[result.at[i]]);
        kept |= set_of(result.at[i]);
    }
    for (int i = 0; i < node->input_count; i++)
        sum_all_but(planner, &terms[i], kept | terms[1 - i].set);
    const term y =
        node->input_count == 1 ? terms[0] : multiply(planner, terms, terms + 1, kept, sizes);
    berth_planner_output(planner, 0, view_as(&y, &result));
}

static const char *objection_to_einsum(const berth_node *node) {
    const berth_attribute *given = berth_node_attribute(node, "equation", BERTH_ATTRIBUTE_STRING);
    if (!given || node->input_count > MOST_OPERANDS)
        return "Berth has this operator for one or two operands";
    /* NumPy and ORT may sort these differently. */
    return !strchr(given->data, '>') && strpbrk(given->data, strchr(label_names, 'A'))
               ? "its equation has capitals and no result"
               : NULL;
}

const berth_operator berth_einsum_operators[] = {
    {"Einsum", 12, "equation", .lower = lower_einsum, .objection = objection_to_einsum},
    {0},
};
