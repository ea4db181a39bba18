/* A session's result on the device, copied to the host for comparison with another. */
#ifndef OMT_CUDA_READINGS_H
#define OMT_CUDA_READINGS_H

#include "core/session.h"

OMT_BEGIN_C

/* Both lists are the forces, the energy, then each derivative. All zeros is empty. */
typedef struct {
    int count;
    omt_array *on_device, *on_host;
} omt_readings;

/* Free them whether or not this succeeds. */
omt_status omt_readings_take(omt_readings *readings, const omt_session *session, omt_error *error);
void omt_readings_free(omt_readings *readings);

/* What differs by more than rounding ("the forces"), or NULL. */
const char *omt_readings_differ(const omt_readings *first, const omt_readings *second);

/* Points the session's result at the arrays that were read. */
void omt_readings_point(const omt_readings *readings, omt_session *session);

OMT_END_C
#endif
