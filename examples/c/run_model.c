/* Runs a TorchScript file or an AOTInductor package, with no Python.
 *
 *     run_model MODEL PLATFORM [PARAMETER=VALUE...] < positions.txt
 *
 * Reads "x y z" in nm for each atom. Prints the energy, the force on each atom, and, after ten
 * steps of dynamics, the force's status.
 */
#include "OpenMMTorchCWrapper.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *platform;
    OpenMM_Vec3Array *positions;
    OpenMM_System *system;
    OpenMM_Integrator *integrator;
    OpenMM_Context *context;
} simulation;

static void check(OpenMM_TorchResult result) {
    if (result != OpenMM_Torch_Success) {
        fprintf(stderr, "%s\n", OpenMM_Torch_getLastError());
        exit(EXIT_FAILURE);
    }
}

static void load_plugins(const char *directory) {
    OpenMM_StringArray_destroy(OpenMM_Platform_loadPluginsFromDirectory(directory));
}

static void add_parameter(OpenMM_TorchForce *force, char *assignment) {
    char *equals = strchr(assignment, '=');
    char *end = NULL;
    const double value = equals ? strtod(equals + 1, &end) : 0;
    if (!equals || end == equals + 1 || *end != '\0') {
        fprintf(stderr, "Expected PARAMETER=VALUE, not '%s'.\n", assignment);
        exit(EXIT_FAILURE);
    }
    *equals = '\0';
    check(OpenMM_TorchForce_addGlobalParameter(force, assignment, value, NULL));
}

static void read_atoms(simulation *run) {
    OpenMM_Vec3 position;
    while (scanf("%lf %lf %lf", &position.x, &position.y, &position.z) == 3) {
        OpenMM_Vec3Array_append(run->positions, position);
        OpenMM_System_addParticle(run->system, 12.0);
    }
}

static void print_energy_and_forces(OpenMM_Context *context) {
    OpenMM_State *state =
        OpenMM_Context_getState(context, OpenMM_State_Energy | OpenMM_State_Forces, OpenMM_False);
    printf("energy %.17g\n", OpenMM_State_getPotentialEnergy(state));
    const OpenMM_Vec3Array *forces = OpenMM_State_getForces(state);
    for (int i = 0; i < OpenMM_Vec3Array_getSize(forces); i++) {
        const OpenMM_Vec3 *force = OpenMM_Vec3Array_get(forces, i);
        printf("force %.17g %.17g %.17g\n", force->x, force->y, force->z);
    }
    OpenMM_State_destroy(state);
}

/* Any of these calls can raise an error, so this runs under OpenMM_Torch_try(). */
static void simulate(void *data) {
    simulation *run = data;
    OpenMM_Platform *platform = OpenMM_Platform_getPlatformByName(run->platform);
    run->context = OpenMM_Context_create_2(run->system, run->integrator, platform);
    OpenMM_Context_setPositions(run->context, run->positions);
    print_energy_and_forces(run->context);
    OpenMM_Integrator_step(run->integrator, 10);
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fprintf(stderr, "usage: %s MODEL PLATFORM [PARAMETER=VALUE...] < positions\n", argv[0]);
        return EXIT_FAILURE;
    }
    load_plugins(OPENMM_PLUGIN_DIR);
    load_plugins(OpenMM_Torch_getPluginsDirectory());

    OpenMM_TorchForce *force = NULL;
    check(OpenMM_TorchForce_create(argv[1], &force));
    for (int i = 3; i < argc; i++)
        add_parameter(force, argv[i]);

    simulation run = {
        .platform = argv[2],
        .positions = OpenMM_Vec3Array_create(0),
        .system = OpenMM_System_create(),
        .integrator = (OpenMM_Integrator *)OpenMM_VerletIntegrator_create(0.0005),
    };
    OpenMM_System_addForce(run.system, (OpenMM_Force *)force); /* which now owns it */
    read_atoms(&run);
    check(OpenMM_Torch_try(simulate, &run));

    char *status = NULL;
    check(OpenMM_Torch_getStatus(run.context, &status));
    printf("status %s\n", status);

    free(status);
    OpenMM_Context_destroy(run.context);
    OpenMM_Integrator_destroy(run.integrator);
    OpenMM_System_destroy(run.system);
    OpenMM_Vec3Array_destroy(run.positions);
    return EXIT_SUCCESS;
}
