/* Bytes as hexadecimal text. */
#ifndef OMT_HEX_H
#define OMT_HEX_H

#include "core/error.h"

#include <stddef.h>

OMT_BEGIN_C

/* Writes 2 * size lower-case digits, and no null. */
void omt_hex_encode(const void *bytes, size_t size, char *text);

/* Reads digits of either case into `bytes`, which holds length / 2. Skips white space, also where
 * it is written as a character reference ("&#10;"), which OpenMM's parser leaves as it is. A
 * failure is OMT_INVALID, and its message is a clause. */
omt_status omt_hex_decode(const char *text, size_t length, void *bytes, size_t *size,
                          omt_error *error);

OMT_END_C
#endif
