/* Python's lock, in a process that may have no Python. */
#ifndef OMT_INTERPRETER_H
#define OMT_INTERPRETER_H

#include "core/error.h"

OMT_BEGIN_C

/* Gives up Python's lock if this thread holds it. Some OpenMM calls evaluate forces while they hold
 * it, and autograd refuses to run under it. Pass the result to omt_interpreter_return(). */
void *omt_interpreter_leave(void);
void omt_interpreter_return(void *thread);

OMT_END_C
#endif
