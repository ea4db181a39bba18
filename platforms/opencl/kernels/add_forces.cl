// `forces` is [atoms, 4]: three fixed-point components, and the slot they belong to.
KERNEL void addForces(GLOBAL const mm_long *RESTRICT forces, GLOBAL mm_ulong *RESTRICT buffer,
                      int atoms, int padded) {
    for (int atom = GLOBAL_ID; atom < atoms; atom += GLOBAL_SIZE) {
        const int slot = (int)forces[4 * atom + 3];
        for (int axis = 0; axis < 3; axis++)
            ATOMIC_ADD(&buffer[axis * padded + slot], (mm_ulong)forces[4 * atom + axis]);
    }
}
