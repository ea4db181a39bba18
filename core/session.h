/* One force's live model in one Context: loads it, calls it by the plan, and checks its answer.
 * Platforms only move numbers in and out. No call may be made with Python's lock held. */
#ifndef OMT_SESSION_H
#define OMT_SESSION_H

#include "core/outputs.h"
#include "core/plan.h"

OMT_BEGIN_C

/* The arrays are in the platform's memory, and the engine owns them. NULL data means zeros. */
typedef struct {
    omt_array energy;       /* kJ/mol, one element */
    omt_array forces;       /* [atoms, 3]; times `sign`, in kJ/mol/nm */
    double sign;            /* -1 if `forces` is the gradient */
    omt_array *derivatives; /* [settings->derivatives.count], one element each */
} omt_result;

/* What status() shows. The platform fills in its part. */
typedef struct {
    bool cuda_graph, shared_context, overlapped, compiled;
    char reason[1024]; /* why there is no graph */
    int64_t evaluations, captures;
    int64_t neighbor_capacity, neighbor_pairs, neighbor_builds;
    double load, first_evaluation, compile, capture; /* seconds */
} omt_report;

typedef struct {
    omt_settings *settings;
    void *context; /* the OpenMM::ContextImpl */
    const omt_engine *engine;
    omt_live *live;
    omt_placement placement;
    omt_plan plan;
    bool settled; /* the model has run on the plan's variant */
    int64_t compiled_capacity;
    omt_returned returned;
    omt_layout layout;
    omt_result result;
    omt_array *gradients;             /* [1 + derivatives] */
    bool held;                        /* see omt_session_hold() */
    omt_array outputs[OMT_MAX_ITEMS]; /* the items of a held or captured evaluation */
    omt_report report;
} omt_session;

/* The part of a Context's state that is not its positions. */
typedef struct {
    double box[9];            /* nm, a vector to a row */
    const double *parameters; /* [settings->parameters.count] */
} omt_conditions;

/* Brings the inputs up to date for the plan's present variant, and binds the plan to them. */
typedef struct {
    omt_status (*feed)(void *self, omt_error *error);
    void *self;
} omt_feeder;

typedef struct {
    int system_atoms;
    omt_dtype dtype; /* the platform's */
    omt_placement placement;
    void *context;
} omt_session_spec;

/* Takes a copy of the settings. */
omt_status omt_session_create(const omt_settings *settings, const omt_session_spec *spec,
                              omt_session **session, omt_error *error);
void omt_session_free(omt_session *session); /* accepts NULL */

/* An ordinary evaluation, into `result`. The first also finds the variant that the model runs on,
 * and any may compile it. The backward pass is skipped if nothing needs it. */
omt_status omt_session_evaluate(omt_session *session, const omt_feeder *feeder, bool forces,
                                omt_error *error);

/* The two halves of an evaluation, on inputs that are already bound. */
omt_status omt_session_forward(omt_session *session, omt_mode mode, omt_error *error);
omt_status omt_session_backward(omt_session *session, bool forces, omt_error *error);

/* Both halves, for forces. */
omt_status omt_session_run(omt_session *session, omt_mode mode, omt_error *error);

/* Between these two, evaluations fill in `outputs`. Their effect on the model's state is undone. */
omt_status omt_session_hold(omt_session *session, omt_error *error);
omt_status omt_session_let_go(omt_session *session, omt_error *error);

/* Notes the neighbour list's figures in the report. */
void omt_session_note_neighbors(omt_session *session, const omt_neighbor_list *list);

/* Seconds on a monotonic clock. */
double omt_now(void);

OMT_END_C
#endif
