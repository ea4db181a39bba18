/* What operators/tile.h asks of a back end, for one of the host's threads. It is compiled once for
 * each `scalar`. */
#include "engines/native/backends/host/functions.h"
#include "engines/native/backends/host/stages.h"

#include <tgmath.h>

typedef double accumulator;
#include "engines/native/operators/splines.h"

/* Vectors pass only between functions that are inlined, so no calling convention is at stake. */
#pragma GCC diagnostic ignored "-Wpsabi"

#define OMT_EACH_LANE(i, first, end) for (int i = (first); i < (end); i++)
#define OMT_REPEAT(i, count) OMT_EACH_LANE(i, 0, count)
#define OMT_EACH_MEMBER OMT_EACH_LANE
#define OMT_EACH_OF_SHARE(job, i, first, end) OMT_EACH_LANE(i, first, end)
#define OMT_EACH_THREAD OMT_EACH_LANE
#define OMT_EACH_WARP OMT_EACH_MEMBER
#define OMT_EACH_VECTOR(channel, width) for (int channel = 0; channel < (width); channel += VECTOR)
#define sum_vectors(x) sum_of(&(x))
#define sum_lanes(x) (x)
#define sum_for_lane(values, count, i) ((values)[i])
#define sum_members(sums, count) (void)0
#define await_threads() (void)0
#define await_inputs() (void)0
#define count_up(count) ((*(count))++)
#define sin_pi(x) sin(M_PI *(x))
#define cos_pi(x) cos(M_PI *(x))
#define as_aligned(address) (address)

OMT_INLINE vector load_weights(const scalar *address) {
    return *(const vector *)address;
}

OMT_INLINE scalar inverse_root(scalar x) {
    return 1 / sqrt(x);
}

OMT_INLINE vector exponential(vector x) {
    take_exponential(&x);
    return x;
}

OMT_INLINE vector sign_of(vector x) {
    const vector zero = {0};
    return (vector)((vector_bits)(zero + 1) | ((vector_bits)x & (vector_bits)-zero));
}

OMT_INLINE vector smaller(vector x, scalar bound) {
    const vector bounds = bound - (vector){0};
    const vector_bits is_above = (vector_bits)(x > bounds);
    return (vector)(((vector_bits)bounds & is_above) | ((vector_bits)x & ~is_above));
}

OMT_INLINE vector unless_negative(vector x, vector test) {
    return (vector)((vector_bits)x & ~(vector_bits)(test < 0));
}

OMT_INLINE vector square_root(vector x) {
    for (int lane = 0; lane < VECTOR; lane++)
        x[lane] = sqrt(x[lane]);
    return x;
}

/* The second term of the logarithm is the base's rounding, which the power would magnify. */
OMT_INLINE vector raise_complement(vector deficit, double exponent) {
    const vector base = 1 - deficit;
    vector logarithm = base;
    take_logarithm(&logarithm);
    return exponential((scalar)exponent * (logarithm + ((1 - base) - deficit)));
}

OMT_INLINE vector sigmoid(vector x) {
    const vector side = sign_of(x);
    const vector odds = exponential(-side * x);
    return ((1 + side) + (1 - side) * odds) / (2 + 2 * odds);
}

/* One channel of `paths` splines, whose knots have rows of `width`: the sum of the coefficients
 * from `knot` on, by the `weights`. */
OMT_INLINE void read_splines(const scalar *splines, int paths, int width, int channel, int knot,
                             const scalar *weights, vector *values) {
    const scalar *first = splines + (size_t)knot * paths * width + channel;
    OMT_UNROLLED(path, paths) {
        vector sum = {0};
        OMT_UNROLLED(k, OMT_SPLINE_ORDER) {
            sum += weights[k] * load_weights(first + (k * paths + path) * width);
        }
        values[path] = sum;
    }
}
