/* Lists of names, and text built up piece by piece. */
#ifndef OMT_TEXT_H
#define OMT_TEXT_H

#include "core/error.h"

#include <stdbool.h>
#include <stddef.h>

OMT_BEGIN_C

/* Owns its strings. All zeros is the empty list. */
typedef struct {
    char **items;
    int count;
} omt_names;

omt_status omt_names_add(omt_names *names, const char *name, omt_error *error);
omt_status omt_names_set(omt_names *names, int index, const char *name, omt_error *error);
int omt_names_find(const omt_names *names, const char *name); /* -1 if absent */
void omt_names_clear(omt_names *names);

/* Appends to the string in `text`, which holds `size` bytes. What does not fit is cut off. */
void omt_append(char *text, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Appends `item` to a comma-separated list. */
void omt_append_item(char *text, size_t size, const char *item);

/* Sets `text` to as much of `value` as fits. */
void omt_assign(char *text, size_t size, const char *value);

/* Reads a whole decimal number from `minimum` to `maximum`; false if `text` is anything else. */
bool omt_parse_integer(const char *text, long long minimum, long long maximum, long long *value);

/* Reads true/false, 1/0, yes/no or on/off, in any case; false if `text` is anything else. */
bool omt_parse_boolean(const char *text, bool *value);

OMT_END_C
#endif
