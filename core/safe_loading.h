/* Safe loading: while it is on, XML cannot name anything that runs code outside TorchScript. */
#ifndef OMT_SAFE_LOADING_H
#define OMT_SAFE_LOADING_H

#include "core/error.h"

#include <stdbool.h>

OMT_BEGIN_C

/* Until it is set, it follows the environment variable OPENMMTORCH_SAFE_LOADING: on unless that is
 * unset, empty, or a spelling of false. The switch is for the whole process. */
bool omt_safe_loading(void);
void omt_set_safe_loading(bool enabled);

/* Fails while safe loading is on. `what` names the thing refused: "a pickled Python model". */
omt_status omt_safe_loading_check(const char *what, omt_error *error);

OMT_END_C
#endif
