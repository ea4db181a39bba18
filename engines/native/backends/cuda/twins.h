/* Kernels that differ only in where their operands and weights lie, as those of a deep network's
 * layers do, are compiled once. Each launch then has the offsets that differ in its job. */
#ifndef OMT_NATIVE_CUDA_TWINS_H
#define OMT_NATIVE_CUDA_TWINS_H

#include "engines/native/schedule.h"

typedef struct {
    int first; /* the first kernel that is like this one, and whose code it runs */
    /* That kernel's own entry lists the offsets that differ, as omt_offset_at() counts them. */
    int count, places[OMT_MOST_OFFSETS];
} omt_twin;

/* A step has so many offsets, and a kernel's are counted through its steps. */
enum { OMT_STEP_OFFSETS = 4 + OMT_INPUTS + OMT_OUTPUTS };

int *omt_offset_at(omt_step *step, int place);

/* `twins` has one for each kernel. */
void omt_find_twins(const omt_schedule *schedule, omt_twin *twins);

/* Those that a launch of `kernel` needs. */
void omt_list_offsets(const omt_schedule *schedule, const omt_twin *twins, int kernel,
                      int offsets[OMT_MOST_OFFSETS]);

#endif
