#include "serialization/hex.h"

#include <stdbool.h>

/* The loops over whole blocks have no branch and a fixed length, so the compiler vectorizes them.
 */
enum { BLOCK = 32, NOT_A_DIGIT = 0xff, LONGEST_REFERENCE = 12 };

static char digit_of(unsigned char value) {
    return (char)(value + (value < 10 ? '0' : 'a' - 10));
}

static unsigned char value_of(char digit) {
    const unsigned char decimal = (unsigned char)(digit - '0');
    const unsigned char letter = (unsigned char)((digit | 0x20) - 'a');
    const unsigned char otherwise = letter < 6 ? letter + 10 : NOT_A_DIGIT;
    return decimal < 10 ? decimal : otherwise;
}

static inline void encode(const unsigned char *restrict bytes, size_t size, char *restrict text) {
    for (size_t i = 0; i < size; i++) {
        text[2 * i] = digit_of(bytes[i] >> 4);
        text[2 * i + 1] = digit_of(bytes[i] & 15);
    }
}

void omt_hex_encode(const void *bytes, size_t size, char *text) {
    const unsigned char *next = bytes;
    for (; size >= BLOCK; size -= BLOCK, next += BLOCK, text += (size_t)2 * BLOCK)
        encode(next, BLOCK, text);
    encode(next, size, text);
}

/* False, with rubbish in `bytes`, if the block holds anything but digits. */
static bool decode_block(const char *restrict text, unsigned char *restrict bytes) {
    unsigned char seen = 0;
    for (size_t i = 0; i < BLOCK; i++) {
        const unsigned char high = value_of(text[2 * i]);
        const unsigned char low = value_of(text[2 * i + 1]);
        seen |= high | low;
        bytes[i] = (unsigned char)(high << 4 | low);
    }
    return seen != NOT_A_DIGIT;
}

static bool is_space(unsigned long code) {
    return code == ' ' || code == '\t' || code == '\n' || code == '\r';
}

/* How many characters the space at the start of `text` takes, or 0 if there is none. */
static size_t space_length(const char *text, size_t length) {
    if (is_space((unsigned char)text[0]))
        return 1;
    if (length < 4 || text[0] != '&' || text[1] != '#')
        return 0;
    const unsigned base = text[2] == 'x' ? 16 : 10;
    unsigned long code = 0;
    for (size_t i = base == 16 ? 3 : 2; i < length && i < LONGEST_REFERENCE; i++) {
        if (value_of(text[i]) >= base)
            return text[i] == ';' && is_space(code) ? i + 1 : 0;
        code = code * base + value_of(text[i]);
    }
    return 0;
}

omt_status omt_hex_decode(const char *text, size_t length, void *bytes, size_t *size,
                          omt_error *error) {
    unsigned char *out = bytes;
    unsigned char high = NOT_A_DIGIT;
    bool try_block = true; /* a block that failed is not tried again before its space is passed */
    for (size_t at = 0; at < length;) {
        if (try_block && high == NOT_A_DIGIT && length - at >= (size_t)2 * BLOCK) {
            try_block = decode_block(text + at, out);
            if (try_block) {
                at += (size_t)2 * BLOCK;
                out += BLOCK;
                continue;
            }
        }
        const unsigned char value = value_of(text[at]);
        if (value == NOT_A_DIGIT) {
            const size_t space = space_length(text + at, length - at);
            if (space == 0)
                return OMT_FAIL(error, OMT_INVALID, "character %zu is not a hexadecimal digit",
                                at + 1);
            at += space;
            try_block = true;
            continue;
        }
        if (high != NOT_A_DIGIT)
            *out++ = (unsigned char)(high << 4 | value);
        high = high == NOT_A_DIGIT ? value : NOT_A_DIGIT;
        at++;
    }
    if (high != NOT_A_DIGIT)
        return OMT_FAIL(error, OMT_INVALID, "it has an odd number of hexadecimal digits");
    *size = (size_t)(out - (unsigned char *)bytes);
    return OMT_OK;
}
