/* Whatever decodes holds exactly the text's digits, and every byte string survives a round trip. */
#include "serialization/hex.h"
#include "tests/fuzz/fuzz.h"

#include <ctype.h>

static void check_digits(const uint8_t *text, size_t length, const char *digits, size_t count) {
    size_t matched = 0;
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '&')
            while (text[i] != ';')
                i++;
        else if (!isspace(text[i]))
            REQUIRE(matched < count && digits[matched++] == tolower(text[i]));
    }
    REQUIRE(matched == count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 2)
        return 0;
    omt_error error;
    size_t count = 0;
    char *text = malloc(2 * size);
    void *half = malloc(size / 2);
    void *whole = malloc(size);
    if (omt_hex_decode((const char *)data, size, half, &count, &error) == OMT_OK) {
        omt_hex_encode(half, count, text);
        check_digits(data, size, text, 2 * count);
    }
    omt_hex_encode(data, size, text);
    REQUIRE(omt_hex_decode(text, 2 * size, whole, &count, &error) == OMT_OK);
    REQUIRE(count == size && memcmp(whole, data, size) == 0);
    free(text);
    free(half);
    free(whole);
    return 0;
}
