/* A model as a graph of operators: it is built from the file, scheduled, and then run by the host's
 * back end or the GPU's. */
#ifndef OMT_NATIVE_PROGRAM_H
#define OMT_NATIVE_PROGRAM_H

#include "engines/native/backends/cuda/emit.h"

typedef struct {
    omt_setup *setup;
    omt_schedule schedule;
    omt_job job;
    int element_tile, element_tiles; /* the size and the number of the job's */
    omt_memory per_edge;
    int edge_room; /* the capacity that the edges' values have */

    char *scratch; /* on the host */
    size_t scratch_bytes;

    omt_kernel_plan *plans; /* on a GPU */
    omt_twin *twins;
    void **kernels;
} omt_program;

/* `self` is zeros. It needs omt_program_free() after a failure too. */
omt_status omt_program_build(omt_program *self, omt_setup *setup, void (*build)(omt_graph *),
                             omt_error *error);
void omt_program_free(omt_program *self);

/* On a GPU, once what omt_emit_kernels() wrote has been compiled. */
omt_status omt_program_find_kernels(omt_program *self, void *module, omt_error *error);

/* Computes the energies. After each call, one call of the next may compute the gradients. The
 * model's own output may be computed before or after them. `awaits_branch` is as in omt_geometry.
 */
omt_status omt_program_forward(omt_program *self, const omt_evaluation *evaluation,
                               bool awaits_branch, omt_error *error);
omt_status omt_program_backward(const omt_program *self, omt_error *error);
omt_status omt_program_report(const omt_program *self, omt_error *error);

#endif
