/* What the host tells the neighbour kernel, and what it hears back. This file is both a C header
 * and kernel text. */
#ifndef OMT_NEIGHBORS_JOB_H
#define OMT_NEIGHBORS_JOB_H

#ifdef __CUDACC_RTC__
#define OMT_ON_DEVICE(type) type *
#else
#include "core/neighbors_geometry.h"
#define OMT_ON_DEVICE(type) unsigned long long
#endif

enum {
    OMT_WARP = 32,
    OMT_BLOCK_WARPS = 8,
    OMT_BLOCK = OMT_BLOCK_WARPS * OMT_WARP,
    OMT_GROUP = OMT_WARP, /* blocks that add their counts into one sum */
    OMT_MOST_GROUPS = OMT_WARP,
};

/* The points of a launch at which all blocks meet. Most launches have only the first. */
typedef enum {
    OMT_COUNTED,
    OMT_BINNED,
    OMT_BUCKETS_PLACED,
    OMT_BUCKETS_FILLED,
    OMT_RECOUNTED,
    OMT_MEETINGS,
} omt_meeting;

/* A message, between blocks or to the host, is one 64-bit word, so it needs no fence: the launch's
 * number in the high half, and these fields in the low. */
#define OMT_MESSAGE_COUNT 0x3fffffffU  /* pairs within the cutoff */
#define OMT_MESSAGE_BUILT 0x40000000U  /* this launch built the rows */
#define OMT_MESSAGE_RAISED 0x80000000U /* the rows cannot be used; the tally tells the host why */

/* Of the last build. */
typedef struct {
    unsigned long long found;    /* partners */
    unsigned long long reserved; /* entries of `partners`, whether or not it has so many */
    int sites;                   /* handed out to buckets */
    int lost;                    /* atoms minus the first that omt_locate refused, or 0 */
} omt_tally;

typedef struct {
    int start, length;
} __attribute__((aligned(8))) omt_range;

typedef struct {
    omt_grid grid;
    int atoms;
    int bucket_count;
    int partner_capacity;
    int list_capacity;
    int limit;       /* on the partners found */
    unsigned launch; /* its number: never 0, and odd and even in turn */
    bool stale;      /* build whatever the positions are */
    bool double_shifts;
    OMT_ON_DEVICE(const double) positions;      /* nm, [atoms, 3] */
    OMT_ON_DEVICE(double) built_at;             /* nm, [atoms, 3] */
    OMT_ON_DEVICE(omt_range) buckets;           /* of `sites`; lengths are 0 between launches */
    OMT_ON_DEVICE(int) seats;                   /* [atoms]: the place of each in its bucket */
    OMT_ON_DEVICE(omt_site) sites;              /* [atoms] */
    OMT_ON_DEVICE(omt_range) rows;              /* [atoms], of `partners` */
    OMT_ON_DEVICE(omt_partner) partners;        /* [partner_capacity] */
    OMT_ON_DEVICE(bool) within;                 /* [partner_capacity]: within the cutoff now */
    OMT_ON_DEVICE(omt_tally) tally;             /* [1] */
    OMT_ON_DEVICE(unsigned long long) messages; /* [OMT_MEETINGS, blocks] */
    OMT_ON_DEVICE(unsigned long long) sums;     /* [2, OMT_MEETINGS, OMT_MOST_GROUPS] */
    OMT_ON_DEVICE(unsigned long long) report;   /* [1], in host memory */
    OMT_ON_DEVICE(long long) pairs;             /* [2, list_capacity] */
    OMT_ON_DEVICE(void) shifts;                 /* nm, [list_capacity, 3] */
    OMT_ON_DEVICE(bool) mask;                   /* [list_capacity] */
} omt_neighbor_job;

#endif
