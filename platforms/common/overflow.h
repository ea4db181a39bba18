/* What becomes of a force that the GPU platforms' 64-bit fixed-point buffer cannot hold: NaN,
 * infinity, or 2^31 kJ/mol/nm and more.
 *
 * The minimizer and the barostat survive a NaN energy but not an exception. So where the energy was
 * asked for, it becomes NaN, and otherwise the evaluation fails. */
#ifndef OMT_OVERFLOW_H
#define OMT_OVERFLOW_H

#include "core/error.h"

#include <stdbool.h>

OMT_BEGIN_C

#define OMT_FORCE_LIMIT 2147483648.0
#define OMT_FIXED_POINT_SCALE 4294967296.0

/* An evaluation, as the force's own Context and the outermost one ask for it. A CustomCVForce asks
 * its variables for both energy and forces, whatever it was asked for itself. */
typedef struct {
    bool forces, energy;
    bool root_forces, root_energy;
    bool repeated; /* OpenMM is redoing the last evaluation, at the same positions */
    long long step;
} omt_request;

/* All zeros to begin with. */
typedef struct {
    bool dropped; /* the last forces were left out, and only a NaN energy said so */
    long long step;
} omt_overflow;

/* Before an evaluation: fails if an integrator has stepped on forces that were left out. */
omt_status omt_overflow_check(omt_overflow *overflow, const omt_request *request, omt_error *error);

/* After one. `overflowed` is whether any force was left out. */
omt_status omt_overflow_report(omt_overflow *overflow, const omt_request *request, bool overflowed,
                               double *energy, omt_error *error);

OMT_END_C
#endif
