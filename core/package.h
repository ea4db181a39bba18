/* What openmmtorch.export() built an AOTInductor package for.
 *
 * The record is the archive entry "<root>/extra/openmmtorch.txt": UTF-8 lines of `key=value`.
 *
 *     format=1
 *     torch=2.11.0+cu130   torch.__version__
 *     device=cuda          or cpu
 *     architecture=sm_90   on cuda the compute capability, on cpu the machine (x86_64)
 *     dtype=float32        of the positions, box, shifts and parameters
 *     atoms=22
 *     periodic=0
 *     parameters=2         how many global parameters it takes, as tensors of no dimensions
 *     neighbors=1          whether it takes pairs, shifts and mask
 *     pairs=0              their fixed length, or 0 if it takes any length of 2 or more
 *     stateful=0           whether an evaluation changes a buffer
 *     output=charges       one line for each extra output, in order
 *     buffer=hills:m.hills one line for each buffer or weight that can be set in a Context: its
 *                          name in the model, a colon, and its name among the package's constants
 *
 * The package takes the model's arguments and returns, in one flat sequence, the energy, the
 * forces, the energy's derivative by each parameter, and the extra outputs.
 */
#ifndef OMT_PACKAGE_H
#define OMT_PACKAGE_H

#include "core/array.h"
#include "core/text.h"

OMT_BEGIN_C

typedef struct omt_package {
    char torch[64];
    char architecture[64];
    bool cuda, periodic, neighbors, stateful;
    omt_dtype dtype;
    int atoms, parameters;
    int64_t pairs;
    omt_names outputs;
    omt_names buffers, constants; /* parallel lists */
} omt_package;

/* `text` need not end in a null. Free the package after success only. */
omt_status omt_package_parse(const char *text, size_t size, omt_package **package,
                             omt_error *error);
void omt_package_free(omt_package *package); /* accepts NULL */

OMT_END_C
#endif
