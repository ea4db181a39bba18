#include "platforms/common/slots.h"

#include <stdlib.h>
#include <string.h>

omt_status omt_slots_create(omt_slots *slots, const omt_settings *settings, int particles,
                            omt_error *error) {
    const bool subset = settings->num_particles > 0;
    const int atoms = subset ? settings->num_particles : particles;
    *slots = (omt_slots){
        .atoms = atoms,
        .particles = subset ? settings->particles : NULL,
        .slots = calloc(atoms, sizeof(omt_slot)),
        .inverse = calloc(particles, sizeof(int)),
    };
    return slots->slots && slots->inverse ? OMT_OK : OMT_OUT_OF_MEMORY(error);
}

void omt_slots_free(omt_slots *slots) {
    free(slots->slots);
    free(slots->inverse);
    *slots = (omt_slots){0};
}

static int particle_of(const omt_slots *slots, int atom) {
    return slots->particles ? slots->particles[atom] : atom;
}

static const int *cell_of(const omt_order *order, const omt_slot *slot) {
    return order->cells + (size_t)4 * slot->root;
}

static bool are_current(const omt_slots *slots, const omt_order *order) {
    for (int atom = 0; atom < slots->atoms; atom++) {
        const omt_slot *slot = &slots->slots[atom];
        const int particle = particle_of(slots, atom);
        if (order->source[slot->source] != particle || order->own[slot->own] != particle ||
            order->root[slot->root] != particle ||
            memcmp(slot->cell, cell_of(order, slot), sizeof slot->cell) != 0)
            return false;
    }
    return true;
}

static void invert(omt_slots *slots, const int *order, int particles) {
    for (int slot = 0; slot < particles; slot++)
        slots->inverse[order[slot]] = slot;
}

bool omt_slots_update(omt_slots *slots, const omt_order *order) {
    if (slots->known && are_current(slots, order))
        return false;
    invert(slots, order->source, order->particles);
    for (int atom = 0; atom < slots->atoms; atom++)
        slots->slots[atom].source = slots->inverse[particle_of(slots, atom)];
    if (order->own != order->source)
        invert(slots, order->own, order->particles);
    for (int atom = 0; atom < slots->atoms; atom++)
        slots->slots[atom].own = slots->inverse[particle_of(slots, atom)];
    if (order->root != order->own)
        invert(slots, order->root, order->particles);
    for (int atom = 0; atom < slots->atoms; atom++) {
        omt_slot *slot = &slots->slots[atom];
        slot->root = slots->inverse[particle_of(slots, atom)];
        for (int axis = 0; axis < 3; axis++)
            slot->cell[axis] = cell_of(order, slot)[axis];
    }
    slots->known = true;
    return true;
}
