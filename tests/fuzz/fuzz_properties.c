/* A value that is refused changes nothing, and one that is kept reads back as itself. */
#include "core/properties.h"
#include "tests/fuzz/fuzz.h"

static void check_property(int index, const char *text) {
    omt_error error;
    omt_settings first = omt_default_settings;
    omt_settings second = omt_default_settings;
    if (omt_property_set(&first, omt_property_name(index), text, &error) != OMT_OK)
        REQUIRE(omt_property_is_default(&first, index));
    const omt_property_text kept = omt_property_value(&first, index);
    REQUIRE(omt_property_set(&second, omt_property_name(index), kept.text, &error) == OMT_OK);
    const omt_property_text again = omt_property_value(&second, index);
    REQUIRE(strcmp(kept.text, again.text) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = memcpy(calloc(size + 1, 1), data, size);
    omt_error error;
    int index = 0;
    double number = 0;
    for (int i = 0; i < OMT_PROPERTY_COUNT; i++)
        check_property(i, text);
    if (omt_property_find(text, &index, &error) == OMT_OK)
        REQUIRE(strcmp(text, omt_property_name(index)) == 0);
    if (omt_parse_real(text, &number))
        REQUIRE(!strchr(text, ','));
    free(text);
    return 0;
}
