/* Reads the errors that PyTorch raises for a model. */
#ifndef OMT_FAILURE_H
#define OMT_FAILURE_H

#include "core/error.h"

#include <stddef.h>

OMT_BEGIN_C

typedef enum {
    OMT_CAUSE_UNKNOWN,
    OMT_CAUSE_DEVICE,   /* tensors on two devices */
    OMT_CAUSE_DTYPE,    /* tensors of two dtypes */
    OMT_CAUSE_INDEXED,  /* a tensor of no dimensions was indexed */
    OMT_CAUSE_GRADIENT, /* something was done to a tensor that requires grad */
    OMT_CAUSE_FREED,    /* the model's own backward pass freed the autograd graph */
    OMT_CAUSE_OPERATOR, /* an operator is not registered */
} omt_cause;

/* Cuts an error down to its cause and its place in the model: no C++ backtrace, and of
 * TorchScript's traceback only the innermost frame. */
void omt_failure_shorten(omt_error *error);

/* Both take a shortened error. */
omt_cause omt_failure_cause(const omt_error *error);
void omt_failure_add_remedy(omt_error *error);

OMT_END_C
#endif
