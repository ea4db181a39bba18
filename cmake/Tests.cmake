# One program for each tests/c/test_*.c and tests/cpp/test_*.cpp, and the C example.

find_library(CMOCKA_LIBRARY cmocka)
find_path(CMOCKA_INCLUDE_DIR cmocka.h)
if(NOT CMOCKA_LIBRARY OR NOT CMOCKA_INCLUDE_DIR)
  add_custom_target(tests VERBATIM
    COMMAND ${CMAKE_COMMAND} -E echo "The C tests need cmocka. Install libcmocka-dev (Debian)."
    COMMAND ${CMAKE_COMMAND} -E touch ${CMAKE_BINARY_DIR}/CMakeCache.txt # look again next time
    COMMAND ${CMAKE_COMMAND} -E false)
  return()
endif()

add_custom_target(tests)
omt_glob(sources tests/c/test_*.c tests/cpp/test_*.cpp)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  target_include_directories(${name} SYSTEM PRIVATE ${CMOCKA_INCLUDE_DIR})
  target_compile_definitions(${name} PRIVATE OMT_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                             OMT_OPENMM_PLUGIN_DIR="${OPENMM_LIBRARY_DIR}/plugins")
  target_link_libraries(${name} PRIVATE OpenMMTorch omt_internal ZLIB::ZLIB ${CMOCKA_LIBRARY})
  add_dependencies(tests ${name})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endforeach()
