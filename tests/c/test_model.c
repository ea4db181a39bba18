#define _GNU_SOURCE
#include "core/engine.h"
#include "core/python_package.h"
#include "tests/c/sample_archives.h"
#include "tests/c/unit.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static omt_model *load(sample archive) {
    omt_model *model = NULL;
    assert_ok(omt_model_from_archive(archive.bytes, archive.size, "Sample", &model, &failure));
    return model;
}

static omt_model *from_python(omt_form form, const char *bytes, void *object) {
    omt_model *model = NULL;
    assert_ok(
        omt_model_from_python(form, bytes, bytes ? strlen(bytes) : 0, object, &model, &failure));
    return model;
}

TEST(equal_archives_are_one_model) {
    omt_model *first = load(sample_torchscript("weights A", PLAIN));
    omt_model *equal = load(sample_torchscript("weights A", PLAIN));
    omt_model *other = load(sample_torchscript("weights B", PLAIN));
    assert_ptr_equal(first, equal);
    assert_ptr_not_equal(first, other);
    omt_model_release(first);
    omt_model_release(equal);
    omt_model_release(other);
}

TEST(an_identifier_lasts_as_long_as_its_model) {
    omt_model *model = load(sample_exported(PLAIN));
    const int64_t id = omt_model_id(model);
    assert_ptr_equal(omt_model_find(id), model);
    assert_true(omt_model_lives(id));
    omt_model_release(model);
    omt_model_release(model);
    model = load(sample_exported(PLAIN));
    assert_null(omt_model_find(id));
    assert_false(omt_model_lives(id));
    omt_model_release(model);
}

TEST(a_package_carries_its_record) {
    omt_model *with = load(sample_package(SAMPLE_RECORD, DEFLATE));
    omt_model *without = load(SAMPLE_ZIP(PLAIN, {"m/data/aotinductor/model/model.so", "code"}));
    assert_int_equal(omt_model_contract(with)->atoms, 22);
    assert_false(omt_model_contract(without)->built);
    omt_model_release(with);
    omt_model_release(without);
}

TEST(a_pickle_does_not_vouch_for_an_archive) {
    omt_model *pickle = from_python(OMT_CALLABLE, "bytes", NULL);
    omt_model *model = NULL;
    assert_refused(omt_model_from_archive("bytes", 5, "Sample", &model, &failure), "TorchScript");
    omt_model_release(pickle);
}

/* An object here is a model's reference to another model, as a Python module may hold a force. */
static void release_object(void *object) {
    omt_model_release(object);
}

TEST(releasing_an_object_may_release_other_models) {
    static const omt_python python = {.release = release_object};
    omt_python_install(&python);
    omt_model *inner = load(sample_exported(PLAIN));
    const int64_t id = omt_model_id(inner);
    omt_model *outer = from_python(OMT_CALLABLE, NULL, inner);
    assert_null(omt_model_bytes(outer));
    omt_model_release(outer);
    assert_null(omt_model_find(id));
}

TEST(pickles_are_shared_only_within_a_form_and_without_an_object) {
    omt_model *models[] = {
        from_python(OMT_CALLABLE, "bytes", NULL),
        from_python(OMT_COMPUTATION, "bytes", NULL),
        from_python(OMT_CALLABLE, "bytes", load(sample_exported(PLAIN))),
        from_python(OMT_CALLABLE, "bytes", NULL),
    };
    assert_ptr_not_equal(models[0], models[1]);
    assert_ptr_not_equal(models[0], models[2]);
    assert_ptr_equal(models[0], models[3]);
    for (int i = 0; i < 4; i++)
        omt_model_release(models[i]);
    assert_refused(omt_model_from_python(OMT_CALLABLE, "", 0, NULL, models, &failure), "empty");
}

TEST(reads_a_file_and_names_a_bad_one) {
    char path[] = "/tmp/openmmtorch-test-XXXXXX";
    const int file = mkstemp(path);
    const sample archive = sample_torchscript("weights", PLAIN);
    omt_model *model = NULL;
    assert_refused(omt_model_from_file(path, &model, &failure), "is empty");

    assert_int_equal(write(file, archive.bytes, archive.size), archive.size);
    assert_ok(omt_model_from_file(path, &model, &failure));
    assert_int_equal(omt_model_size(model), archive.size);
    assert_memory_equal(omt_model_bytes(model), archive.bytes, archive.size);
    omt_model_release(model);

    assert_int_equal(ftruncate(file, OMT_MODEL_LIMIT + 1), 0);
    assert_refused(omt_model_from_file(path, &model, &failure), "the limit is 1000000000");
    close(file);
    unlink(path);
    assert_refused(omt_model_from_file(path, &model, &failure), path);
    assert_refused(omt_model_from_file(".", &model, &failure), "is a directory");
    assert_refused(omt_model_from_file("/dev/null", &model, &failure), "not a regular file");
}

TEST(refuses_bytes_past_the_limit_without_reading_them) {
    omt_model *model = NULL;
    const size_t size = OMT_MODEL_LIMIT + 1;
    assert_refused(omt_model_from_archive("", size, "Sample", &model, &failure), "too large");
    assert_refused(omt_model_from_python(OMT_CALLABLE, "", size, NULL, &model, &failure), "large");
}

/* Returns NULL if loading an archive twice ever gave two models. */
static void *load_in_pairs(void *argument) {
    const sample *archive = argument;
    bool shared = true;
    for (int round = 0; shared && round < 2000; round++) {
        omt_model *pair[2] = {NULL, NULL};
        omt_error error;
        for (int i = 0; i < 2; i++)
            (void)omt_model_from_archive(archive->bytes, archive->size, "Sample", pair + i, &error);
        shared = pair[0] && pair[0] == pair[1];
        omt_model_release(pair[0]);
        omt_model_release(pair[1]);
    }
    return shared ? argument : NULL;
}

TEST(threads_share_one_model) {
    enum { THREADS = 4 };
    sample archive = sample_torchscript("weights", PLAIN);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, load_in_pairs, &archive), 0);
    for (int i = 0; i < THREADS; i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_archives_are_one_model),
        cmocka_unit_test(an_identifier_lasts_as_long_as_its_model),
        cmocka_unit_test(a_package_carries_its_record),
        cmocka_unit_test(a_pickle_does_not_vouch_for_an_archive),
        cmocka_unit_test(releasing_an_object_may_release_other_models),
        cmocka_unit_test(pickles_are_shared_only_within_a_form_and_without_an_object),
        cmocka_unit_test(reads_a_file_and_names_a_bad_one),
        cmocka_unit_test(refuses_bytes_past_the_limit_without_reading_them),
        cmocka_unit_test(threads_share_one_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
