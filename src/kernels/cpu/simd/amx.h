/* AMX's matrix registers. In assembly, since GCC's intrinsics don't say that they touch memory. */

/* All eight get 16 rows of 64 bytes. */
INLINE void begin_matrices(void) {
    static const struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1, .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

#define end_matrices() __asm__ volatile("tilerelease")
#define zero_matrix(index) __asm__ volatile("tilezero %%tmm" #index:)
#define load_matrix(index, from, stride) \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #index : : "r"(from), "r"(stride) : "memory")
#define store_matrix(index, to, stride) \
    __asm__ volatile("tilestored %%tmm" #index ", (%0,%1,1)" : : "r"(to), "r"(stride) : "memory")
/* Adds the product of a's unsigned bytes and b's signed ones. */
#define multiply_matrices(sums, a, b) \
    __asm__ volatile("tdpbusd %%tmm" #b ", %%tmm" #a ", %%tmm" #sums:)
