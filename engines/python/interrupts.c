/* Ctrl-C during an evaluation.
 *
 * A KeyboardInterrupt raised inside a model could only leave OpenMM as an OpenMMException, half
 * way through a step. So the first Ctrl-C is held back until OpenMM returns, as it is with built-in
 * forces. A second one reaches the model, for a model that hangs. */
#include "engines/python/bridge.h"

#include <signal.h>

static unsigned long main_thread; /* the only one in which Python handles signals */
static bool holding;
static struct sigaction previous;
static volatile sig_atomic_t held;

static void on_interrupt(int number) {
    if (held)
        previous.sa_handler(number);
    held = 1;
}

void omt_interrupts_set_main_thread(unsigned long identifier) {
    main_thread = identifier;
}

bool omt_interrupts_hold(void) {
    if (PyThread_get_thread_ident() != main_thread || holding)
        return false;
    if (sigaction(SIGINT, NULL, &previous) != 0 || (previous.sa_flags & SA_SIGINFO) ||
        previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN)
        return false;
    struct sigaction ours = previous;
    ours.sa_handler = on_interrupt;
    held = 0;
    if (sigaction(SIGINT, &ours, NULL) != 0)
        return false;
    if (PyOS_InterruptOccurred())
        held = 1;
    holding = true;
    return true;
}

void omt_interrupts_release(void) {
    struct sigaction current;
    if (sigaction(SIGINT, &previous, &current) == 0 && current.sa_handler != on_interrupt)
        sigaction(SIGINT, &current, NULL); /* the model installed a handler of its own */
    holding = false;
    if (held)
        PyErr_SetInterrupt();
}
