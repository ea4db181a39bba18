/* The C API for Python. Objects are passed as integer addresses, so this module shares no SWIG
 * runtime with OpenMM's. A failure raises OpenMMException, and results are return values. */
%module _openmmtorch

%{
#include "core/random_lock.h"
#include "python/conversions.h"
#include "python/relaxations.h"
#include "serialization/token.h"
%}

%rename("%(regex:/^OpenMM_Torch(Force)?_(.*)/\\2/)s", %$isfunction, regexmatch$name="^OpenMM_") "";
%ignore OpenMM_TorchArray;
%ignore OpenMM_TorchBuffer;
%ignore OpenMM_Torch_freeBuffers;
%ignore OpenMM_Torch_getLastError;
%ignore OpenMM_Torch_getPluginsDirectory;
%ignore OpenMM_Torch_try;
/* Python's forces are made and destroyed by OpenMM's own proxies. */
%ignore OpenMM_TorchForce_create;
%ignore OpenMM_TorchForce_createFromBytes;
%ignore OpenMM_TorchForce_destroy;

/* ---- Arguments */

%typemap(in) OpenMM_TorchForce *, OpenMM_Force *, OpenMM_Context *, OpenMM_System *,
    omt_model * {
    $1 = PyLong_AsVoidPtr($input);
    if (PyErr_Occurred()) SWIG_fail;
}
%typemap(in) int index {
    if (!omt_index_from_python($input, &$1)) SWIG_fail;
}
%typemap(in) OpenMM_Boolean {
    const int truth = PyObject_IsTrue($input);
    if (truth < 0) SWIG_fail;
    $1 = truth ? OpenMM_True : OpenMM_False;
}
%typemap(in) const char * (PyObject *encoded = NULL) {
    encoded = omt_text_from_python($input);
    if (!encoded) SWIG_fail;
    $1 = PyBytes_AsString(encoded);
}
%typemap(freearg) const char * "Py_XDECREF(encoded$argnum);"

%typemap(in) (const void *bytes, size_t size) (Py_buffer view = {0}) {
    if (PyObject_GetBuffer($input, &view, PyBUF_SIMPLE) < 0) SWIG_fail;
    $1 = view.buf;
    $2 = (size_t)view.len;
}
%typemap(in) (const int *particles, int count) (Py_buffer view = {0}),
    (const int *numbers, int count) (Py_buffer view = {0}),
    (const int *structures, int count) (Py_buffer view = {0}),
    (const double *boxes, int count) (Py_buffer view = {0}),
    (const double *polarizabilities, int count) (Py_buffer view = {0}),
    (const double *charges, int numCharges) (Py_buffer view = {0}),
    (const double *multiplicities, int numMultiplicities) (Py_buffer view = {0}) {
    if (PyObject_GetBuffer($input, &view, PyBUF_SIMPLE) < 0) SWIG_fail;
    $1 = view.buf;
    $2 = (int)(view.len / (Py_ssize_t)sizeof *$1);
}
%typemap(in) const OpenMM_TorchArray *values (Py_buffer view = {0}, OpenMM_TorchArray array) {
    if (!omt_array_from_python($input, &view, &array)) SWIG_fail;
    $1 = &array;
}
%typemap(freearg) (const void *bytes, size_t size), (const int *particles, int count),
    (const int *numbers, int count), (const int *structures, int count),
    (const double *charges, int numCharges), (const double *multiplicities, int numMultiplicities),
    (const double *boxes, int count), (const double *polarizabilities, int count),
    const OpenMM_TorchArray *values "PyBuffer_Release(&view$argnum);"

%typemap(in) (const OpenMM_TorchBuffer *buffers, int count) (omt_given_buffers given = {0}) {
    if (!omt_buffers_from_python($input, &given)) SWIG_fail;
    $1 = given.buffers;
    $2 = given.count;
}
%typemap(freearg) (const OpenMM_TorchBuffer *buffers, int count)
    "omt_given_buffers_release(&given$argnum);"

/* From a list of bytes. */
%typemap(in) (const char *const *names, int numNames) {
    $2 = (int)PyList_Size($input);
    if ($2 < 0) SWIG_fail;
    $1 = PyMem_Calloc((size_t)$2 + 1, sizeof *$1);
    if (!$1) {
        PyErr_NoMemory();
        SWIG_fail;
    }
    for (int i = 0; i < $2; i++)
        if (!($1[i] = PyBytes_AsString(PyList_GetItem($input, i)))) SWIG_fail;
}
%typemap(freearg) (const char *const *names, int numNames) "PyMem_Free($1);"

/* ---- Results */

%typemap(out) OpenMM_TorchResult {
    if ($1 != OpenMM_Torch_Success) {
        omt_raise(OpenMM_Torch_getLastError());
        SWIG_fail;
    }
    $result = Py_NewRef(Py_None);
}
%typemap(out) OpenMM_Boolean "$result = PyBool_FromLong($1);"
%typemap(out) omt_model_token "$result = PyUnicode_FromString($1.text);"

%define %returns(PARAMETER, CONVERSION)
%typemap(in, numinputs=0) PARAMETER ($*1_ltype value) "$1 = &value;"
%typemap(argout) PARAMETER "Py_DECREF($result); $result = CONVERSION(*$1);"
%enddef
%returns(int *result, PyLong_FromLong)
%returns(double *result, PyFloat_FromDouble)
%returns(OpenMM_Boolean *result, PyBool_FromLong)
%returns(const char **text, omt_text_to_python)
%returns(char **json, omt_json_into_python)
%returns(omt_model **model, PyLong_FromVoidPtr)
%returns(OpenMM_TorchArray *result, omt_array_into_python)

%typemap(in, numinputs=0) (const int **particles, int *count) ($*1_ltype items, int length) {
    $1 = &items;
    $2 = &length;
}
%typemap(argout) (const int **particles, int *count) {
    Py_DECREF($result);
    $result = PyBytes_FromStringAndSize((const char *)*$1, *$2 * (Py_ssize_t)sizeof **$1);
}
%typemap(in, numinputs=0) (OpenMM_TorchBuffer **buffers, int *count)
    (OpenMM_TorchBuffer *items, int length) {
    $1 = &items;
    $2 = &length;
}
%typemap(argout) (OpenMM_TorchBuffer **buffers, int *count) {
    Py_DECREF($result);
    $result = omt_buffers_into_python(*$1, *$2);
}
%apply (const int **particles, int *count) {
    (const int **numbers, int *count), (const int **structures, int *count),
    (const double **boxes, int *count), (const double **polarizabilities, int *count)
};

#define OMT_BEGIN_C
#define OMT_END_C
%include "openmmapi/include/OpenMMTorchCWrapper.h"
%include "openmmapi/src/PythonSupport.h"

void omt_model_release(omt_model *model);
long long omt_model_id(const omt_model *model);
bool omt_model_lives(long long id);
omt_model_token omt_model_token_of(const omt_model *model);
void omt_cloning_begin(void);
void omt_cloning_end(void);
bool omt_lock_random_numbers(void);

/* The relaxations take the memory of NumPy arrays, which Python keeps alive. */
%typemap(in) void *, const void * {
    Py_buffer view;
    if (PyObject_GetBuffer($input, &view, PyBUF_SIMPLE) < 0) SWIG_fail;
    $1 = view.buf;
    PyBuffer_Release(&view);
}
%include "python/relaxations.h"
