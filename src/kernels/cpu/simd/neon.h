/* AArch64's NEON: 32 registers of 4 floats. */
#include <arm_neon.h>

DECLARE_VECTORS(4);
enum { PANEL_VECTORS = 4, REQUIRED_FEATURES = BERTH_CPU_NEON };

#define splat(x) ((vec)vdupq_n_f32(x))
#define fma_vec(a, b, sum) ((vec)vfmaq_f32(sum, a, b))
#define accumulate fma_vec
#define sqrt_vec(x) ((vec)vsqrtq_f32(x))
#define floor_vec(x) ((vec)vrndmq_f32(x))
#define max_vec(a, b) ((vec)vmaxq_f32(a, b))
#define min_vec(a, b) ((vec)vminq_f32(a, b))

#include "kernels/cpu/simd/by_lane.h"

/* No dot_pairs: its widening 16-bit multiply-add does four products, no more than the float one. */
