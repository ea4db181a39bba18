#include "core/buffers.h"

#include <math.h>

static omt_status find(const omt_engine *engine, omt_live *live, const char *name, int *index,
                       omt_error *error) {
    const omt_names *names = engine->buffers(live);
    *index = omt_names_find(names, name);
    if (*index >= 0)
        return OMT_OK;
    if (names->count == 0)
        return OMT_FAIL(error, OMT_INVALID,
                        "The model has no buffer '%s', nor any other. Register it with "
                        "register_buffer(), and do not freeze the model.",
                        name);
    char list[2048] = "";
    for (int i = 0; i < names->count; i++)
        omt_append_item(list, sizeof list, names->items[i]);
    return OMT_FAIL(error, OMT_INVALID, "The model has no buffer '%s'. Its buffers are: %s.", name,
                    list);
}

omt_status omt_buffers_read(const omt_engine *engine, omt_live *live, const char *name,
                            omt_array *values, omt_error *error) {
    int index = 0;
    omt_array borrowed;
    OMT_TRY(find(engine, live, name, &index, error));
    OMT_TRY(engine->read_buffer(live, index, &borrowed, error));
    return omt_array_copy(&borrowed, values, error);
}

static omt_status check_fit(const omt_array *values, omt_dtype dtype, const char *name,
                            omt_error *error) {
    if (dtype != OMT_INT64 && dtype != OMT_BOOL)
        return OMT_OK;
    const size_t count = omt_array_count(values);
    for (size_t i = 0; i < count; i++) {
        const double value = omt_array_get(values, i);
        const bool fits =
            dtype == OMT_BOOL ? value == 0 || value == 1 : isfinite(value) && value == trunc(value);
        if (!fits)
            return OMT_FAIL(error, OMT_INVALID,
                            "The buffer '%s' has the dtype %s, which cannot hold %g. Pass values "
                            "that it can, or register it with a floating-point dtype.",
                            name, omt_dtype_name(dtype), value);
    }
    return OMT_OK;
}

omt_status omt_buffers_write(const omt_engine *engine, omt_live *live, const char *name,
                             const omt_array *values, omt_error *error) {
    int index = 0;
    omt_array present;
    OMT_TRY(find(engine, live, name, &index, error));
    OMT_TRY(engine->read_buffer(live, index, &present, error));
    if (!omt_array_same_shape(values, &present))
        return OMT_FAIL(error, OMT_INVALID,
                        "The buffer '%s' has shape %s, but the values have shape %s. A buffer's "
                        "shape is fixed: register it at its largest, and pad the values.",
                        name, omt_array_shape(&present).text, omt_array_shape(values).text);
    OMT_TRY(check_fit(values, present.dtype, name, error));
    return engine->write_buffer(live, index, values, error);
}

omt_status omt_buffers_copy(const omt_engine *source_engine, omt_live *source,
                            const omt_engine *target_engine, omt_live *target, omt_error *error) {
    const omt_names *names = source_engine->buffers(source);
    for (int i = 0; i < names->count; i++) {
        omt_array values;
        OMT_TRY(source_engine->read_buffer(source, i, &values, error));
        OMT_TRY(omt_buffers_write(target_engine, target, names->items[i], &values, error));
    }
    return OMT_OK;
}
