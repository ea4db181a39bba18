/* Read ahead of each file of the OpenCL plugin. OpenMM's opencl.hpp wraps whichever extensions the
 * system's C headers declare, and does not compile with older drafts of these, which go unused. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/opencl.h>

#undef cl_khr_command_buffer
#undef cl_khr_command_buffer_mutable_dispatch
#undef cl_khr_external_memory
#undef cl_khr_external_semaphore
#undef cl_khr_semaphore
