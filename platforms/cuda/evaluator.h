/* One force in one CUDA Context. Once a graph is captured, an evaluation is this file and the
 * driver alone: gather, launch, scatter. OpenMM's CUDA context is current in every call. */
#ifndef OMT_CUDA_EVALUATOR_H
#define OMT_CUDA_EVALUATOR_H

#include "platforms/cuda/exchange.h"

OMT_BEGIN_C

typedef struct omt_evaluator omt_evaluator;

/* `spec->placement.device` is the Context's device. `compiler->self` must outlive the evaluator. */
omt_status omt_evaluator_create(const omt_settings *settings, const omt_session_spec *spec,
                                const omt_cuda_compiler *compiler, omt_evaluator **evaluator,
                                omt_error *error);
void omt_evaluator_free(omt_evaluator *evaluator); /* accepts NULL */

omt_session *omt_evaluator_session(omt_evaluator *evaluator);

/* Queues the model. What `frame` points at must last until the finish. */
omt_status omt_evaluator_start(omt_evaluator *evaluator, const omt_cuda_frame *frame,
                               omt_error *error);

/* Queues the adding of its forces and derivatives. Within a step nothing is waited for, and
 * `energy` is 0, unless the energy was asked for. `valid` is false if OpenMM is going to redo the
 * evaluation. */
omt_status omt_evaluator_finish(omt_evaluator *evaluator, bool valid, double *energy,
                                omt_error *error);

/* Between these two no work is in flight, and the session's engine may be called. `stream` is
 * OpenMM's. Resume whether or not the pause succeeded. */
omt_status omt_evaluator_pause(omt_evaluator *evaluator, CUstream stream, omt_error *error);
void omt_evaluator_resume(omt_evaluator *evaluator);

OMT_END_C
#endif
