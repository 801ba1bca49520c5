/* Activations, arithmetic, comparisons, Cast and Where. */
#include "graph/planner.h"

#include <float.h>
#include <math.h>

static berth_function activation_of(const berth_node *node) {
    berth_function_kind kind = (berth_function_kind)node->op->variant;
    float alpha = berth_node_float(node, "alpha", 1);
    switch (kind) {
    case BERTH_CLAMP:
        return (berth_function){kind, 0, INFINITY};
    case BERTH_HARD_SWISH:
        return (berth_function){kind, 1.0F / 6, 0.5F};
    case BERTH_GELU:
    case BERTH_GELU_TANH:
        return (berth_function){
            berth_node_choice(node, "approximate", "none tanh") ? BERTH_GELU_TANH : kind, 0.5F, 0};
    case BERTH_ELU:
        return (berth_function){kind, alpha, berth_node_float(node, "gamma", 1)};
    default:
        /* ORT has filled in the defaults of the attributes that a model leaves out. */
        return (berth_function){kind, alpha, berth_node_float(node, "beta", 0)};
    }
}

static const char *objection_to_gelu(const berth_node *node) {
    return berth_node_choice(node, "approximate", "none tanh") < 0 ? "unknown approximation" : NULL;
}

bool berth_node_activation(const berth_node *node, float alpha, float beta, berth_function *out) {
    const berth_function functions[] = {
        {BERTH_IDENTITY, 0, 0},
        {BERTH_CLAMP, 0, INFINITY},
        {BERTH_CLAMP, alpha, beta},
        {BERTH_LEAKY, alpha, 0},
        {BERTH_SIGMOID, 0, 0},
        {BERTH_TANH, 0, 0},
        {BERTH_HARD_SIGMOID, alpha, beta},
    };
    int choice =
        berth_node_choice(node, "activation", " Relu Clip LeakyRelu Sigmoid Tanh HardSigmoid");
    if (choice != BERTH_UNKNOWN)
        *out = functions[choice];
    return choice != BERTH_UNKNOWN;
}

/* BiasGelu and FastGelu add their second input first. */
static void lower_activation(berth_planner *planner, const berth_node *node) {
    berth_tensor x = berth_planner_input(planner, 0);
    x = berth_lower_add(planner, x, berth_planner_optional(planner, 1));
    berth_function function = node->op->type ? activation_of(node) : node->function;
    berth_planner_output(planner, 0, berth_lower_unary(planner, function, x));
}

static void lower_clip(berth_planner *planner, const berth_node *node) {
    berth_tensor x = berth_planner_input(planner, 0);
    float bounds[] = {berth_node_float(node, "min", -FLT_MAX),
                      berth_node_float(node, "max", FLT_MAX)};
    bool fixed = x.type == BERTH_F32;
    for (int i = 0; i < 2; i++) {
        const berth_value *bound = berth_node_input(node, 1 + i);
        fixed &= !bound || (berth_value_scalar(bound, &bounds[i]) && !isnan(bounds[i]));
    }
    if (fixed)
        x = berth_lower_unary(planner, (berth_function){BERTH_CLAMP, bounds[0], bounds[1]}, x);
    for (int i = 0; i < 2 && !fixed; i++) {
        berth_tensor bound = berth_planner_optional(planner, 1 + i);
        if (bound.buffer)
            x = berth_lower_binary(planner, i ? BERTH_MIN : BERTH_MAX, x,
                                   berth_planner_reshape(planner, bound, 0, NULL));
    }
    berth_planner_output(planner, 0, x);
}

static berth_tensor combine_inputs(berth_planner *planner, const berth_node *node) {
    berth_tensor result = berth_planner_input(planner, 0);
    for (int i = 1; i < node->input_count; i++)
        result = berth_lower_binary(planner, (berth_function_kind)node->op->variant, result,
                                    berth_planner_input(planner, i));
    return result;
}

static void lower_arithmetic(berth_planner *planner, const berth_node *node) {
    berth_planner_output(planner, 0, combine_inputs(planner, node));
}

static void lower_mean(berth_planner *planner, const berth_node *node) {
    berth_tensor sum = combine_inputs(planner, node);
    berth_planner_output(planner, 0, berth_lower_scale(planner, sum, 1 / (float)node->input_count));
}

static void lower_greater(berth_planner *planner, const berth_node *node) {
    berth_tensor a = berth_planner_input(planner, 0);
    berth_tensor b = berth_planner_input(planner, 1);
    berth_planner_output(planner, 0,
                         berth_lower_binary(planner, (berth_function_kind)node->op->variant, b, a));
}

static void lower_cast(berth_planner *planner, const berth_node *node) {
    berth_tensor x = berth_planner_input(planner, 0);
    berth_planner_output(planner, 0, berth_lower_cast(planner, x, node->outputs[0]->type));
}

/* As a float, a large odd exponent is even. This gives the power of a negative x its sign back. */
static berth_tensor restore_sign(berth_planner *planner, berth_tensor power, berth_tensor x,
                                 berth_tensor exponent) {
    static const int64_t two = 2;
    berth_tensor odd =
        berth_lower_binary(planner, BERTH_MODULO, berth_lower_cast(planner, exponent, BERTH_I64),
                           berth_planner_constant(planner, BERTH_I64, 0, NULL, &two));
    berth_tensor negative =
        berth_lower_binary(planner, BERTH_LESS, x, berth_planner_zero(planner, BERTH_F32));
    berth_tensor operands[] = {
        berth_lower_binary(planner, BERTH_AND, berth_lower_cast(planner, odd, BERTH_BOOL),
                           negative),
        berth_lower_unary(planner, (berth_function){.kind = BERTH_ABS}, berth_tensor_shared(power)),
        power,
    };
    operands[1] = berth_lower_scale(planner, operands[1], -1);
    return berth_lower_map(planner, (berth_function){.kind = BERTH_WHERE}, BERTH_F32, 3, operands);
}

/* Whether the value may hold an integer that no float does. */
static bool may_be_rounded(const berth_value *value) {
    if (value->type != BERTH_I32 && value->type != BERTH_I64)
        return false;
    if (!value->data || berth_value_count(value) != 1)
        return true;
    int64_t whole =
        value->type == BERTH_I32 ? *(const int32_t *)value->data : *(const int64_t *)value->data;
    return whole < -(1 << FLT_MANT_DIG) || whole > 1 << FLT_MANT_DIG;
}

static void lower_power(berth_planner *planner, const berth_node *node) {
    const berth_function square = {.kind = BERTH_SQUARE};
    berth_tensor x = berth_planner_input(planner, 0);
    berth_tensor exponent = berth_planner_input(planner, 1);
    float power = 0;
    if (exponent.rank > x.rank || !berth_value_scalar(node->inputs[1], &power))
        power = 0;
    if (power == 2) {
        x = berth_lower_unary(planner, square, x);
    } else if (power == 3) {
        berth_tensor squared = berth_lower_unary(planner, square, berth_tensor_shared(x));
        x = berth_lower_binary(planner, BERTH_MULTIPLY, squared, x);
    } else if (may_be_rounded(node->inputs[1])) {
        berth_tensor y = berth_lower_binary(planner, BERTH_POWER, berth_tensor_shared(x),
                                            berth_lower_cast(planner, exponent, BERTH_F32));
        x = restore_sign(planner, y, x, exponent);
    } else {
        x = berth_lower_binary(planner, BERTH_POWER, x,
                               berth_lower_cast(planner, exponent, BERTH_F32));
    }
    berth_planner_output(planner, 0, x);
}

static const char *objection_to_modulo(const berth_node *node) {
    bool floored =
        !berth_element_is_float(node->inputs[0]->type) && !berth_node_int(node, "fmod", 0);
    return floored ? NULL : "Berth has only the integer modulus with the divisor's sign";
}

/* IsNaN asks whether x is not equal to itself. */
static void lower_not(berth_planner *planner, const berth_node *node) {
    berth_tensor x = berth_planner_input(planner, 0);
    if (berth_node_is(node, "IsNaN"))
        x = berth_lower_binary(planner, BERTH_EQUAL, x, x);
    berth_tensor zero = berth_planner_zero(planner, BERTH_BOOL);
    berth_planner_output(planner, 0, berth_lower_binary(planner, BERTH_EQUAL, x, zero));
}

static void lower_where(berth_planner *planner, const berth_node *node) {
    berth_tensor operands[3];
    for (int i = 0; i < 3; i++)
        operands[i] = berth_planner_input(planner, i);
    berth_planner_output(planner, 0,
                         berth_lower_map(planner, (berth_function){.kind = BERTH_WHERE},
                                         node->outputs[0]->type, 3, operands));
}

enum { ANY = BERTH_ANY_TYPE | BERTH_FOLDS };

#define ACTIVATION(type, version, attributes, flags, kind)                                     \
    {                                                                                          \
        type, version, attributes, (flags) | BERTH_TAKES_QUANTIZED, .lower = lower_activation, \
                                                                    .variant = (kind)          \
    }
#define ARITHMETIC(type, version, kind)                                             \
    {                                                                               \
        type, version, "", ANY | ((kind) <= BERTH_MAX ? BERTH_TAKES_QUANTIZED : 0), \
            .lower = lower_arithmetic, .variant = (kind)                            \
    }

const berth_operator berth_fused_activation = {.flags = BERTH_TAKES_QUANTIZED,
                                               .lower = lower_activation};

const berth_operator berth_elementwise_operators[] = {
    ACTIVATION("Relu", 6, "", 0, BERTH_CLAMP),
    ACTIVATION("LeakyRelu", 6, "alpha", 0, BERTH_LEAKY),
    ACTIVATION("HardSigmoid", 6, "alpha beta", 0, BERTH_HARD_SIGMOID),
    ACTIVATION("HardSwish", 14, "", 0, BERTH_HARD_SWISH),
    ACTIVATION("Sigmoid", 6, "", 0, BERTH_SIGMOID),
    ACTIVATION("Swish", 24, "alpha", 0, BERTH_SWISH),
    ACTIVATION("Tanh", 6, "", 0, BERTH_TANH),
    ACTIVATION("Elu", 6, "alpha", 0, BERTH_ELU),
    ACTIVATION("Selu", 6, "alpha gamma", 0, BERTH_ELU),
    ACTIVATION("Softplus", 1, "", 0, BERTH_SOFTPLUS),
    ACTIVATION("Mish", 18, "", 0, BERTH_MISH),
    ACTIVATION("Erf", 9, "", 0, BERTH_ERF),
    ACTIVATION("Exp", 6, "", 0, BERTH_EXP),
    ACTIVATION("Log", 6, "", 0, BERTH_LOG),
    ACTIVATION("Sin", 7, "", 0, BERTH_SIN),
    ACTIVATION("Cos", 7, "", 0, BERTH_COS),
    ACTIVATION("Sqrt", 6, "", BERTH_FOLDS, BERTH_SQRT),
    ACTIVATION("Reciprocal", 6, "", BERTH_FOLDS, BERTH_RECIPROCAL),
    ACTIVATION("Floor", 6, "", BERTH_FOLDS, BERTH_FLOOR),
    ACTIVATION("Ceil", 6, "", BERTH_FOLDS, BERTH_CEIL),
    ACTIVATION("Round", 11, "", BERTH_FOLDS, BERTH_ROUND),
    ACTIVATION("Neg", 6, "", ANY, BERTH_NEGATE),
    ACTIVATION("Abs", 6, "", ANY, BERTH_ABS),
    ACTIVATION("Gelu", 1, "", BERTH_MICROSOFT, BERTH_GELU),
    ACTIVATION("BiasGelu", 1, "", BERTH_MICROSOFT, BERTH_GELU),
    ACTIVATION("FastGelu", 1, "", BERTH_MICROSOFT, BERTH_GELU_TANH),
    ACTIVATION("QuickGelu", 1, "alpha", BERTH_MICROSOFT, BERTH_SWISH),
    {"Gelu", 20, "approximate", .lower = lower_activation, .objection = objection_to_gelu,
     .variant = BERTH_GELU},
    {"Clip", 6, "min max", ANY, .lower = lower_clip},
    ARITHMETIC("Add", 7, BERTH_ADD),
    ARITHMETIC("Sub", 7, BERTH_SUBTRACT),
    ARITHMETIC("Mul", 7, BERTH_MULTIPLY),
    ARITHMETIC("Div", 7, BERTH_DIVIDE),
    ARITHMETIC("Sum", 8, BERTH_ADD),
    ARITHMETIC("Min", 8, BERTH_MIN),
    ARITHMETIC("Max", 8, BERTH_MAX),
    ARITHMETIC("Equal", 7, BERTH_EQUAL),
    ARITHMETIC("Less", 7, BERTH_LESS),
    ARITHMETIC("LessOrEqual", 12, BERTH_LESS_OR_EQUAL),
    ARITHMETIC("And", 7, BERTH_AND),
    ARITHMETIC("Or", 7, BERTH_OR),
    ARITHMETIC("Xor", 7, BERTH_XOR),
    {"Mod", 10, "fmod", ANY, .lower = lower_arithmetic, .objection = objection_to_modulo,
     .variant = BERTH_MODULO},
    {"PRelu", 7, "", .lower = lower_arithmetic, .variant = BERTH_PRELU},
    {"Mean", 8, "", .lower = lower_mean, .variant = BERTH_ADD},
    {"Pow", 7, "", BERTH_FOLDS, .lower = lower_power},
    {"Greater", 7, "", ANY, .lower = lower_greater, .variant = BERTH_LESS},
    {"GreaterOrEqual", 12, "", ANY, .lower = lower_greater, .variant = BERTH_LESS_OR_EQUAL},
    {"Not", 1, "", ANY, .lower = lower_not},
    {"IsNaN", 9, "", ANY, .lower = lower_not},
    {"Cast", 6, "to saturate round_mode", ANY, .lower = lower_cast},
    {"Where", 9, "", ANY, .lower = lower_where},
    {0},
};
