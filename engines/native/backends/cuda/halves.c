#include "engines/native/backends/cuda/halves.h"

#include <math.h>
#include <stdint.h>

enum { PACKET = 4, STEP = OMT_STRIP * OMT_STRIP, HIGHEST_EXPONENT = 15 };

/* Returns the bits of the nearest float16, and leaves in `rest` what that lacks. */
static uint16_t take_half(double *rest) {
    const uint16_t sign = *rest < 0 ? 0x8000 : 0;
    const float size = (float)fabs(*rest);
    if (size < 0x1p-14F) {
        const uint16_t units = (uint16_t)(size * 0x1p24F + 0.5F);
        *rest -= copysign(units * 0x1p-24, *rest);
        return sign | units;
    }
    union {
        float value;
        uint32_t bits;
    } rounded = {size};
    rounded.bits = (rounded.bits + 0x1000U) & 0xffffe000U;
    *rest -= copysign(rounded.value, *rest);
    return sign | (uint16_t)((rounded.bits >> 13) - ((127 - 15) << 10));
}

/* Where number `i` of a matrix has its high half, or with a `part` of 1 its low one. In a tile's
 * product a lane's first packet takes the high halves of its eight weights, and its second the low
 * ones. */
static size_t place_half(size_t i, size_t part, bool is_wide) {
    if (is_wide) {
        const size_t matrix = i / (STEP / 2) * 4 + 2 * part + i % PACKET / 2;
        return 2 * (matrix * OMT_LANES + i % (STEP / 2) / PACKET) + i % 2;
    }
    const size_t packet = i / STEP * STEP + i % (STEP / 2) / PACKET * PACKET;
    const size_t word = i % STEP / (STEP / 2) * 2 + i % 2;
    return 2 * (packet + part * STEP / 2 + word) + i % PACKET / 2;
}

const void *omt_place_halves(omt_setup *setup, omt_memory *scratch, const double *matrix,
                             size_t count, bool is_wide, double *unit) {
    uint16_t *halves = omt_memory_reserve(scratch, 2 * count, sizeof *halves);
    double largest = 0x1p-100;
    for (size_t i = 0; halves && i < count; i++)
        largest = fabs(matrix[i]) > largest ? fabs(matrix[i]) : largest;
    *unit = ldexp(1, ilogb(largest) + 1 - HIGHEST_EXPONENT);
    for (size_t i = 0; halves && i < count; i++) {
        double rest = matrix[i] / *unit;
        for (size_t part = 0; part < 2; part++)
            halves[place_half(i, part, is_wide)] = take_half(&rest);
    }
    return omt_memory_copy(&setup->arrays, halves, 2 * count, sizeof *halves);
}
