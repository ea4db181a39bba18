#include "platforms/common/overflow.h"

#include <math.h>

#define CAUSES                                                                                     \
    "Look for overlapping atoms, too long a time step, or a gradient such as that of sqrt(0); "    \
    "then set the positions and velocities again."

omt_status omt_overflow_check(omt_overflow *overflow, const omt_request *request,
                              omt_error *error) {
    if (!overflow->dropped || request->step != overflow->step + 1)
        return OMT_OK;
    overflow->dropped = false;
    return OMT_FAIL(error, OMT_MODEL_ERROR,
                    "In the last step a force from the model was NaN, infinite, or past this "
                    "platform's limit of 2.1e9 kJ/mol/nm. " CAUSES);
}

omt_status omt_overflow_report(omt_overflow *overflow, const omt_request *request, bool overflowed,
                               double *energy, omt_error *error) {
    if (!request->forces || !request->root_forces)
        return OMT_OK;
    *overflow = (omt_overflow){overflowed && request->root_energy, request->step};
    if (!overflowed)
        return OMT_OK;
    *energy = NAN;
    if (request->root_energy)
        return OMT_OK;
    return OMT_FAIL(error, OMT_MODEL_ERROR,
                    "A force from the model is NaN, infinite, or past this platform's limit of "
                    "2.1e9 kJ/mol/nm. " CAUSES);
}
