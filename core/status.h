/* A session's report as JSON. */
#ifndef OMT_STATUS_H
#define OMT_STATUS_H

#include "core/session.h"

OMT_BEGIN_C

/* One JSON object, which the caller frees. `name` is the force's. */
omt_status omt_status_describe(const omt_session *session, const char *name, bool nested,
                               char **json, omt_error *error);

OMT_END_C
#endif
