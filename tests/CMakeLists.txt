find_package(GTest REQUIRED)
include(GoogleTest)

set(backends emulator cuda)
set(no_gpu "^conformance-run: no usable CUDA device")

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
find_library(MPFR_LIBRARY mpfr REQUIRED)
add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE
  conformance_harness conformance_reference conformance_device GTest::gtest_main ${MPFR_LIBRARY})
set_source_files_properties(unit/emulator_test.cpp PROPERTIES COMPILE_OPTIONS -fno-strict-aliasing)
set_source_files_properties(unit/case_file_test.cpp unit/covering_test.cpp PROPERTIES
  COMPILE_DEFINITIONS CONFORMANCE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit)

# Adds a test that takes the arguments after SHARE, and NAME.whole, which takes those after WHOLE instead.
# Only `make test-slow` runs that one.
function(add_share name labels)
  cmake_parse_arguments(given "" "" "COMMAND;SHARE;WHOLE" ${ARGN})
  add_test(NAME ${name} COMMAND ${given_COMMAND} ${given_SHARE})
  add_test(NAME ${name}.whole COMMAND ${given_COMMAND} ${given_WHOLE} CONFIGURATIONS slow)
  set_tests_properties(${name} PROPERTIES LABELS "${labels}")
  set_tests_properties(${name}.whole PROPERTIES LABELS slow)
endfunction()

# The bundled suite: a test per operator and backend. Its kernels must meet the tightest grade.
file(GLOB case_folders LIST_DIRECTORIES true CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/cases/*")
list(FILTER case_folders EXCLUDE REGEX "\\.json$")
foreach(folder IN LISTS case_folders)
  get_filename_component(op "${folder}" NAME)
  set(command conformance-run "${folder}" --precision strict --fail-on-weak)
  if(op STREQUAL "mtp_moe")
    add_share(suite.${op}.emulator "suite;emulator;${op}" COMMAND ${command} --backend emulator SHARE --shard 0/3)
  else()
    add_test(NAME suite.${op}.emulator COMMAND ${command} --backend emulator)
    set_tests_properties(suite.${op}.emulator PROPERTIES LABELS "suite;emulator;${op}")
  endif()
  add_test(NAME suite.${op}.cuda COMMAND ${command} --backend cuda)
  set_tests_properties(suite.${op}.cuda PROPERTIES LABELS "suite;cuda;${op}" SKIP_REGULAR_EXPRESSION "${no_gpu}" RESOURCE_LOCK gpu)
endforeach()

# A case can be weak at the default grade though it is not at the tightest.
add_share(suite.none_weak.emulator "strength;emulator" COMMAND conformance-run --backend emulator --fail-on-weak
          SHARE --shard 0/16)

file(GLOB variant_sources CONFIGURE_DEPENDS faults/*.cu)
conformance_add_plugin(variants ${variant_sources})
file(GLOB variant_files CONFIGURE_DEPENDS faults/*.cu faults/*.cuh)
add_custom_command(OUTPUT variant_names.hpp DEPENDS ${variant_files} faults/list_names.cmake VERBATIM
                   COMMAND "${CMAKE_COMMAND}" "-DFILES=${variant_files}" -P "${CMAKE_CURRENT_SOURCE_DIR}/faults/list_names.cmake")
add_custom_target(variant_names DEPENDS variant_names.hpp)
add_custom_target(variants)
foreach(backend IN LISTS backends)
  if(TARGET variants_${backend})
    add_dependencies(variants_${backend} variant_names)
    target_include_directories(variants_${backend} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
    add_dependencies(variants variants_${backend})
  endif()
endforeach()
if(TARGET variants_ptx)
  add_dependencies(variants variants_ptx)
endif()

# `make test` makes this environment. Without it, the tests take the python3 on PATH.
find_program(python python3 HINTS "${PROJECT_SOURCE_DIR}/build/python/bin" NO_CACHE)
execute_process(COMMAND "${python}" -c "import jsonschema, ml_dtypes, numpy, pytest" RESULT_VARIABLE python_lacks ERROR_QUIET)

set(strength "${python}" -B "${CMAKE_CURRENT_SOURCE_DIR}/faults/strength.py" "${PROJECT_BINARY_DIR}" --first-catch)
add_share(strength.emulator "strength;emulator" COMMAND ${strength} SHARE --every 2 --parts 16 WHOLE --parts 3)
add_share(explore.emulator "strength;emulator" COMMAND conformance-run --backend emulator --precision strict
          SHARE --explore 600 WHOLE --explore 2000)
add_test(NAME strength.cuda COMMAND ${strength} --backend cuda --parts 3)
add_test(NAME explore.cuda COMMAND conformance-run --explore 2000 --backend cuda --precision strict)
set_tests_properties(strength.cuda explore.cuda PROPERTIES LABELS "strength;cuda" SKIP_REGULAR_EXPRESSION "${no_gpu}" RESOURCE_LOCK gpu)

if(TARGET variants_ptx)
  add_share(suite.ptx ptx COMMAND conformance-run --backend ptx --precision strict SHARE --shard 1/12 WHOLE --shard 1/4)
  add_share(strength.ptx ptx COMMAND ${strength} --backend ptx SHARE --every 15 --parts 16 WHOLE --every 5 --parts 4)
  # Shares of the calls that reach its own kernels, since all take the interpreter five minutes.
  set(edges --case linear_attention/chunk_edges/T=bfloat16 --case group_query_attention/tile_edges/T=bfloat16)
  add_share(suite.tensor_core.sm_90 ptx COMMAND conformance-run --arch sm_90 --impl tensor_core
            SHARE ${edges} --case "*_attention/stressed_*/T=bfloat16,stress=ragged"
            --case "*_attention/stressed_*/T=bfloat16,stress=non_finite" --case "*_attention/head_sizes/T=float16*")
  # It also launches built-in kernels, which must then have been built for that GPU.
  if("80" IN_LIST CMAKE_CUDA_ARCHITECTURES)
    add_share(suite.tensor_core.sm_80 ptx COMMAND conformance-run --arch sm_80 --impl tensor_core SHARE ${edges})
  endif()
  add_test(NAME suite.tensor_core.cuda COMMAND conformance-run --backend cuda --impl tensor_core)
  set_tests_properties(suite.tensor_core.cuda PROPERTIES LABELS "suite;cuda" SKIP_REGULAR_EXPRESSION "${no_gpu}" RESOURCE_LOCK gpu)
endif()

# Runs pytest with the arguments after LABELS.
function(add_pytest name labels)
  if(python_lacks)
    add_test(NAME ${name} COMMAND sh -c "echo 'needs the packages of tests/requirements.txt, which make test installs'; exit 77")
  else()
    add_test(NAME ${name} COMMAND "${python}" -B -m pytest -q ${ARGN})
  endif()
  set_tests_properties(${name} PROPERTIES LABELS "${labels}" SKIP_RETURN_CODE 77 WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    ENVIRONMENT "CONFORMANCE_BUILD_DIR=${PROJECT_BINARY_DIR};PYTEST_DISABLE_PLUGIN_AUTOLOAD=1")
endfunction()

# A test for each file, named after its path: cli/runs/test_explore.py is cli.runs.explore.
file(GLOB_RECURSE python_tests RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS
     check/test_*.py cli/test_*.py judge/test_*.py packaging/test_*.py ptx/test_*.py)
list(REMOVE_ITEM python_tests packaging/test_wheel.py)  # `make test-wheel` builds the wheel for it.
foreach(file IN LISTS python_tests)
  string(REGEX REPLACE "(.*)/test_(.*)\\.py" "\\1/\\2" name "${file}")
  string(REPLACE "/" "." name "${name}")
  string(REGEX MATCH "^[a-z]+" folder "${name}")
  if(folder STREQUAL "check")
    add_pytest(${name} check "${file}")
    if(EXISTS /dev/nvidiactl)
      set_tests_properties(${name} PROPERTIES RESOURCE_LOCK gpu)
    endif()
  else()
    add_pytest(${name} ${folder} "${file}" -m "not gpu")
  endif()
  file(STRINGS "${file}" slow_marks REGEX "mark\\.(slow|sampled)")
  if(slow_marks)
    add_pytest(${name}.rest slow "${file}" -m slow CONFIGURATIONS slow)
  endif()
endforeach()
# Again as on a CPU with no AVX-512.
add_pytest(ptx.narrow_vectors ptx ptx/test_tensor_sums.py ptx/test_vectors.py -m "not gpu")
set_property(TEST ptx.narrow_vectors APPEND PROPERTY ENVIRONMENT GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX512BW)
add_pytest(cli.cuda "cli;cuda" cli judge packaging ptx -m gpu)
set_tests_properties(cli.cuda PROPERTIES RESOURCE_LOCK gpu)
