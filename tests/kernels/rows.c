/* Blending, reductions, softmax and normalisation. */
#include "kernels/reference.h"

#include <float.h>
#include <string.h>

void check_blend(void) {
    enum { MOST_TAPS = 4 };
    int taps = (int)between(1, MOST_TAPS);
    result out = result_new(between(1, 70));
    const float *weights = noise(taps);
    const float *rows[MOST_TAPS] = {0};
    for (int tap = 0; tap < taps; tap++)
        rows[tap] = spoiled_noise(out.count);
    for (int64_t i = 0; i < out.count; i++) {
        sum total = {0};
        for (int tap = 0; tap < taps; tap++)
            sum_add(&total, (double)rows[tap][i] * weights[tap]);
        result_expect(&out, i, total.value, ROUNDING * total.magnitude);
    }
    kernels->blend(rows, weights, taps, out.count, out.data);
    result_check(&out);
}

static sum reduced(const berth_reduce *task, const float *column) {
    berth_reduction kind = task->reduction;
    bool is_mean = kind == BERTH_REDUCE_MEAN || kind == BERTH_REDUCE_MEAN_SQUARE;
    sum total = {0};
    double most = -INFINITY;
    double product = 1;
    for (int64_t r = 0; r < task->rows; r++) {
        double x = column[r * task->stride];
        sum_add(&total, (kind == BERTH_REDUCE_MEAN_SQUARE ? x * x : x) /
                            (is_mean ? (double)task->rows : 1));
        most = reference_max(most, kind == BERTH_REDUCE_MIN ? -x : x);
        product *= x;
    }
    if (kind == BERTH_REDUCE_MAX || kind == BERTH_REDUCE_MIN)
        return (sum){kind == BERTH_REDUCE_MIN ? -most : most, 0};
    return kind == BERTH_REDUCE_PRODUCT ? (sum){product, fabs(product)} : total;
}

void check_reduce(void) {
    berth_reduce task = {(berth_reduction)between(BERTH_REDUCE_SUM, BERTH_REDUCE_MIN), BERTH_F32,
                         .count = PICK(1, between(1, 20)), .columns = 1, .stride = 1};
    if (one_in(2)) {
        task.columns = between(1, 140);
        task.stride = task.columns + PICK(0, 0, 3, task.count == 1 ? 1024 : 0);
    }
    /* Long ones are summed in runs. A long product would vanish. */
    task.rows = between(0, task.reduction == BERTH_REDUCE_PRODUCT
                               ? 20
                               : PICK(5, 100, (task.stride == 1 ? 40000 : 600) / task.count));
    const float *input =
        spoiled_noise(task.rows ? (task.count * task.rows - 1) * task.stride + task.columns : 0);
    result out = result_new((task.count - 1) * task.stride + task.columns);
    task.input = input;
    task.output = out.data;
    for (int64_t i = 0; i < task.count; i++)
        for (int64_t c = 0; c < task.columns; c++) {
            sum total = reduced(&task, input + i * task.rows * task.stride + c);
            result_expect(&out, i * task.stride + c, total.value, ROUNDING * total.magnitude);
        }
    kernels->reduce(&task);
    result_check(&out);
}

void check_reduce_of_integers(void) {
    berth_reduce task = {(berth_reduction)PICK(BERTH_REDUCE_SUM, BERTH_REDUCE_PRODUCT,
                                               BERTH_REDUCE_MAX, BERTH_REDUCE_MIN),
                         .sum_type = BERTH_I64};
    bool wide = one_in(2);
    task.type = wide ? BERTH_I64 : BERTH_I32;
    task.count = between(1, 3);
    task.rows = between(1, 6);
    task.columns = task.stride = between(1, 9);
    size_t bytes = berth_element_bytes(task.type);
    char *input = fenced(task.count * task.rows * task.columns, bytes);
    task.input = input;
    int64_t outputs = task.count * task.columns;
    task.output = fenced(outputs, bytes);
    char *expected = fenced(outputs, bytes);
    for (int64_t c = 0; c < outputs; c++) {
        int64_t first = c / task.columns * task.rows * task.stride + c % task.columns;
        int64_t results[] = {[BERTH_REDUCE_PRODUCT] = 1,
                             [BERTH_REDUCE_MAX] = INT64_MIN,
                             [BERTH_REDUCE_MIN] = INT64_MAX};
        for (int64_t r = 0; r < task.rows; r++) {
            int64_t x = between(-999, 999);
            memcpy(input + (size_t)(first + r * task.stride) * bytes, &x, bytes);
            results[BERTH_REDUCE_SUM] += x;
            results[BERTH_REDUCE_PRODUCT] *= x;
            results[BERTH_REDUCE_MAX] = berth_max(results[BERTH_REDUCE_MAX], x);
            results[BERTH_REDUCE_MIN] = berth_min(results[BERTH_REDUCE_MIN], x);
        }
        int64_t total = results[task.reduction];
        total = wide ? total : berth_max(berth_min(total, INT32_MAX), INT32_MIN);
        memcpy(expected + (size_t)c * bytes, &total, bytes);
    }
    kernels->reduce(&task);
    assert_memory_equal(task.output, expected, (size_t)outputs * bytes);
}

/* From offset - spread to offset + spread, and sometimes in place. */
static berth_rows random_rows(result *out, float offset, float spread) {
    berth_rows rows = {.count = between(1, PICK(9, 20))};
    rows.length = between(1, one_in(20) ? 5000 : 150);
    *out = result_new(rows.count * rows.length);
    float *input = spoiled_noise(out->count);
    for (int64_t i = 0; i < out->count; i++)
        out->data[i] = input[i] = offset + spread * input[i];
    rows.input = one_in(3) ? out->data : input;
    rows.output = out->data;
    return rows;
}

/* Puts scale x + mask, less its peak, in `logits`, and returns the sum of their exponentials. */
static double shift_logits(const float *x, float scale, const float *mask, int64_t length,
                           double *logits) {
    double peak = -INFINITY;
    for (int64_t i = 0; i < length; i++) {
        logits[i] = x[i] * scale + (mask ? mask[i] : 0);
        peak = reference_max(peak, logits[i]);
    }
    double total = 0;
    for (int64_t i = 0; i < length; i++) {
        logits[i] -= peak;
        total += exp(logits[i]);
    }
    return total;
}

void check_softmax(void) {
    result out;
    float offset = (float)PICK(0, -1000, 1000);
    berth_rows rows = random_rows(&out, offset, (float)PICK(1, 100));
    float scale = (float)PICK(8, 1, -4) / 8;
    int64_t mask_stride = PICK(0, rows.length, rows.length + 3);
    int64_t mask_count = (rows.count - 1) * mask_stride + rows.length;
    float *mask = one_in(2) ? noise(mask_count) : NULL;
    for (int64_t i = 0; i < mask_count && mask; i++)
        mask[i] = one_in(3) ? -INFINITY : mask[i];
    bool divides = one_in(2);
    result sums = result_new(rows.count);
    for (int64_t r = 0; r < rows.count; r++) {
        int64_t first = r * rows.length;
        double total = shift_logits(rows.input + first, scale, mask ? mask + r * mask_stride : NULL,
                                    rows.length, out.expected + first);
        if (!divides)
            result_expect(&sums, r, total, ROUNDING * total);
        for (int64_t i = first; i < first + rows.length; i++) {
            double weight = exp(out.expected[i]) / (divides ? total : 1);
            result_expect(&out, i, weight,
                          ROUNDING * (2 + fabs(out.expected[i])) * weight + FLT_MIN);
            if (!divides && isnan(total))
                result_allow(&out, i);
        }
    }
    kernels->softmax(&rows, scale, mask, mask_stride, divides ? NULL : sums.data);
    result_check(&out);
    result_check(&sums);
}

void check_log_softmax(void) {
    result out;
    float offset = (float)PICK(0, -1000, 1000);
    berth_rows rows = random_rows(&out, offset, (float)PICK(1, 100));
    for (int64_t first = 0; first < out.count; first += rows.length) {
        double total = shift_logits(rows.input + first, 1, NULL, rows.length, out.expected + first);
        for (int64_t i = first; i < first + rows.length; i++)
            result_expect(&out, i, out.expected[i] - log(total), ROUNDING * (2 - out.expected[i]));
    }
    kernels->log_softmax(&rows);
    result_check(&out);
}

void check_normalize(void) {
    const float epsilon = 1e-5F;
    result out;
    /* A large mean must not cancel the variance. */
    float offset = (float)PICK(0, 100);
    berth_rows rows = random_rows(&out, offset, 1);
    bool centered = !one_in(3);
    const float *scale = one_in(3) ? NULL : noise(rows.length);
    const float *shift = one_in(3) ? NULL : noise(rows.length);
    for (int64_t first = 0; first < out.count; first += rows.length) {
        const float *x = rows.input + first;
        double mean = 0;
        double variance = 0;
        for (int64_t i = 0; i < rows.length && centered; i++)
            mean += x[i] / (double)rows.length;
        for (int64_t i = 0; i < rows.length; i++)
            variance += (x[i] - mean) * (x[i] - mean) / (double)rows.length;
        double factor = 1 / sqrt(variance + epsilon);
        for (int64_t i = 0; i < rows.length; i++)
            result_expect(&out, first + i,
                          (x[i] - mean) * factor * (scale ? scale[i] : 1) + (shift ? shift[i] : 0),
                          ROUNDING * (1 + (offset + 1) * factor));
    }
    kernels->normalize(&rows, epsilon, centered, scale, shift);
    result_check(&out);
}
