/* Where a model's atoms are in a GPU platform's arrays. Those are sorted in space, with whole
 * molecules wrapped into the box, and the model must see neither. */
#ifndef OMT_SLOTS_H
#define OMT_SLOTS_H

#include "core/settings.h"

OMT_BEGIN_C

/* Each order is [particles]: the System's index of the particle in each slot. The three differ only
 * for a nested force. */
typedef struct {
    int particles;
    const int *source; /* of the Context whose positions are read */
    const int *own;    /* of the Context that gets the forces */
    const int *root;   /* of the outermost Context */
    const int *cells;  /* [particles, 4], in the root's order: how it has wrapped each particle */
} omt_order;

/* The atom is at the source's position minus `cell` times the box vectors. */
typedef struct {
    int source, own, root;
    int cell[3];
} omt_slot;

typedef struct {
    int atoms;
    const int *particles; /* [atoms], or NULL for the whole System; borrowed */
    omt_slot *slots;      /* [atoms] */
    int *inverse;         /* [System's particles], for working */
    bool known;
} omt_slots;

/* `settings` must outlive the slots. Free them whether or not this succeeds. */
omt_status omt_slots_create(omt_slots *slots, const omt_settings *settings, int particles,
                            omt_error *error);
void omt_slots_free(omt_slots *slots);

/* Brings the slots up to date, and returns whether they changed. OpenMM announces only some of its
 * changes, so this compares them each time, at a cost linear in the model's atoms. */
bool omt_slots_update(omt_slots *slots, const omt_order *order);

OMT_END_C
#endif
