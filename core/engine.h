/* What evaluates a model. An engine moves tensors and reports what it sees; core/ decides.
 *
 * Calls on one instance never overlap, but may come from any thread, never with Python's lock
 * held, and under any of PyTorch's grad, inference and autocast modes: an engine sets the modes it
 * needs and puts the caller's back. On the CUDA platform the device's primary context is current,
 * and all GPU work, the backward pass included, is queued on `omt_placement.stream` by the calling
 * thread. No exception leaves an engine.
 */
#ifndef OMT_ENGINE_H
#define OMT_ENGINE_H

#include "core/array.h"
#include "core/settings.h"

OMT_BEGIN_C

enum { OMT_HOST = -1, OMT_NAME_SIZE = 128, OMT_MAX_ITEMS = 64 };

/* A model loaded for one Context, with weights and state of its own. Each engine defines it. */
typedef struct omt_instance omt_instance;

typedef struct {
    int device; /* the CUDA device the model runs on, or OMT_HOST */
    /* The CUstream to use. With one, inputs, fetched items and gradients are in the device's
     * memory. Without one they are in host memory, and the engine copies if the model is not. */
    void *stream;
    const struct omt_gpu *gpu; /* NULL without a stream */
    int threads;               /* that the platform uses on the host, or 0 if it does not say */
    /* The session fills these in. */
    int atoms;       /* how many the model sees */
    omt_dtype dtype; /* of the first call's inputs */
} omt_placement;

/* One positional argument of the model, not counting `self`. */
typedef struct {
    char name[OMT_NAME_SIZE];
    bool is_float; /* annotated `float` */
    bool optional; /* has a default */
} omt_argument;

typedef struct {
    int count;
    const omt_argument *arguments; /* [count]; the instance owns it */
    bool open;                     /* takes *args, or nothing is known of its arguments */
} omt_signature;

typedef enum {
    OMT_POSITIONS,
    OMT_BOX,
    OMT_PAIRS,
    OMT_SHIFTS,
    OMT_MASK,
    OMT_PARAMETER,
    /* The neighbour list as rows. */
    OMT_STARTS,
    OMT_PARTNERS,
    OMT_VECTORS,
    OMT_STRUCTURE_BOXES, /* [structures, 3, 3], in place of OMT_BOX */
} omt_role;

typedef struct {
    omt_role role;
    omt_array array;
    bool requires_grad; /* pass it as a leaf that requires grad */
    bool as_float;      /* pass `value` as a plain number, and ignore `array` */
    double value;
} omt_input;

typedef enum {
    /* Give the model copies of the inputs, since it may keep them. */
    OMT_ORDINARY,
    /* As OMT_ORDINARY, but run exactly the code that OMT_CAPTURE will: operations that wait for the
     * GPU only to check an error (inverse, solve, cholesky) give NaN where they would raise. */
    OMT_REHEARSAL,
    /* The stream is being captured. Give the model the inputs' own memory. */
    OMT_CAPTURE,
} omt_mode;

typedef struct {
    omt_mode mode;
    int count;
    const omt_input *inputs; /* [count], in the order the model takes them */
    bool forces;             /* false if nothing will ask for them */
    void *context;           /* the OpenMM::ContextImpl, for an OMT_COMPUTATION's State */
    /* kJ/mol/e, [atoms], or no data. It is no argument of the model's: the engine adds the sum of
     * the item "charges" times this to the item "energy", if they are there and can be so added. On
     * a GPU the native engine must first wait for the branch, which is still computing it. */
    omt_array potential;
} omt_call;

typedef enum { OMT_ONE, OMT_SEQUENCE, OMT_DICT } omt_container;

typedef enum {
    OMT_REAL,     /* a dense floating-point tensor, or a plain number */
    OMT_INTEGRAL, /* a dense integer or bool tensor */
    OMT_SPARSE,
    OMT_NONE,
    OMT_OTHER,
} omt_item_kind;

typedef struct {
    char name[OMT_NAME_SIZE]; /* its key, in a dict */
    omt_item_kind kind;
    bool is_number;   /* a plain number, through which no gradient flows */
    omt_array array;  /* the rank and shape alone; more than OMT_MAX_RANK is OMT_OTHER */
    bool is_detached; /* PyTorch has recorded no gradient for it */
} omt_item;

/* What the model returned. `count` may exceed OMT_MAX_ITEMS; no more than that are described. */
typedef struct {
    omt_container container;
    int count;
    omt_item items[OMT_MAX_ITEMS];
} omt_returned;

/* Which gradients to take: of item `energy`, by each of the call's inputs listed. */
typedef struct {
    int energy;
    int count;
    const int *inputs; /* [count] */
} omt_gradients;

/* How the model's state differs from the saved one. */
typedef struct {
    bool in_place; /* a tensor on the model's device was written to; a graph replays that */
    /* What a graph would not replay, as a clause ("it assigns its attribute 'last'"), or empty:
     * a changed or rebound attribute, a host tensor written to, random numbers drawn. */
    char on_host[256];
} omt_change;

/* What an instance runs now. It owns the lists and the text. */
typedef struct {
    omt_signature signature;
    const char *record; /* in the model's attribute openmmtorch_record (see record.h), or NULL */
    /* As operators.h names them; NULL for Python code. A package's are read from its archive. */
    const omt_names *operators;
    const omt_names *assertions; /* the messages of the checks in code from compile(), or NULL */
    bool shares_state;           /* it holds something that could not be copied for it */
    bool lacks_pools; /* PyTorch's allocator, as it is set up, cannot keep memory for a graph */
} omt_description;

typedef struct {
    /* From now on, evaluates calls of these shapes, and any of these gradients, with fused code
     * that it has checked against the model. Leaves the model's state as it was, and after a
     * failure runs it uncompiled. Called again when the shapes change. */
    omt_status (*compile)(omt_instance *instance, const omt_call *call, const omt_gradients *wanted,
                          omt_error *error);
    /* Like a fetched item: one int64, which is 0 or counts from 1 to the assertion that failed. */
    omt_status (*fetch_failed)(omt_instance *instance, omt_array *array, omt_error *error);
    /* Why it has gone back to running the model as given, or nothing. */
    omt_status (*uncompiled_reason)(omt_instance *instance, char *text, size_t size,
                                    omt_error *error);
} omt_engine_compiler;

/* One saved state at a time. Restoring writes tensors in place, so that a graph still points at
 * them, and keeps the saved state for another restore. */
typedef struct {
    omt_status (*save)(omt_instance *instance, omt_error *error);
    omt_status (*restore)(omt_instance *instance, omt_error *error);
    omt_status (*compare)(omt_instance *instance, omt_change *change, omt_error *error);
    void (*drop)(omt_instance *instance);
    /* Every number, text and dense tensor that the model holds and that `buffers` cannot read: a
     * tuple of (dotted name, value) as torch.save writes it, with "__class__" for the model's own
     * name. Each byte is one OMT_BOOL in host memory, valid until the next call on the instance. */
    omt_status (*attributes)(omt_instance *instance, omt_array *bytes, omt_error *error);
} omt_engine_state;

/* Between begin and end the stream's allocations come from a private pool, which lives until it is
 * released. The platform begins and ends the stream's capture between the two. */
typedef struct {
    omt_status (*begin)(omt_instance *instance, omt_error *error);
    void (*end)(omt_instance *instance);
    void (*release)(omt_instance *instance);
} omt_engine_capture;

typedef struct {
    /* The model's registered buffers and weights, by dotted name. The instance owns the list. */
    const omt_names *(*names)(omt_instance *instance);
    /* Both arrays are in host memory. What read() gives is valid until the next call on the
     * instance; one that is not dense and real is OMT_INVALID. write() is given the buffer's own
     * shape; it converts the dtype, writes in place, and returns once the values are there. */
    omt_status (*read)(omt_instance *instance, int index, omt_array *array, omt_error *error);
    omt_status (*write)(omt_instance *instance, int index, const omt_array *array,
                        omt_error *error);
} omt_engine_buffers;

typedef struct omt_engine {
    const char *name; /* as status() shows it */

    /* Loads the operator libraries, then the model, in eval mode and with no gradients for its
     * weights. `settings` outlives the instance, which is set only on success. */
    omt_status (*load)(const omt_settings *settings, const omt_placement *placement,
                       omt_instance **instance, omt_error *error);
    void (*unload)(omt_instance *instance);

    /* An evaluation is forward(), then any fetch()es, then at most one differentiate(). The arrays
     * these two give stay valid until the next forward(), or, when captured, the pool's release.
     * Floating-point ones are float64 if the tensor is and otherwise float32; integers are int64.
     * An error of the model's is OMT_MODEL_ERROR, or OMT_NO_MEMORY, with its whole text. Under
     * OMT_CAPTURE that text names the operation that failed. */
    omt_status (*forward)(omt_instance *instance, const omt_call *call, omt_returned *returned,
                          omt_error *error);
    omt_status (*fetch)(omt_instance *instance, int item, omt_array *array, omt_error *error);

    /* ---- Each of the rest may be NULL. */

    /* Asked after load() and after compile(). Without it, the contract says all there is. */
    omt_status (*describe)(omt_instance *instance, omt_description *description, omt_error *error);

    /* `arrays` is [wanted->count]. `data` is NULL where no gradient reaches the input. Without it,
     * the model must return its forces. */
    omt_status (*differentiate)(omt_instance *instance, const omt_gradients *wanted,
                                omt_array *arrays, omt_error *error);

    const omt_engine_compiler *compiler;
    const omt_engine_state *state; /* without it, an evaluation leaves no trace */
    /* Without it, the energy and the forces keep their addresses while the inputs keep their
     * shapes, one call is all the warm-up that it needs, and no other item is ever captured. */
    const omt_engine_capture *capture;
    const omt_engine_buffers *buffers;
} omt_engine;

/* The engine for these settings. The first call that needs LibTorch loads it. */
omt_status omt_engine_choose(const omt_settings *settings, const omt_engine **engine,
                             omt_error *error);

OMT_END_C
#endif
