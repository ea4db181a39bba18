/* Between a GPU platform's sorted, wrapped, fixed-point arrays and a model's. */
#include "platforms/common/overflow.h"
#include "platforms/common/staging.h"
#include "tests/c/unit.h"

#include <math.h>

TEST(a_subset_is_unsorted_and_unwrapped) {
    int particles[] = {2, 0};
    const omt_settings settings = {.particles = particles, .num_particles = 2};
    const int sorted[] = {1, 2, 0};
    const int own[] = {0, 1, 2};
    int cells[3][4] = {{0}, {1, 0, -2}, {0}};
    const omt_order order = {3, sorted, own, sorted, cells[0]};
    omt_slots slots;
    assert_ok(omt_slots_create(&slots, &settings, 3, &failure));
    assert_true(omt_slots_update(&slots, &order));
    assert_false(omt_slots_update(&slots, &order));
    cells[2][1] = 1;
    assert_true(omt_slots_update(&slots, &order));

    float coarse[3][4] = {{9, 9, 9}, {1, 2, 3}, {4, 5, 6}};
    float fine[3][4] = {{0}, {0.5F}, {0}};
    const double box[] = {10, 0, 0, 1, 20, 0, 2, 3, 30};
    double positions[6];
    omt_staging_positions(&slots, &(omt_array){coarse, OMT_FLOAT32, 2, {3, 4}},
                          &(omt_array){fine, OMT_FLOAT32, 2, {3, 4}}, box, positions);
    const double unwrapped[] = {1.5 - 10 + 4, 2 + 6, 3 + 60, 4 - 1, 5 - 20, 6};
    assert_memory_equal(positions, unwrapped, sizeof positions);

    double gradient[] = {1, -0.5, NAN, 0x1p31, -INFINITY, 0x1p31 - 1};
    const omt_result result = {.forces = {gradient, OMT_FLOAT64, 2, {2, 3}}, .sign = -1};
    int64_t fixed[8];
    assert_true(omt_staging_forces(&slots, &result, fixed));
    const int64_t scaled[] = {-0x100000000, 0x80000000, 0, 2, 0, 0, -0x7fffffff00000000, 0};
    assert_memory_equal(fixed, scaled, sizeof fixed);
    omt_slots_free(&slots);
}

TEST(an_overflow_is_a_nan_energy_until_a_step_is_taken_on_it) {
    omt_overflow overflow = {0};
    omt_request request = {true, true, true, true, false, 7};
    double energy = 1;
    assert_ok(omt_overflow_report(&overflow, &request, true, &energy, &failure));
    assert_true(isnan(energy));
    assert_ok(omt_overflow_check(&overflow, &request, &failure));
    request.step++;
    assert_int_equal(omt_overflow_check(&overflow, &request, &failure), OMT_MODEL_ERROR);
    assert_ok(omt_overflow_check(&overflow, &request, &failure));
    request.root_energy = false;
    assert_int_equal(omt_overflow_report(&overflow, &request, true, &energy, &failure),
                     OMT_MODEL_ERROR);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_subset_is_unsorted_and_unwrapped),
        cmocka_unit_test(an_overflow_is_a_nan_energy_until_a_step_is_taken_on_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
