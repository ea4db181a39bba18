#include "core/model.h"

#include "core/archive.h"
#include "core/portable.h"
#include "core/python_package.h"

#include <assert.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct omt_model {
    omt_form form;
    void *bytes;
    size_t size;
    void *object;
    void *callback;
    void (*destroy)(void *callback);
    omt_contract *contract; /* NULL if it states nothing */
    omt_portable *portable;

    int64_t id;
    long references;
    omt_model *next;
};

/* Guards the list of living models, and their reference counts. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static omt_model *living;
static int64_t last_id;

static bool is_python(omt_form form) {
    return form == OMT_CALLABLE || form == OMT_COMPUTATION;
}

/* An archive's form follows from its bytes, so `wanted` need not know it yet. An object or a
 * callback has a state of its own, and equals no other model. */
static bool is_equal(const omt_model *model, const omt_model *wanted) {
    if (model->object || wanted->object || model->callback || wanted->callback ||
        model->size != wanted->size)
        return false;
    if (is_python(wanted->form) ? model->form != wanted->form : is_python(model->form))
        return false;
    return memcmp(model->bytes, wanted->bytes, wanted->size) == 0;
}

/* The caller holds the lock. */
static omt_model *retain_equal(const omt_model *wanted) {
    omt_model *model = living;
    while (model && !is_equal(model, wanted))
        model = model->next;
    if (model)
        model->references++;
    return model;
}

static omt_model *share_equal(const omt_model *wanted) {
    pthread_mutex_lock(&lock);
    omt_model *model = retain_equal(wanted);
    pthread_mutex_unlock(&lock);
    return model;
}

static void free_storage(omt_model *model) {
    if (model->callback)
        model->destroy(model->callback);
    free(model->bytes);
    omt_contract_free(model->contract);
    omt_portable_free(model->portable);
}

/* Makes `draft` a living model, unless there is an equal one. Takes over its storage. */
static omt_status publish(omt_model *draft, omt_model **model, omt_error *error) {
    pthread_mutex_lock(&lock);
    omt_model *equal = retain_equal(draft);
    omt_model *created = equal ? NULL : malloc(sizeof *created);
    if (created) {
        *created = *draft;
        created->id = ++last_id;
        created->references = 1;
        created->next = living;
        living = created;
    }
    pthread_mutex_unlock(&lock);
    if (!created)
        free_storage(draft);
    *model = equal ? equal : created;
    return *model ? OMT_OK : OMT_OUT_OF_MEMORY(error);
}

omt_status omt_model_check_size(uint64_t size, const char *origin, omt_error *error) {
    if (size <= OMT_MODEL_LIMIT)
        return OMT_OK;
    return OMT_FAIL(error, OMT_INVALID,
                    "%s is too large: it has %" PRIu64 " bytes, and the limit is %zu.", origin,
                    size, OMT_MODEL_LIMIT);
}

static omt_status copy_bytes(const void *bytes, size_t size, const char *origin, void **copy,
                             omt_error *error) {
    OMT_TRY(omt_model_check_size(size, origin, error));
    *copy = malloc(size + 1);
    if (!*copy)
        return OMT_OUT_OF_MEMORY(error);
    if (size)
        memcpy(*copy, bytes, size);
    return OMT_OK;
}

static omt_status examine(omt_model *draft, const char *origin, omt_error *error) {
    if (!omt_safetensors_recognize(draft->bytes, draft->size))
        return omt_archive_check(draft->bytes, draft->size, origin, &draft->form, &draft->contract,
                                 error);
    draft->form = OMT_PORTABLE;
    OMT_TRY(omt_portable_read(draft->bytes, draft->size, origin, &draft->portable, error));
    return omt_contract_of_portable(draft->portable, &draft->contract, error);
}

omt_status omt_model_adopt_archive(void *bytes, size_t size, const char *origin, omt_model **model,
                                   omt_error *error) {
    omt_model draft = {.form = OMT_TORCHSCRIPT, .bytes = bytes, .size = size};
    /* An equal model has been checked already. */
    *model = share_equal(&draft);
    omt_status status = omt_model_check_size(size, origin, error);
    if (status == OMT_OK && !*model) {
        status = examine(&draft, origin, error);
        if (status == OMT_OK)
            return publish(&draft, model, error);
    }
    free_storage(&draft);
    return status;
}

omt_status omt_model_from_archive(const void *bytes, size_t size, const char *origin,
                                  omt_model **model, omt_error *error) {
    void *copy = NULL;
    OMT_TRY(copy_bytes(bytes, size, origin, &copy, error));
    return omt_model_adopt_archive(copy, size, origin, model, error);
}

static const char PICKLE_ORIGIN[] = "The pickled model";

/* Takes over the draft's bytes. */
static omt_status publish_python(omt_model *draft, omt_model **model, omt_error *error) {
    assert(is_python(draft->form));
    omt_status status = omt_model_check_size(draft->size, PICKLE_ORIGIN, error);
    if (draft->size == 0 && !draft->object)
        status = OMT_FAIL(error, OMT_INVALID, "%s is empty. Save it again.", PICKLE_ORIGIN);
    if (status == OMT_OK)
        return publish(draft, model, error);
    free_storage(draft);
    return status;
}

omt_status omt_model_adopt_pickle(omt_form form, void *bytes, size_t size, omt_model **model,
                                  omt_error *error) {
    omt_model draft = {.form = form, .bytes = bytes, .size = size};
    return publish_python(&draft, model, error);
}

omt_status omt_model_from_python(omt_form form, const void *bytes, size_t size, void *object,
                                 omt_model **model, omt_error *error) {
    omt_model draft = {.form = form, .size = bytes ? size : 0, .object = object};
    if (draft.size > 0)
        OMT_TRY(copy_bytes(bytes, size, PICKLE_ORIGIN, &draft.bytes, error));
    return publish_python(&draft, model, error);
}

omt_status omt_model_from_callback(void *callback, void (*destroy)(void *), omt_model **model,
                                   omt_error *error) {
    if (!callback)
        return OMT_FAIL(error, OMT_INVALID, "A PythonTorchForce's computation cannot be null.");
    omt_model draft = {.form = OMT_COMPUTATION, .callback = callback, .destroy = destroy};
    return publish(&draft, model, error);
}

/* The caller holds the lock. */
static omt_model *living_with(int64_t id) {
    omt_model *model = living;
    while (model && model->id != id)
        model = model->next;
    return model;
}

omt_model *omt_model_find(int64_t id) {
    pthread_mutex_lock(&lock);
    omt_model *model = living_with(id);
    if (model)
        model->references++;
    pthread_mutex_unlock(&lock);
    return model;
}

bool omt_model_lives(int64_t id) {
    pthread_mutex_lock(&lock);
    const bool lives = living_with(id) != NULL;
    pthread_mutex_unlock(&lock);
    return lives;
}

omt_model *omt_model_retain(omt_model *model) {
    pthread_mutex_lock(&lock);
    model->references++;
    pthread_mutex_unlock(&lock);
    return model;
}

void omt_model_release(omt_model *model) {
    if (!model)
        return;
    pthread_mutex_lock(&lock);
    const bool last = --model->references == 0;
    if (last) {
        omt_model **link = &living;
        while (*link != model)
            link = &(*link)->next;
        *link = model->next;
    }
    pthread_mutex_unlock(&lock);
    if (!last)
        return;
    /* Outside the lock: this waits for Python's, and may run code that releases other models. */
    const omt_python *python = omt_python_get();
    if (model->object && python)
        python->release(model->object);
    free_storage(model);
    free(model);
}

int64_t omt_model_id(const omt_model *model) {
    return model->id;
}

omt_form omt_model_form(const omt_model *model) {
    return model->form;
}

const void *omt_model_bytes(const omt_model *model) {
    return model->bytes;
}

size_t omt_model_size(const omt_model *model) {
    return model->size;
}

void *omt_model_object(const omt_model *model) {
    return model->object;
}

void *omt_model_callback(const omt_model *model) {
    return model->callback;
}

const omt_contract *omt_model_contract(const omt_model *model) {
    static const omt_contract unstated = {0};
    return model->contract ? model->contract : &unstated;
}

const omt_portable *omt_model_portable(const omt_model *model) {
    return model->portable;
}

const char *omt_form_name(omt_form form) {
    static const char *const NAMES[] = {
        [OMT_TORCHSCRIPT] = "torchscript", [OMT_EXPORTED] = "exported",
        [OMT_PACKAGE] = "package",         [OMT_CALLABLE] = "callable",
        [OMT_COMPUTATION] = "computation", [OMT_PORTABLE] = "portable"};
    return NAMES[form];
}
