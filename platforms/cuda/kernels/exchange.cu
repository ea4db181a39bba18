// Moves numbers between OpenMM's arrays and a model's. OpenMM defines real and mixed.

// As omt_slot.
struct Slot {
    int source, own, root;
    int cell[3];
};

static __device__ double load(omt_address array, int isDouble, int index) {
    return isDouble ? ((const double *)array)[index] : ((const float *)array)[index];
}

static __device__ void store(omt_address array, int isDouble, int index, double value) {
    if (isDouble)
        ((double *)array)[index] = value;
    else
        ((float *)array)[index] = (float)value;
}

// A thread for each coordinate.
extern "C" __global__ void gather(const omt_gather_arguments a) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
#pragma unroll
    for (int i = 0; i < 9; i++)
        if (index == i)
            store(a.box_out, a.is_double, i, a.box[i]);
#pragma unroll
    for (int i = 0; i < OMT_SCALARS_PER_LAUNCH; i++)
        if (index == i && i < a.num_parameters)
            store(a.parameters_out + i * a.parameter_bytes, a.is_double, 0, a.parameters[i]);
    if (index >= 3 * a.atoms)
        return;
    const int axis = index % 3;
    const Slot slot = ((const Slot *)a.slots)[index / 3];
    double position = ((const real *)a.posq)[4 * slot.source + axis];
    if (a.correction)
        position += ((const real *)a.correction)[4 * slot.source + axis];
#pragma unroll
    for (int vector = 0; vector < 3; vector++) {
        const double *row = a.box + 3 * vector;
        position -= (axis == 0 ? row[0] : axis == 1 ? row[1] : row[2]) * slot.cell[vector];
    }
    if (a.nudge != 0)
        position += a.nudge * ((index * 2654435761u >> 24) / 127.5 - 1);
    store(a.positions_out, a.is_double, index, position);
    if (a.exact_out)
        ((double *)a.exact_out)[index] = position;
}

// A thread for each component of the forces.
extern "C" __global__ void scatter(const omt_scatter_arguments a) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    omt_mailbox *mailbox = (omt_mailbox *)a.mailbox;
    if (index == 0 && a.energy.address)
        mailbox->energy = load(a.energy.address, a.energy.is_double, 0);
#pragma unroll
    for (int i = 0; i < OMT_SCALARS_PER_LAUNCH; i++)
        if (index == i && i < a.num_derivatives && a.derivatives[i].address)
            ((mixed *)a.derivative_buffer)[a.derivatives[i].index] +=
                (mixed)load(a.derivatives[i].address, a.derivatives[i].is_double, 0);
    if (index >= 3 * a.atoms)
        return;
    const Slot *slots = (const Slot *)a.slots;
    const int own = slots[index / 3].own;
    const double force = load(a.forces, a.is_double, index);
    if (fabs(force) < a.limit) {
        atomicAdd((unsigned long long *)a.force_buffer + (size_t)(index % 3) * a.padded + own,
                  (unsigned long long)(long long)(force * a.scale));
        return;
    }
    mailbox->overflowed = 1;
    if (a.posq) { // nobody is waiting, so the step ends as it would on the CPU: in NaN
        const float nan = __int_as_float(0x7fc00000);
        ((real *)a.posq)[4 * own] = ((real *)a.posq)[4 * slots[0].own] = nan;
        ((mixed *)a.velm)[4 * own] = nan;
    }
}
