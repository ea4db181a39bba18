/* The inside of a graph, for the code that builds, differentiates and schedules it. */
#ifndef OMT_NATIVE_NODES_H
#define OMT_NATIVE_NODES_H

#include "engines/native/graph.h"

enum {
    /* On a GPU, a matrix with more numbers than this is not left to one block for each tile. */
    OMT_WIDE_MATRIX = 100000,
    OMT_MOST_REPORTS = 32,
    OMT_MOST_NODES = 4096,
    OMT_MOST_VALUES = OMT_OUTPUTS * OMT_MOST_NODES + 1
};

typedef enum {
    OMT_CHANNEL,
    OMT_ITEM,
    OMT_TILE,
    OMT_DENSE,
    OMT_OWN_TILE,
    OMT_OWN_KERNEL,
    OMT_WALK,
    OMT_STRUCTURE,
    OMT_FAR,
} omt_level;

/* A row of the table in operators/step.h. */
typedef struct {
    const char *name;
    omt_level level;
    unsigned wide, foreign;
} omt_operator_traits;

extern const omt_operator_traits omt_operators[OMT_OPERATOR_COUNT];

typedef struct {
    int rows, channels;
    int first_channels;             /* of the first row, if that has another number; otherwise 0 */
    int features[OMT_MOST_DEGREES]; /* of each degree, if the rows are spherical tensors */
    bool on_edges;
    bool varies; /* with the positions, so that it has a gradient */
} omt_shape;

typedef struct {
    omt_step step; /* whose operands the schedule fills in */
    omt_value in[OMT_INPUTS], out[OMT_OUTPUTS];
    int width;           /* the channels that its threads cover */
    bool on_edges;       /* its items are edges */
    int phase;           /* see schedule.h */
    bool by_element;     /* the atoms of its tiles must be of one element */
    const void *details; /* what a schedule of its own needs besides the step, on the host */
    /* For a kernel of its own: its grid of tasks, unless there is one for each atom, and the
     * numbers of scratch that a thread of the host needs. */
    int tasks[2];
    size_t host_scratch;
} omt_node;

/* The details of a convolution, of a contraction and of an environment vector. */
typedef struct {
    omt_tensor_product product;
    omt_polynomial harmonics_gradient;
} omt_convolution;

typedef struct {
    omt_polynomial polynomial, gradient;
} omt_contraction;

typedef struct {
    const double *centers; /* as operators/environment.h has them */
    int center_count, length;
} omt_environment;

/* A neighbour within an angular cutoff takes this many numbers of a host thread's scratch. */
enum { OMT_NEIGHBOR_NUMBERS = 12 };

struct omt_graph {
    omt_setup *setup;
    omt_memory scratch; /* on the host; it holds the first failure */
    omt_reader reader;
    char prefix[64];

    int node_count, value_count;
    omt_node nodes[OMT_MOST_NODES];
    omt_shape shapes[OMT_MOST_VALUES];

    double *weights; /* from malloc */
    size_t weight_count, weight_room;

    omt_job job; /* its particulars, until the program fills in the rest */
    int particular_bytes;
    double *constants; /* kJ/mol, [atoms] */
    double default_charge;
    bool recomputes_edges; /* in a large system, what a network on the edges has computed */
    double cell_size;      /* nm, once a step has sorted the atoms into cells */
    int output_count;
    const char *output_name;
    bool has_one_number; /* the named output has, and not one for each atom */
    omt_node outputs[OMT_MOST_REPORTS];
};

/* Gives NULL if there is no memory. */
omt_graph *omt_graph_create(omt_setup *setup, omt_error *error);
void omt_graph_free(omt_graph *g);

int omt_width_of(const omt_shape *shape); /* its channels, padded */
int omt_size_of(const omt_shape *shape);  /* its numbers, with that padding */
/* For the same items as x. */
omt_shape omt_reshaped(const omt_graph *g, omt_value x, int rows, int channels);
omt_level omt_level_of(const omt_node *node);
omt_value omt_new_value(omt_graph *g, omt_shape shape);

/* Appends a node with up to two new outputs, of which those with no rows are absent. Returns the
 * first. A third may be in the node already. They vary if an input does, or if the operator sees
 * the edges. */
omt_value omt_emit(omt_graph *g, omt_node node, omt_shape first, omt_shape second);
static const omt_shape OMT_NO_SHAPE = {0};

/* Appends `count` zeros to the weights, and gives where they are until the next call, or NULL. */
double *omt_reserve_weights(omt_graph *g, size_t count, int *offset);

/* Copies `rows` rows of `channels` numbers, from number `first` of a tensor on, and pads each. */
int omt_place_rows(omt_graph *g, const omt_tensor *tensor, int first, int rows, int channels);

/* A table [elements present, count, padded channels], from `count` tensors [elements, channels]. It
 * has room for every element, so that later offsets do not depend on the molecule. */
int omt_place_by_element(omt_graph *g, const omt_tensor *const *tensors, int count, int channels);

/* The part of a tensor [1 or elements, ..., length] for the species present, with `padded` numbers
 * in a row. Its `count` numbers are in the graph's scratch. */
const double *omt_select_species(omt_graph *g, const omt_tensor *tensor, int length, int padded,
                                 size_t *count);

/* Both add to the job's particulars, and return the offset. */
int omt_keep_particulars(omt_graph *g, const void *particulars, size_t size);
int omt_keep_table(omt_graph *g, const void *values);

/* Makes a failure of `memory` the graph's. Returns whether the graph is sound. */
bool omt_graph_check(omt_graph *g, const omt_memory *memory);

/* Of the node for which omt_emit() has just returned `first`. */
omt_value omt_second_output(const omt_graph *g, omt_value first);

/* The node that computes a value. */
omt_node *omt_origin_of(omt_graph *g, omt_value x);

/* A wide product. `matrices` has one for each degree, from all x's features of that degree to all
 * of y's. On a GPU each element may have its own, `element_step` numbers after the last's. */
omt_value omt_multiply_irreps(omt_graph *g, omt_value x, omt_shape y,
                              const double *const matrices[OMT_MOST_DEGREES], size_t element_step);

/* Gives a convolution its radial functions: as splines, or as a value of the edges, which it
 * returns, where a table for each pair of elements would be too large. `largest` becomes about the
 * size of the largest function. */
omt_value omt_place_radial_network(omt_graph *g, const omt_radial_network *network, int channels,
                                   omt_step *step, omt_convolution_arrays *arrays, double *largest);

/* Appends the backward pass, and then the steps of the named outputs. */
void omt_differentiate(omt_graph *g);

#endif
