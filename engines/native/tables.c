#include "engines/native/tables.h"

#include "engines/native/vectorized.h"
#include "engines/native/workers.h"

#include <math.h>
#include <string.h>

typedef double scalar, accumulator;
#include "engines/native/operators/splines.h"

enum {
    FEWEST_INTERVALS = 3, /* in a segment */
    MOST_INTERVALS = 1 << 13,
    TYPICAL_SAMPLES = 64,
    /* Samples become coefficients by rounds of correction, each of which uses up two at each end.
     */
    CORRECTIONS = 5,
    MARGIN = 2 * CORRECTIONS,
    LEAD = OMT_SPLINE_ORDER / 2 - 1, /* coefficients before the one at a segment's start */
};

/* The RMS error of a segment's slopes, relative to the functions' size there, or to a floor
 * where they fade. More knots than that needs would only add to float32's rounding of the slopes.
 */
static const double TOLERANCES[] = {[OMT_FLOAT32] = 2.5e-6, [OMT_FLOAT64] = 1e-9};
static const double PEAK = 5;     /* how many times that the worst error may be */
static const double FLOOR = 0.15; /* of the typical size; it must be low for a dilute system */
static const double BOND = 0.1;   /* nm: makes a value comparable with a slope */

typedef struct {
    const omt_distance_functions *functions;
    int width;
    double *gram;       /* [width, width]: the matrix times its transpose, or NULL */
    int table, segment; /* in hand */
    double typical[2];  /* of that table, as add_squares() gives them */
    double largest;     /* of what it has stored */
} fitting;

OMT_INLINE void add_multiple(double *restrict sums, double factor, const double *restrict row,
                             int count) {
    for (int i = 0; i < count; i++)
        sums[i] += factor * row[i];
}

void omt_features_apply_layer(omt_features *features, const double *matrix, const double *bias,
                              int inputs, int outputs) {
    omt_features sums;
    memset(sums.value, 0, (size_t)outputs * sizeof(double));
    memset(sums.slope, 0, (size_t)outputs * sizeof(double));
    if (bias)
        add_multiple(sums.value, 1, bias, outputs);
    for (int k = 0; k < inputs; k++) {
        add_multiple(sums.value, features->value[k], matrix + k * outputs, outputs);
        add_multiple(sums.slope, features->slope[k], matrix + k * outputs, outputs);
    }
    for (int i = 0; i < outputs; i++) {
        const double gate = 1 / (1 + exp(-sums.value[i]));
        features->value[i] = sums.value[i] * gate;
        features->slope[i] = sums.slope[i] * gate * (1 + sums.value[i] * (1 - gate));
    }
}

static void evaluate(const fitting *f, double distance, omt_features *features) {
    f->functions->evaluate(f->functions->self, f->table, distance, features);
    if (!f->functions->has_extra)
        features->value[f->width] = features->slope[f->width] = 0;
}

static double distance_at(const fitting *f, double place, int intervals) {
    const double root = (f->segment + place / intervals) / OMT_SEGMENTS;
    return f->functions->cutoff * root * root;
}

static int count_knots(int intervals) {
    return intervals + OMT_SPLINE_ORDER - 1;
}

/* The coefficients, [knots, width + 1], of splines through the features at each knot, or NULL. */
static double *fit(const fitting *f, int intervals, omt_memory *memory) {
    const long stride = f->width + 1;
    const long count = count_knots(intervals) + 2 * MARGIN;
    double *sums = omt_memory_reserve(memory, 3 * (size_t)(count * stride), sizeof *sums);
    if (!sums)
        return NULL;
    double *miss = sums + count * stride;
    double *next = miss + count * stride;
    for (long k = 0; k < count; k++) {
        omt_features at;
        evaluate(f, distance_at(f, (double)(k - MARGIN - LEAD), intervals), &at);
        memcpy(sums + k * stride, at.value, (size_t)stride * sizeof *sums);
    }
    memcpy(miss, sums, (size_t)(count * stride) * sizeof *sums);
    for (long round = 1; round <= CORRECTIONS; round++) {
        for (long i = 2 * round * stride; i < (count - 2 * round) * stride; i++) {
            const double near = miss[i - stride] + miss[i + stride];
            const double far = miss[i - 2 * stride] + miss[i + 2 * stride];
            next[i] = miss[i] - (66 * miss[i] + 26 * near + far) / 120;
            sums[i] += next[i];
        }
        double *used = miss;
        miss = next;
        next = used;
    }
    return sums + MARGIN * stride;
}

/* The squared sizes of what the features give: of the outputs, and of the extra one. */
OMT_VECTORIZED void add_squares(const fitting *f, const double *x, double scale,
                                double squares[2]) {
    double product[OMT_MOST_FEATURES] = {0};
    for (int k = 0; f->gram && k < f->width; k++)
        add_multiple(product, x[k], f->gram + k * f->width, f->width);
    for (int k = 0; k < f->width; k++)
        squares[0] += scale * scale * (f->gram ? product : x)[k] * x[k];
    squares[1] += scale * scale * x[f->width] * x[f->width];
}

static void add_sizes(const fitting *f, const omt_features *features, double distance, double scale,
                      double squares[2]) {
    add_squares(f, features->value, scale / fmin(BOND, distance), squares);
    add_squares(f, features->slope, scale, squares);
}

/* From the mean over the sphere of the cutoff. */
static void find_typical(fitting *f) {
    f->typical[0] = f->typical[1] = 1e-200;
    for (int k = 0; k < TYPICAL_SAMPLES; k++) {
        const double distance = f->functions->cutoff * cbrt((k + 0.5) / TYPICAL_SAMPLES);
        omt_features features;
        evaluate(f, distance, &features);
        add_sizes(f, &features, distance, FLOOR / sqrt(TYPICAL_SAMPLES), f->typical);
    }
}

/* The error that TOLERANCES bounds. A slope's is largest about a quarter into an interval. */
static double measure(const fitting *f, int intervals, omt_memory *memory) {
    const double *coefficients = fit(f, intervals, memory);
    omt_spline_grid grid = {{0}};
    grid.intervals[f->segment] = intervals;
    double worst = 0;
    double mean = 0;
    for (int first = 0; coefficients && first < intervals; first++) {
        const double distance = distance_at(f, first + 0.25, intervals);
        double value[OMT_SPLINE_ORDER];
        double slope[OMT_SPLINE_ORDER];
        omt_spline_weights(distance, f->functions->cutoff, grid, value, slope);
        omt_features exact;
        evaluate(f, distance, &exact);
        double sizes[2] = {f->typical[0], f->typical[1]};
        double errors[2] = {0};
        add_sizes(f, &exact, distance, 1, sizes);
        for (int k = 0; k < OMT_SPLINE_ORDER; k++)
            add_multiple(exact.slope, -slope[k], coefficients + (long)(first + k) * (f->width + 1),
                         f->width + 1);
        add_squares(f, exact.slope, 1, errors);
        const double error = errors[0] / sizes[0] + errors[1] / sizes[1];
        worst = fmax(worst, error);
        mean += error / intervals;
    }
    return isfinite(mean) ? fmax(sqrt(mean), sqrt(worst) / PEAK) : INFINITY;
}

static omt_status refine(const fitting *f, double tolerance, int *intervals, omt_error *error) {
    if (*intervals < FEWEST_INTERVALS)
        *intervals = FEWEST_INTERVALS;
    while (*intervals <= MOST_INTERVALS) {
        omt_memory scratch = {.error = error};
        const double excess = measure(f, *intervals, &scratch) / tolerance;
        const omt_status status = scratch.status;
        omt_memory_free(&scratch);
        if (status != OMT_OK || excess <= 1)
            return status;
        const double growth = fmin(pow(excess, 1.0 / (OMT_SPLINE_ORDER - 1)), 4);
        *intervals = (int)(*intervals * fmax(growth, 1.06)) + 1;
    }
    return OMT_FAIL(error, OMT_INVALID,
                    "The model's radial functions are not finite, or too sharp for a table of %d "
                    "knots. Run the original model through a TorchForce instead.",
                    OMT_SEGMENTS * MOST_INTERVALS);
}

/* Knot `index`, counted through all the tables, takes the outputs of these features. */
OMT_VECTORIZED void store_knot(fitting *f, const double *features, size_t index,
                               const omt_splines *splines) {
    const double *matrix = f->functions->matrix;
    const int outputs = f->functions->outputs;
    double *coefficients = splines->outputs + index * outputs;
    for (int i = 0; matrix && i < f->width; i++)
        add_multiple(coefficients, features[i], matrix + (size_t)i * outputs, outputs);
    if (!matrix)
        add_multiple(coefficients, 1, features, outputs);
    if (splines->extra)
        splines->extra[index] = features[f->width];
    for (int i = 0; i < outputs; i++)
        if (fabs(coefficients[i]) > f->largest)
            f->largest = fabs(coefficients[i]);
}

/* `first` is the segment's first knot in its table, not counting what differences add. */
static omt_status fill_segment(fitting *f, size_t first, const omt_splines *splines,
                               omt_error *error) {
    omt_memory scratch = {.error = error};
    const int intervals = splines->grid.intervals[f->segment];
    const size_t table = (size_t)f->table * splines->knots;
    const int stride = f->width + 1;
    const double *row = fit(f, intervals, &scratch);
    for (size_t k = first; row && k < first + count_knots(intervals); k++, row += stride) {
        if (!f->functions->as_differences) {
            store_knot(f, row, table + k, splines);
            continue;
        }
        const size_t place = table + k + k / OMT_SPLINE_ORDER;
        if (k % OMT_SPLINE_ORDER == 0)
            store_knot(f, row, place, splines);
        double difference[OMT_MOST_FEATURES + 1] = {0};
        for (int i = 0; i < stride; i++)
            difference[i] = row[stride + i] - row[i]; /* the margin follows the last knot */
        store_knot(f, difference, place + 1, splines);
    }
    const omt_status status = scratch.status;
    omt_memory_free(&scratch);
    return status;
}

static double *multiply_by_transpose(const double *matrix, size_t rows, size_t columns,
                                     omt_memory *memory) {
    double *product = omt_memory_reserve(memory, rows * rows, sizeof *product);
    for (size_t i = 0; product && i < rows; i++)
        for (size_t j = 0; j <= i; j++) {
            double sum = 0;
            for (size_t k = 0; k < columns; k++)
                sum += matrix[i * columns + k] * matrix[j * columns + k];
            product[i * rows + j] = product[j * rows + i] = sum;
        }
    return product;
}

/* The work on one table, which any thread may do. */
typedef struct {
    fitting f;
    double tolerance;
    const omt_splines *splines;
    omt_spline_grid grid; /* that it needs, and at least that of `splines` */
    omt_status status;
    omt_error error;
} table_task;

static void choose_grid(const void *work, int index, int worker) {
    table_task *task = (table_task *)work + index;
    (void)worker;
    task->grid = task->splines->grid;
    find_typical(&task->f);
    for (int segment = 0; segment < OMT_SEGMENTS && task->status == OMT_OK; segment++) {
        task->f.segment = segment;
        task->status =
            refine(&task->f, task->tolerance, &task->grid.intervals[segment], &task->error);
    }
}

static void fill_table(const void *work, int index, int worker) {
    table_task *task = (table_task *)work + index;
    (void)worker;
    size_t first = 0;
    for (int segment = 0; segment < OMT_SEGMENTS && task->status == OMT_OK; segment++) {
        task->f.segment = segment;
        task->status = fill_segment(&task->f, first, task->splines, &task->error);
        first += count_knots(task->splines->grid.intervals[segment]);
    }
}

/* Does the work on `count` tables, and gives `splines` the most that any of them found. */
static omt_status run_tasks(omt_task *run, table_task *tasks, int count, int workers,
                            omt_splines *splines, omt_error *error) {
    omt_workers_run(run, count, tasks, workers);
    for (const table_task *task = tasks; task < tasks + count; task++) {
        if (task->status != OMT_OK) {
            *error = task->error;
            return task->status;
        }
        for (int segment = 0; segment < OMT_SEGMENTS; segment++)
            if (task->grid.intervals[segment] > splines->grid.intervals[segment])
                splines->grid.intervals[segment] = task->grid.intervals[segment];
        splines->largest = fmax(splines->largest, task->f.largest);
    }
    return OMT_OK;
}

omt_status omt_tabulate(const omt_distance_functions *functions, omt_dtype dtype, int workers,
                        omt_memory *memory, omt_splines *splines) {
    const int tables = functions->tables;
    fitting f = {.functions = functions, .width = functions->width};
    if (functions->matrix)
        f.gram = multiply_by_transpose(functions->matrix, f.width, functions->outputs, memory);
    table_task *tasks = omt_memory_reserve(memory, (size_t)tables, sizeof *tasks);
    OMT_TRY(memory->status);
    *splines = (omt_splines){0};
    for (f.table = 0; f.table < tables; f.table++)
        tasks[f.table] = (table_task){f, TOLERANCES[dtype], splines};
    /* The first table's grid is a good start for all the others. */
    OMT_TRY(run_tasks(choose_grid, tasks, 1, 1, splines, memory->error));
    OMT_TRY(run_tasks(choose_grid, tasks + 1, tables - 1, workers, splines, memory->error));
    for (int segment = 0; segment < OMT_SEGMENTS; segment++)
        splines->knots += count_knots(splines->grid.intervals[segment]);
    if (functions->as_differences)
        splines->knots += (splines->knots - 1) / OMT_SPLINE_ORDER + 1;
    const size_t knots = (size_t)tables * splines->knots;
    splines->outputs = omt_memory_reserve(memory, knots * functions->outputs, sizeof(double));
    if (functions->has_extra)
        splines->extra = omt_memory_reserve(memory, knots, sizeof(double));
    OMT_TRY(memory->status);
    return run_tasks(fill_table, tasks, tables, workers, splines, memory->error);
}
