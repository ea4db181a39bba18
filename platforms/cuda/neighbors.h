/* The neighbour list in a GPU's memory. Every call needs the same CUDA context current. */
#ifndef OMT_CUDA_NEIGHBORS_H
#define OMT_CUDA_NEIGHBORS_H

#include "core/neighbors.h"
#include "platforms/cuda/driver.h"

OMT_BEGIN_C

typedef struct omt_cuda_neighbors omt_cuda_neighbors;

omt_status omt_cuda_neighbors_create(const omt_neighbor_spec *spec,
                                     const omt_cuda_compiler *compiler, omt_cuda_neighbors **search,
                                     omt_error *error);
void omt_cuda_neighbors_free(omt_cuda_neighbors *search); /* accepts NULL; the stream is idle */

/* Queues an update and returns at once. `positions` is float64 [atoms, 3] in nm on the device;
 * `box` is [3, 3] in nm on the host. Whatever is queued next finds a list that is safe to read,
 * with every index in range, even if it has overflowed. */
omt_status omt_cuda_neighbors_launch(omt_cuda_neighbors *search, CUdeviceptr positions,
                                     const double *box, CUstream stream, omt_error *error);

/* Follows each launch. Waits for that update's count alone, not for work queued after it. If
 * anything overflowed, waits for the stream, grows, updates again and sets `redone`: work queued
 * since the launch saw a wrong list. After a failure the search still works. */
omt_status omt_cuda_neighbors_finish(omt_cuda_neighbors *search, omt_neighbor_list *list,
                                     bool *redone, omt_error *error);

OMT_END_C
#endif
