#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void omt_error_set(omt_error *error, const char *format, ...) {
    char message[OMT_MESSAGE_SIZE] = "";
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(error->message, message, sizeof message);
}
