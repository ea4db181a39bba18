# A plugin for each platform. The CUDA driver and the OpenCL loader come in through OpenMM's own
# platform libraries, so building needs their headers alone.

set(CUDA_INCLUDES ${CUDA_INCLUDE_DIRS})
set(CUDA_EMBEDDED ${PROJECT_SOURCE_DIR}/core/neighbors_geometry.h)
set(OpenCL_INCLUDES ${OPENCL_INCLUDE_DIR})
set(OpenCL_OPTIONS -include ${PROJECT_SOURCE_DIR}/cmake/opencl_prelude.h)

foreach(platform IN LISTS PLATFORMS)
  string(TOLOWER ${platform} folder)
  set(target OpenMMTorch${platform})
  omt_glob(sources platforms/${folder}/*.c platforms/${folder}/*.cpp)
  if(NOT sources)
    continue()
  endif()
  add_library(${target} MODULE ${sources})
  omt_glob(kernels platforms/${folder}/kernels/*)
  omt_embed(${target} ${kernels} ${${platform}_EMBEDDED})
  target_include_directories(${target} SYSTEM PRIVATE ${OPENMM_INCLUDE_DIR}/openmm/${folder}
                             ${${platform}_INCLUDES})
  target_compile_options(${target} PRIVATE ${${platform}_OPTIONS})
  target_link_libraries(${target} PRIVATE OpenMMTorch omt_internal)
  if(NOT platform STREQUAL Reference)
    target_link_libraries(${target} PRIVATE ${OPENMM_LIBRARY_DIR}/plugins/libOpenMM${platform}.so)
  endif()
  omt_install(${target} lib/plugins ${OPENMM_LIBRARY_DIR}/plugins)
endforeach()
