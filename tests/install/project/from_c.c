/* Evaluates well.pt, whose energy is |x|^2, with no Python in the process. */
#include <OpenMMTorchCWrapper.h>
#include <stdio.h>

int main(void) {
    OpenMM_Platform_loadPluginsFromDirectory(OPENMM_PLUGINS);
    OpenMM_Platform_loadPluginsFromDirectory(TORCH_PLUGINS);
    OpenMM_TorchForce *force = NULL;
    if (OpenMM_TorchForce_create("well.pt", &force) != OpenMM_Torch_Success) {
        fprintf(stderr, "%s\n", OpenMM_Torch_getLastError());
        return 1;
    }
    OpenMM_System *system = OpenMM_System_create();
    OpenMM_System_addParticle(system, 1);
    OpenMM_System_addForce(system, (OpenMM_Force *)force);
    OpenMM_Context *context =
        OpenMM_Context_create_2(system, (OpenMM_Integrator *)OpenMM_VerletIntegrator_create(0.001),
                                OpenMM_Platform_getPlatformByName("Reference"));
    OpenMM_Vec3Array *positions = OpenMM_Vec3Array_create(0);
    OpenMM_Vec3Array_append(positions, (OpenMM_Vec3){1, 2, 3});
    OpenMM_Context_setPositions(context, positions);
    const OpenMM_State *state = OpenMM_Context_getState(context, OpenMM_State_Energy, OpenMM_False);
    const double energy = OpenMM_State_getPotentialEnergy(state);
    printf("from C: %g kJ/mol\n", energy);
    return energy == 14 ? 0 : 1;
}
