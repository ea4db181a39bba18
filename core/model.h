/* A model as it was given: immutable, reference-counted, and shared between equal models. */
#ifndef OMT_MODEL_H
#define OMT_MODEL_H

#include "core/contract.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

OMT_BEGIN_C

/* The largest model in bytes, packed or unpacked. Its hexadecimal text must fit the `int` in which
 * OpenMM's XML parser holds a document's size. */
#define OMT_MODEL_LIMIT ((size_t)1000000000)

typedef enum {
    OMT_TORCHSCRIPT, /* written by torch.jit.save */
    OMT_EXPORTED,    /* written by torch.export.save */
    OMT_PACKAGE,     /* an AOTInductor package */
    OMT_CALLABLE,    /* a Python module or function; its bytes are written by torch.save */
    OMT_COMPUTATION, /* a PythonTorchForce's function; its bytes are written by pickle.dumps */
    OMT_PORTABLE,    /* a converted potential, which is only data */
} omt_form;

typedef struct omt_model omt_model;

/* Each constructor gives the caller one reference. */

/* Checks a TorchScript, exported, packaged or portable model, every checksum included, and tells
 * which it is. `origin` names it in errors. */
omt_status omt_model_from_file(const char *path, omt_model **model, omt_error *error);
omt_status omt_model_from_archive(const void *bytes, size_t size, const char *origin,
                                  omt_model **model, omt_error *error);

/* A Python model: `form` is OMT_CALLABLE or OMT_COMPUTATION. It has `bytes`, an `object`, or
 * both. On success it takes over the caller's reference to `object`, and gives it up through
 * omt_python.release. */
omt_status omt_model_from_python(omt_form form, const void *bytes, size_t size, void *object,
                                 omt_model **model, omt_error *error);

/* An OMT_COMPUTATION whose function is a C++ PythonTorchForceComputation. It takes `callback` over,
 * whether or not it succeeds. */
omt_status omt_model_from_callback(void *callback, void (*destroy)(void *), omt_model **model,
                                   omt_error *error);

/* As omt_model_from_archive() and omt_model_from_python() with no object, but without a copy: they
 * take over `bytes`, which came from malloc(), whether or not they succeed. */
omt_status omt_model_adopt_archive(void *bytes, size_t size, const char *origin, omt_model **model,
                                   omt_error *error);
omt_status omt_model_adopt_pickle(omt_form form, void *bytes, size_t size, omt_model **model,
                                  omt_error *error);

/* Fails if `size` is past OMT_MODEL_LIMIT. */
omt_status omt_model_check_size(uint64_t size, const char *origin, omt_error *error);

/* The living model with this identifier, or NULL. */
omt_model *omt_model_find(int64_t id);
bool omt_model_lives(int64_t id);

omt_model *omt_model_retain(omt_model *model);
void omt_model_release(omt_model *model); /* accepts NULL */

int64_t omt_model_id(const omt_model *model); /* never reused in this process */
omt_form omt_model_form(const omt_model *model);
const void *omt_model_bytes(const omt_model *model); /* NULL if it has only an object */
size_t omt_model_size(const omt_model *model);
void *omt_model_object(const omt_model *model);   /* a borrowed PyObject *, or NULL */
void *omt_model_callback(const omt_model *model); /* or NULL */

/* What the model's bytes state, which may be nothing. Never NULL. */
const omt_contract *omt_model_contract(const omt_model *model);
const struct omt_portable *omt_model_portable(const omt_model *model); /* NULL for other forms */

/* "torchscript", "exported", "package", "callable", "computation" or "portable". */
const char *omt_form_name(omt_form form);

OMT_END_C
#endif
