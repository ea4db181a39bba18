/* Writes a schedule's kernels as CUDA source. A failed write shows when the stream is closed. */
#ifndef OMT_NATIVE_CUDA_EMIT_H
#define OMT_NATIVE_CUDA_EMIT_H

#include "engines/native/backends/cuda/plan.h"
#include "engines/native/backends/cuda/twins.h"

#include <stdio.h>

/* All that one compilation needs, with the kernels of forces.cu. */
void omt_emit_kernels(const omt_setup *setup, const omt_schedule *schedule,
                      const omt_kernel_plan *plans, const omt_twin *twins, FILE *source);

/* Such as kernel2_convolve_irreps, after its first operator. */
void omt_name_kernel(const omt_schedule *schedule, int kernel, char *name, size_t size);

/* Writes the struct OperatorN, for node N of a kernel, which gives an operator with a schedule of
 * its own the sizes and the polynomials that it is compiled for. */
void omt_emit_operator(const omt_setup *setup, const omt_kernel *kernel,
                       const omt_kernel_plan *plan, const omt_node *nodes, int n, FILE *source);

#endif
