/* The native engine's pool of threads. */
#include "engines/native/workers.h"
#include "tests/c/unit.h"

#include <fenv.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MOST_TASKS = 23, WORKERS = 4, PATIENCE = 20 /* seconds */ };

typedef struct {
    int workers;
    atomic_int faults;
    atomic_int runs[MOST_TASKS];
    atomic_bool busy[WORKERS];
} tally;

static void count_task(const void *work, int task, int worker) {
    tally *t = (tally *)work;
    t->faults += worker >= t->workers || atomic_exchange(&t->busy[worker], true);
    t->runs[task]++;
    t->busy[worker] = false;
}

static bool runs_each_task_once(int workers) {
    int faults = 0;
    for (int count = 0; count <= MOST_TASKS; count++) {
        tally t = {.workers = workers};
        omt_workers_run(count_task, count, &t, workers);
        for (int task = 0; task < MOST_TASKS; task++)
            faults += t.runs[task] != (task < count);
        faults += t.faults;
    }
    return faults == 0;
}

typedef struct {
    atomic_int arrived, rounding_down;
    time_t deadline;
} meeting;

static void meet(const void *work, __attribute__((unused)) int task,
                 __attribute__((unused)) int worker) {
    meeting *m = (meeting *)work;
    m->rounding_down += fegetround() == FE_DOWNWARD;
    m->arrived++;
    while (m->arrived < WORKERS && time(NULL) < m->deadline)
        usleep(100);
}

/* Tasks that wait for each other end in time only if each has a thread. */
static bool all_meet(meeting *m) {
    m->deadline = time(NULL) + PATIENCE;
    omt_workers_run(meet, WORKERS, m, WORKERS);
    return time(NULL) < m->deadline;
}

static void *call_often(void *faults) {
    for (int round = 0; round < 200; round++)
        *(atomic_int *)faults += !runs_each_task_once(1 + round % WORKERS);
    return NULL;
}

TEST(several_callers_share_the_pool) {
    atomic_int faults = 0;
    pthread_t callers[3];
    for (int i = 0; i < 3; i++)
        assert_int_equal(pthread_create(&callers[i], NULL, call_often, &faults), 0);
    for (int i = 0; i < 3; i++)
        pthread_join(callers[i], NULL);
    assert_int_equal(faults, 0);
}

TEST(idle_threads_sleep_and_are_woken) {
    assert_true(all_meet(&(meeting){0}));
    usleep(50000);
    const clock_t before = clock();
    usleep(200000);
    assert_true(clock() - before < CLOCKS_PER_SEC / 50);
    assert_true(all_meet(&(meeting){0}));
}

TEST(the_threads_round_as_the_caller_does) {
    meeting first = {0};
    meeting second = {0};
    assert_true(all_meet(&first));
    fesetround(FE_DOWNWARD);
    all_meet(&second);
    fesetround(FE_TONEAREST);
    assert_int_equal(first.rounding_down, 0);
    assert_int_equal(second.rounding_down, WORKERS);
}

/* Each task waits twice: until all have a thread, and until the test lets them go. */
static void hold(const void *barrier, __attribute__((unused)) int task,
                 __attribute__((unused)) int worker) {
    pthread_barrier_wait((pthread_barrier_t *)barrier);
    pthread_barrier_wait((pthread_barrier_t *)barrier);
}

static void *hold_threads(void *barrier) {
    omt_workers_run(hold, WORKERS, barrier, WORKERS);
    return NULL;
}

/* At the fork, some of the pool's threads are at work and some are idle. None may be starting or
 * ending: it could hold a lock of AddressSanitizer's allocator, which the child would inherit. So
 * this test runs first, and meets every thread before it forks. */
TEST(the_child_of_a_fork_has_threads_of_its_own) {
    pthread_barrier_t barrier;
    pthread_t caller = 0;
    pthread_barrier_init(&barrier, NULL, WORKERS + 1);
    assert_int_equal(pthread_create(&caller, NULL, hold_threads, &barrier), 0);
    pthread_barrier_wait(&barrier);
    const bool met = all_meet(&(meeting){0});
    const pid_t child = fork();
    if (child == 0) {
        alarm(2 * PATIENCE);
        _exit(all_meet(&(meeting){0}) && runs_each_task_once(WORKERS) ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    pthread_barrier_wait(&barrier);
    pthread_join(caller, NULL);
    pthread_barrier_destroy(&barrier);
    assert_true(met);
    assert_int_equal(status, 0);
    assert_true(runs_each_task_once(WORKERS));
}

int main(void) {
    (void)failure; /* no call here returns a status */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_child_of_a_fork_has_threads_of_its_own),
        cmocka_unit_test(several_callers_share_the_pool),
        cmocka_unit_test(idle_threads_sleep_and_are_woken),
        cmocka_unit_test(the_threads_round_as_the_caller_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
