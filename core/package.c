#include "core/package.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* The keys that a record holds exactly once. */
typedef enum {
    FORMAT,
    TORCH,
    DEVICE,
    ARCHITECTURE,
    DTYPE,
    ATOMS,
    PERIODIC,
    PARAMETERS,
    NEIGHBORS,
    PAIRS,
    STATEFUL,
    KEY_COUNT,
} key;

static const char *const KEYS[KEY_COUNT] = {"format",    "torch", "device",   "architecture",
                                            "dtype",     "atoms", "periodic", "parameters",
                                            "neighbors", "pairs", "stateful"};

static omt_status bad_record(omt_error *error, const char *fault, const char *subject) {
    return OMT_FAIL(error, OMT_INVALID,
                    "The package's record %s '%.100s'. Build the package again with this version "
                    "of openmmtorch.export().",
                    fault, subject);
}

static bool parse_text(const char *value, char *text, size_t size) {
    omt_assign(text, size, value);
    return *value && strlen(value) < size;
}

static bool parse_count(const char *value, int minimum, int *count) {
    long long number = 0;
    const bool valid = omt_parse_integer(value, minimum, INT_MAX, &number);
    *count = (int)number;
    return valid;
}

static bool parse_value(omt_package *package, key which, const char *value) {
    int number = 0;
    switch (which) {
    case FORMAT:
        return strcmp(value, "1") == 0;
    case TORCH:
        return parse_text(value, package->torch, sizeof package->torch);
    case ARCHITECTURE:
        return parse_text(value, package->architecture, sizeof package->architecture);
    case DEVICE:
        package->cuda = strcmp(value, "cuda") == 0;
        return package->cuda || strcmp(value, "cpu") == 0;
    case DTYPE:
        package->dtype = strcmp(value, "float64") == 0 ? OMT_FLOAT64 : OMT_FLOAT32;
        return strcmp(value, omt_dtype_name(package->dtype)) == 0;
    case ATOMS:
        return parse_count(value, 1, &package->atoms);
    case PARAMETERS:
        return parse_count(value, 0, &package->parameters);
    case PAIRS:
        if (!parse_count(value, 0, &number))
            return false;
        package->pairs = number;
        return true;
    case PERIODIC:
        return omt_parse_boolean(value, &package->periodic);
    case NEIGHBORS:
        return omt_parse_boolean(value, &package->neighbors);
    default:
        return omt_parse_boolean(value, &package->stateful);
    }
}

static omt_status add_buffer(omt_package *package, char *value, omt_error *error) {
    char *colon = strchr(value, ':');
    if (!colon || colon == value || !colon[1])
        return bad_record(error, "has the invalid buffer", value);
    *colon = '\0';
    OMT_TRY(omt_names_add(&package->buffers, value, error));
    return omt_names_add(&package->constants, colon + 1, error);
}

static omt_status parse_line(omt_package *package, char *line, bool seen[KEY_COUNT],
                             omt_error *error) {
    char *equals = strchr(line, '=');
    if (!equals)
        return bad_record(error, "has the invalid line", line);
    *equals = '\0';
    char *value = equals + 1;
    if (strcmp(line, "output") == 0)
        return omt_names_add(&package->outputs, value, error);
    if (strcmp(line, "buffer") == 0)
        return add_buffer(package, value, error);
    for (int i = 0; i < KEY_COUNT; i++) {
        if (strcmp(line, KEYS[i]) != 0)
            continue;
        if (seen[i])
            return bad_record(error, "repeats", line);
        seen[i] = true;
        *equals = '=';
        if (!parse_value(package, (key)i, value))
            return bad_record(error, "has the unsupported value", line);
        break;
    }
    return OMT_OK;
}

/* Cuts `text` up as it goes. */
static omt_status parse_lines(omt_package *package, char *text, omt_error *error) {
    bool seen[KEY_COUNT] = {false};
    while (*text) {
        char *line = text;
        text += strcspn(text, "\r\n");
        if (*text)
            *text++ = '\0';
        if (*line)
            OMT_TRY(parse_line(package, line, seen, error));
    }
    for (int i = 0; i < KEY_COUNT; i++)
        if (!seen[i])
            return bad_record(error, "lacks", KEYS[i]);
    return OMT_OK;
}

omt_status omt_package_parse(const char *text, size_t size, omt_package **package,
                             omt_error *error) {
    if (memchr(text, '\0', size))
        return bad_record(error, "has the invalid character", "\\0");
    omt_package *parsed = calloc(1, sizeof *parsed);
    char *copy = calloc(size + 1, 1);
    const omt_status status = parsed && copy ? parse_lines(parsed, memcpy(copy, text, size), error)
                                             : OMT_OUT_OF_MEMORY(error);
    free(copy);
    if (status == OMT_OK)
        *package = parsed;
    else
        omt_package_free(parsed);
    return status;
}

void omt_package_free(omt_package *package) {
    if (!package)
        return;
    omt_names_clear(&package->outputs);
    omt_names_clear(&package->buffers);
    omt_names_clear(&package->constants);
    free(package);
}
