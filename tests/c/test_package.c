#include "core/package.h"
#include "tests/c/sample_archives.h"
#include "tests/c/unit.h"

static omt_package *package;

/* Parses the sample with `old` replaced by `replacement`. */
static omt_status parse_edited(const char *old, const char *replacement) {
    static const char record[] = SAMPLE_RECORD;
    const char *at = strstr(record, old);
    char text[1024] = "";
    omt_append(text, sizeof text, "%.*s%s%s", (int)(at - record), record, replacement,
               at + strlen(old));
    return omt_package_parse(text, strlen(text), &package, &failure);
}

TEST(reads_every_field) {
    assert_ok(parse_edited("sm_90\n", "sm_90\r\n\nlater=key\n"));
    assert_string_equal(package->torch, "2.11.0+cu130");
    assert_string_equal(package->architecture, "sm_90");
    assert_true(package->cuda && package->periodic && package->neighbors && !package->stateful);
    assert_int_equal(package->dtype, OMT_FLOAT64);
    assert_int_equal(package->atoms, 22);
    assert_int_equal(package->parameters, 2);
    assert_int_equal(package->pairs, 640);
    assert_int_equal(package->outputs.count, 2);
    assert_string_equal(package->outputs.items[1], "dipole");
    assert_string_equal(package->buffers.items[0], "hills");
    assert_string_equal(package->constants.items[0], "m.hills");
    omt_package_free(package);
}

TEST(names_what_is_wrong) {
    assert_refused(parse_edited("format=1", "format=2"), "'format=2'");
    assert_refused(parse_edited("atoms=22\n", ""), "lacks 'atoms'");
    assert_refused(parse_edited("atoms=22", "atoms=22\natoms=23"), "repeats 'atoms'");
    assert_refused(parse_edited("atoms=22", "atoms=0"), "'atoms=0'");
    assert_refused(parse_edited("pairs=640", "pairs=-1"), "'pairs=-1'");
    assert_refused(parse_edited("cuda", "tpu"), "'device=tpu'");
    assert_refused(parse_edited("float64", "float16"), "'dtype=float16'");
    assert_refused(parse_edited("sm_90", ""), "'architecture='");
    assert_refused(parse_edited("hills:", ""), "buffer 'm.hills'");
    assert_refused(parse_edited("output=", ""), "line 'charges'");
    assert_refused(omt_package_parse(SAMPLE_RECORD, sizeof SAMPLE_RECORD, &package, &failure),
                   "character");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_field),
        cmocka_unit_test(names_what_is_wrong),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
