/* The arguments of exchange.cu's kernels. This is both a C header and the start of their source. */
#ifndef OMT_CUDA_ARGUMENTS_H
#define OMT_CUDA_ARGUMENTS_H

typedef unsigned long long omt_address;

/* Parameters and derivatives travel by value, this many to a launch. */
enum { OMT_SCALARS_PER_LAUNCH = 8 };

typedef struct {
    omt_address posq, correction; /* OpenMM's; `correction` is 0 except in mixed precision */
    omt_address slots;
    omt_address positions_out, box_out, parameters_out;
    omt_address exact_out; /* the positions as float64, or 0 */
    double box[9];
    double parameters[OMT_SCALARS_PER_LAUNCH];
    double nudge; /* nm: how far to move each coordinate, to test a graph */
    int atoms, num_parameters, parameter_bytes, is_double;
} omt_gather_arguments;

typedef struct {
    omt_address address; /* 0 means zero */
    int is_double;
    int index; /* of a derivative, among the Context's */
} omt_scalar;

/* In host memory that the device writes to. */
typedef struct {
    double energy;
    int overflowed;
} omt_mailbox;

typedef struct {
    omt_address forces, slots;
    omt_address force_buffer, derivative_buffer; /* OpenMM's */
    omt_address posq, velm;                      /* OpenMM's, to make NaN on an overflow; or 0 */
    omt_address mailbox;
    omt_scalar energy;
    omt_scalar derivatives[OMT_SCALARS_PER_LAUNCH];
    double scale, limit; /* to fixed point, with the sign; the largest force that fits */
    int atoms, padded, num_derivatives, is_double;
} omt_scatter_arguments;

#endif
