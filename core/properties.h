/* A force's properties: the settings that are read and written by name, as text. */
#ifndef OMT_PROPERTIES_H
#define OMT_PROPERTIES_H

#include "core/settings.h"

OMT_BEGIN_C

/* The properties are numbered from 0, in the order in which their names sort. */
enum { OMT_PROPERTY_COUNT = 3 };

typedef struct {
    char text[16];
} omt_property_text;

const char *omt_property_name(int index);

/* The value in its normal spelling: "true", "false", "auto" or a decimal number. */
omt_property_text omt_property_value(const omt_settings *settings, int index);
bool omt_property_is_default(const omt_settings *settings, int index);

/* Fails for an unknown name. */
omt_status omt_property_find(const char *name, int *index, omt_error *error);

/* Takes any usual spelling of a value ("True", "0", " 5"). A call that fails changes nothing. */
omt_status omt_property_set(omt_settings *settings, const char *name, const char *value,
                            omt_error *error);

OMT_END_C
#endif
