/* Reads and verifies a ZIP or ZIP64 archive in memory. PyTorch's own reader checks no checksum.
 *
 * Damage is OMT_INVALID, and its message is a clause: "its directory is missing".
 */
#ifndef OMT_ZIP_H
#define OMT_ZIP_H

#include "core/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

OMT_BEGIN_C

/* Its pointers lead into the archive. */
typedef struct {
    const char *name; /* not null-terminated */
    size_t name_size;
    const unsigned char *packed;
    size_t packed_size;
    uint64_t size; /* unpacked */
    uint32_t crc;
    bool deflated;
} omt_zip_entry;

typedef struct {
    omt_zip_entry *entries; /* [count], in the directory's order */
    size_t count;
    uint64_t unpacked_size; /* of all entries; UINT64_MAX if more */
} omt_zip;

/* Reads the directory, and checks it against each entry's own header. Unpacks nothing. Close the
 * archive after success only. */
omt_status omt_zip_open(const void *bytes, size_t size, omt_zip *zip, omt_error *error);
void omt_zip_close(omt_zip *zip);

/* Checks an entry's size and checksum, in constant memory and in time bounded by its stated sizes,
 * which must be under 4 GiB. Up to `capacity` of its first bytes are written to `start`. */
omt_status omt_zip_verify(const omt_zip_entry *entry, void *start, size_t capacity,
                          omt_error *error);

OMT_END_C
#endif
