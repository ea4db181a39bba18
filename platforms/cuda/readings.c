#include "platforms/cuda/readings.h"

#include "platforms/cuda/exchange.h"

#include <math.h>
#include <stdlib.h>

enum { FORCES, ENERGY, FIRST_DERIVATIVE };

/* Sums by atomic addition differ from run to run, and a float64 result may come from float32 terms.
 * The faults looked for, such as a frozen input, are far larger. */
static const double TOLERANCE = 1e-3;

static const omt_array *array_at(const omt_result *result, int index) {
    if (index >= FIRST_DERIVATIVE)
        return &result->derivatives[index - FIRST_DERIVATIVE];
    return index == FORCES ? &result->forces : &result->energy;
}

omt_status omt_readings_take(omt_readings *readings, const omt_session *session, omt_error *error) {
    const int count = FIRST_DERIVATIVE + session->settings->derivatives.count;
    readings->on_device = calloc(count, sizeof(omt_array));
    readings->on_host = calloc(count, sizeof(omt_array));
    if (!readings->on_device || !readings->on_host)
        return OMT_OUT_OF_MEMORY(error);
    readings->count = count;
    for (int i = 0; i < count; i++) {
        readings->on_device[i] = *array_at(&session->result, i);
        if (readings->on_device[i].data)
            OMT_TRY(omt_exchange_download(&readings->on_device[i], session->placement.stream,
                                          &readings->on_host[i], error));
    }
    return OMT_OK;
}

void omt_readings_free(omt_readings *readings) {
    for (int i = 0; i < readings->count; i++)
        free(readings->on_host[i].data);
    free(readings->on_device);
    free(readings->on_host);
}

static size_t length_of(const omt_array *array) {
    return array->data ? omt_array_count(array) : 0;
}

static double element(const omt_array *array, size_t index) {
    return index < length_of(array) ? omt_array_get(array, index) : 0;
}

static double largest(const omt_array *array) {
    double found = 0;
    for (size_t i = 0; i < length_of(array); i++)
        if (isfinite(element(array, i)))
            found = fmax(found, fabs(element(array, i)));
    return found;
}

static bool agree(const omt_array *first, const omt_array *second, double scale) {
    for (size_t i = 0; i < length_of(first) || i < length_of(second); i++) {
        const double a = element(first, i);
        const double b = element(second, i);
        if ((isfinite(a) || isfinite(b)) && !(fabs(a - b) <= TOLERANCE * scale))
            return false;
    }
    return true;
}

const char *omt_readings_differ(const omt_readings *first, const omt_readings *second) {
    static const char *const names[] = {"the forces", "the energy", "a parameter derivative"};
    /* An energy can be near zero by cancellation; the forces show how large its terms are. */
    const double force = largest(&second->on_host[FORCES]);
    for (int i = 0; i < first->count; i++)
        if (!agree(&first->on_host[i], &second->on_host[i],
                   fmax(force, largest(&second->on_host[i]))))
            return names[i < FIRST_DERIVATIVE ? i : FIRST_DERIVATIVE];
    return NULL;
}

void omt_readings_point(const omt_readings *readings, omt_session *session) {
    session->result.forces = readings->on_device[FORCES];
    session->result.energy = readings->on_device[ENERGY];
    for (int i = FIRST_DERIVATIVE; i < readings->count; i++)
        session->result.derivatives[i - FIRST_DERIVATIVE] = readings->on_device[i];
}
