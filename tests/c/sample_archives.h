/* Small ZIP archives laid out as PyTorch's are. */
#ifndef OMT_TEST_SAMPLE_ARCHIVES_H
#define OMT_TEST_SAMPLE_ARCHIVES_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

#define SAMPLE_RECORD                                                                              \
    "format=1\ntorch=2.11.0+cu130\ndevice=cuda\narchitecture=sm_90\ndtype=float64\natoms=22\n"     \
    "periodic=1\nparameters=2\nneighbors=1\npairs=640\nstateful=0\n"                               \
    "output=charges\noutput=dipole\nbuffer=hills:m.hills\n"

enum { SAMPLE_CAPACITY = 4096 };

typedef struct {
    unsigned char bytes[SAMPLE_CAPACITY];
    size_t size;
    size_t directory; /* the offset of the first entry's record */
} sample;

typedef struct {
    const char *name, *contents;
} sample_file;

enum { PLAIN = 0, DEFLATE = 1, ZIP64 = 2, NO_CHECKSUMS = 4 };

static inline void put_bytes(sample *to, const void *bytes, size_t size) {
    memcpy(to->bytes + to->size, bytes, size);
    to->size += size;
}

static inline void put(sample *to, uint64_t value, int size) {
    for (; size > 0; size--, value >>= 8)
        to->bytes[to->size++] = (unsigned char)value;
}

static inline void put_contents(sample *to, const char *contents, int options) {
    if (!(options & DEFLATE)) {
        put_bytes(to, contents, strlen(contents));
        return;
    }
    z_stream stream = {.next_in = (const Bytef *)contents,
                       .avail_in = (uInt)strlen(contents),
                       .next_out = to->bytes + to->size,
                       .avail_out = (uInt)(SAMPLE_CAPACITY - to->size)};
    deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, -MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
    deflate(&stream, Z_FINISH);
    to->size += stream.total_out;
    deflateEnd(&stream);
}

static inline void put_file(sample *archive, sample *directory, sample_file file, int options) {
    const size_t offset = archive->size;
    const size_t size = strlen(file.contents);
    put_bytes(archive, "PK\3\4", 4);
    put(archive, 0, 22); /* PyTorch leaves the sizes and the checksum to the directory */
    put(archive, strlen(file.name), 4);
    put_bytes(archive, file.name, strlen(file.name));
    const size_t start = archive->size;
    put_contents(archive, file.contents, options);
    const size_t packed = archive->size - start;

    const bool wide = options & ZIP64;
    put_bytes(directory, "PK\1\2", 4);
    put(directory, 0, 6);
    put(directory, options & DEFLATE ? Z_DEFLATED : 0, 6);
    put(directory, options & NO_CHECKSUMS ? 0 : crc32_z(0, (const Bytef *)file.contents, size), 4);
    put(directory, wide ? UINT32_MAX : packed, 4);
    put(directory, wide ? UINT32_MAX : size, 4);
    put(directory, strlen(file.name), 2);
    put(directory, wide ? 28 : 0, 12);
    put(directory, wide ? UINT32_MAX : offset, 4);
    put_bytes(directory, file.name, strlen(file.name));
    if (wide) {
        put_bytes(directory, "\1\0\30\0", 4);
        put(directory, size, 8);
        put(directory, packed, 8);
        put(directory, offset, 8);
    }
}

static inline void put_end(sample *archive, size_t count, bool wide) {
    const size_t end = archive->size;
    if (wide) {
        put_bytes(archive, "PK\6\6", 4);
        put(archive, 44, 20);
        put(archive, count, 8);
        put(archive, count, 8);
        put(archive, end - archive->directory, 8);
        put(archive, archive->directory, 8);
        put_bytes(archive, "PK\6\7\0\0\0\0", 8);
        put(archive, end, 8);
        put(archive, 1, 4);
    }
    put_bytes(archive, "PK\5\6\0\0\0\0", 8);
    put(archive, wide ? UINT16_MAX : count, 2);
    put(archive, wide ? UINT16_MAX : count, 2);
    put(archive, wide ? UINT32_MAX : end - archive->directory, 4);
    put(archive, wide ? UINT32_MAX : archive->directory, 6);
}

/* `files` ends with one that has no name. */
static inline sample sample_zip(const sample_file *files, int options) {
    sample archive = {0};
    sample directory = {0};
    size_t count = 0;
    for (; files[count].name; count++)
        put_file(&archive, &directory, files[count], options);
    archive.directory = archive.size;
    put_bytes(&archive, directory.bytes, directory.size);
    put_end(&archive, count, options & ZIP64);
    return archive;
}

#define SAMPLE_ZIP(options, ...) sample_zip((const sample_file[]){__VA_ARGS__, {0}}, options)

static inline sample sample_torchscript(const char *weights, int options) {
    return SAMPLE_ZIP(options, {"m/data/0", weights}, {"m/data/1", ""}, {"m/data.pkl", "module"},
                      {"m/constants.pkl", "constants"});
}

static inline sample sample_exported(int options) {
    return SAMPLE_ZIP(options, {"m/models/model.json", "{}"}, {"m/archive_format", "pt2"});
}

static inline sample sample_package(const char *record, int options) {
    return SAMPLE_ZIP(options, {"m/data/aotinductor/model/model.so", "code"},
                      {"m/extra/openmmtorch.txt", record}, {"m/archive_format", "pt2"});
}

#endif
