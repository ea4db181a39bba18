#include "core/zip.h"

#include <stdlib.h>
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

/* The fixed sizes of the records. */
enum { LOCAL_SIZE = 30, CENTRAL_SIZE = 46, END_SIZE = 22, END64_SIZE = 56, LOCATOR_SIZE = 20 };
enum { STORED = 0, DEFLATED = 8 };
enum { ENCRYPTED_OR_PATCHED = 0x61, DOS_DIRECTORY = 0x10, ZIP64_FIELD = 1, NAME_SHOWN = 200 };

typedef struct {
    const unsigned char *data;
    size_t size;
} span;

static uint64_t little_endian(const unsigned char *bytes, int count) {
    uint64_t value = 0;
    while (count--)
        value = value << 8 | bytes[count];
    return value;
}

/* The `size` bytes at `offset`, or NULL if they are not all inside. */
static const unsigned char *bytes_at(span whole, uint64_t offset, uint64_t size) {
    return offset <= whole.size && size <= whole.size - offset ? whole.data + offset : NULL;
}

static const unsigned char *record_at(span whole, uint64_t offset, size_t size, const char *magic) {
    const unsigned char *record = bytes_at(whole, offset, size);
    return record && memcmp(record, magic, 4) == 0 ? record : NULL;
}

static omt_status damaged(omt_error *error, const char *clause) {
    return OMT_FAIL(error, OMT_INVALID, "%s", clause);
}

static omt_status damaged_entry(const omt_zip_entry *entry, omt_error *error, const char *clause) {
    /* The name may be the damaged part, so only plain characters are shown. */
    char name[NAME_SHOWN + 1] = "";
    for (size_t i = 0; i < entry->name_size && i < NAME_SHOWN; i++)
        name[i] = (char)(entry->name[i] >= ' ' && entry->name[i] <= '~' ? entry->name[i] : '?');
    return OMT_FAIL(error, OMT_INVALID, "its entry '%s' %s", name, clause);
}

/* The last end record, as PyTorch's reader picks it. A comment may follow it. */
static const unsigned char *find_end(span archive) {
    for (size_t back = END_SIZE; back <= archive.size && back <= END_SIZE + UINT16_MAX; back++) {
        const unsigned char *end = record_at(archive, archive.size - back, END_SIZE, "PK\5\6");
        if (end)
            return end;
    }
    return NULL;
}

static omt_status find_directory(span archive, span *directory, size_t *entries, omt_error *error) {
    const unsigned char *end = find_end(archive);
    if (!end)
        return damaged(error, "its directory is missing");
    uint64_t count = little_endian(end + 10, 2);
    uint64_t size = little_endian(end + 12, 4);
    uint64_t offset = little_endian(end + 16, 4);
    const unsigned char *locator =
        record_at(archive, (uint64_t)(end - archive.data) - LOCATOR_SIZE, LOCATOR_SIZE, "PK\6\7");
    if (locator) {
        end = record_at(archive, little_endian(locator + 8, 8), END64_SIZE, "PK\6\6");
        if (!end)
            return damaged(error, "its directory is not where it should be");
        count = little_endian(end + 32, 8);
        size = little_endian(end + 40, 8);
        offset = little_endian(end + 48, 8);
    }
    *directory = (span){bytes_at(archive, offset, size), size};
    if (!directory->data || count > size / CENTRAL_SIZE)
        return damaged(error, "its directory does not fit in it");
    *entries = count;
    return OMT_OK;
}

static span find_zip64_field(span extra) {
    uint64_t offset = 0;
    for (const unsigned char *header; (header = bytes_at(extra, offset, 4));) {
        const size_t size = little_endian(header + 2, 2);
        if (little_endian(header, 2) == ZIP64_FIELD && bytes_at(extra, offset + 4, size))
            return (span){header + 4, size};
        offset += 4 + size;
    }
    return (span){0};
}

/* A 32-bit number, or, where that is all ones, the next number of the ZIP64 field. */
static uint64_t wide_number(const unsigned char *narrow, span *field) {
    const uint64_t value = little_endian(narrow, 4);
    if (value != UINT32_MAX || field->size < 8)
        return value;
    *field = (span){field->data + 8, field->size - 8};
    return little_endian(field->data - 8, 8);
}

static omt_status find_data(span archive, uint64_t offset, omt_zip_entry *entry, omt_error *error) {
    const unsigned char *header =
        record_at(archive, offset, LOCAL_SIZE + entry->name_size, "PK\3\4");
    if (!header || little_endian(header + 26, 2) != entry->name_size ||
        memcmp(header + LOCAL_SIZE, entry->name, entry->name_size) != 0)
        return damaged_entry(entry, error, "is not where the directory says");
    offset += LOCAL_SIZE + entry->name_size + little_endian(header + 28, 2);
    entry->packed = bytes_at(archive, offset, entry->packed_size);
    return entry->packed ? OMT_OK : damaged_entry(entry, error, "runs past the end");
}

/* Reads the record at the start of `directory`, and moves past it. */
static omt_status read_entry(span archive, span *directory, omt_zip_entry *entry,
                             omt_error *error) {
    const unsigned char *record = record_at(*directory, 0, CENTRAL_SIZE, "PK\1\2");
    if (!record)
        return damaged(error, "its directory is unreadable");
    const size_t name_size = little_endian(record + 28, 2);
    const size_t extra_size = little_endian(record + 30, 2);
    const size_t length = CENTRAL_SIZE + name_size + extra_size + little_endian(record + 32, 2);
    if (length > directory->size)
        return damaged(error, "its directory is unreadable");
    *directory = (span){record + length, directory->size - length};

    const uint64_t method = little_endian(record + 10, 2);
    span wide = find_zip64_field((span){record + CENTRAL_SIZE + name_size, extra_size});
    entry->name = (const char *)record + CENTRAL_SIZE;
    entry->name_size = name_size;
    entry->deflated = method == DEFLATED;
    entry->crc = (uint32_t)little_endian(record + 16, 4);
    entry->size = wide_number(record + 24, &wide);
    entry->packed_size = wide_number(record + 20, &wide);
    if ((method != STORED && method != DEFLATED) || (record[8] & ENCRYPTED_OR_PATCHED))
        return damaged_entry(entry, error, "is encrypted, or packed in a way PyTorch cannot read");
    /* PyTorch reads nothing from a folder, and would leave the tensor's memory as it found it. */
    if ((record[38] & DOS_DIRECTORY) && entry->size > 0)
        return damaged_entry(entry, error, "has contents but is marked as a folder");
    return find_data(archive, wide_number(record + 42, &wide), entry, error);
}

static omt_status read_entries(span archive, span directory, omt_zip *zip, omt_error *error) {
    size_t packed_size = 0;
    for (size_t i = 0; i < zip->count; i++) {
        omt_zip_entry *entry = &zip->entries[i];
        OMT_TRY(read_entry(archive, &directory, entry, error));
        /* Entries that shared their data would make verifying them take quadratic time. */
        packed_size += entry->packed_size;
        if (packed_size > archive.size)
            return damaged(error, "its entries overlap");
        if (__builtin_add_overflow(zip->unpacked_size, entry->size, &zip->unpacked_size))
            zip->unpacked_size = UINT64_MAX;
    }
    return directory.size == 0 ? OMT_OK : damaged(error, "its directory miscounts its entries");
}

omt_status omt_zip_open(const void *bytes, size_t size, omt_zip *zip, omt_error *error) {
    const span archive = {bytes, size};
    span directory = {0};
    *zip = (omt_zip){0};
    OMT_TRY(find_directory(archive, &directory, &zip->count, error));
    zip->entries = calloc(zip->count + 1, sizeof *zip->entries);
    if (!zip->entries)
        return OMT_OUT_OF_MEMORY(error);
    const omt_status status = read_entries(archive, directory, zip, error);
    if (status != OMT_OK)
        omt_zip_close(zip);
    return status;
}

void omt_zip_close(omt_zip *zip) {
    free(zip->entries);
    *zip = (omt_zip){0};
}

/* Where an entry's contents go: into a checksum, and their start into the caller's buffer. */
typedef struct {
    unsigned char *start;
    size_t capacity;
    uint64_t size;
    uLong crc;
} sink;

static void pour(sink *into, const unsigned char *bytes, size_t size) {
    if (into->size < into->capacity) {
        const size_t room = into->capacity - into->size;
        memcpy(into->start + into->size, bytes, size < room ? size : room);
    }
    into->size += size;
    into->crc = crc32_z(into->crc, bytes, size);
}

static omt_status inflate_entry(const omt_zip_entry *entry, sink *into, omt_error *error) {
    z_stream stream = {.next_in = entry->packed, .avail_in = (uInt)entry->packed_size};
    int result = inflateInit2(&stream, -MAX_WBITS);
    while (result == Z_OK && into->size <= entry->size) {
        unsigned char chunk[1 << 14];
        stream.next_out = chunk;
        stream.avail_out = sizeof chunk;
        result = inflate(&stream, Z_NO_FLUSH);
        pour(into, chunk, sizeof chunk - stream.avail_out);
    }
    inflateEnd(&stream);
    if (result == Z_MEM_ERROR)
        return OMT_OUT_OF_MEMORY(error);
    return result == Z_STREAM_END ? OMT_OK : damaged_entry(entry, error, "cannot be unpacked");
}

omt_status omt_zip_verify(const omt_zip_entry *entry, void *start, size_t capacity,
                          omt_error *error) {
    sink into = {.start = start, .capacity = capacity};
    if (entry->deflated && entry->packed_size > 0)
        OMT_TRY(inflate_entry(entry, &into, error));
    else
        pour(&into, entry->packed, entry->packed_size);
    if (into.size != entry->size)
        return damaged_entry(entry, error, "has the wrong size");
    return into.crc == entry->crc ? OMT_OK : damaged_entry(entry, error, "fails its checksum");
}
