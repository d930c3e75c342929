# Builds plugins from one .cu source for the GPU and for the emulator, and makes tests of them.

# Adds SOURCES to TARGET as C++ for the emulator. Each is included from a generated file, since a source's
# language is fixed for every target of a directory.
function(conformance_add_emulated_sources target)
  foreach(source IN LISTS ARGN)
    get_filename_component(source "${source}" ABSOLUTE)
    get_filename_component(name "${source}" NAME)
    string(MD5 digest "${source}")
    string(SUBSTRING "${digest}" 0 8 digest)
    set(wrapper "${CMAKE_CURRENT_BINARY_DIR}/emulated/${digest}/${name}.cpp")
    file(CONFIGURE OUTPUT "${wrapper}" CONTENT "#include \"@source@\"  // NOLINT\n" @ONLY)
    target_sources(${target} PRIVATE "${wrapper}")
  endforeach()
  target_compile_options(${target} PRIVATE -ffp-contract=off -fno-strict-aliasing -fno-math-errno -Wno-unknown-pragmas)
  # Without this, GCC 12 drops a conditional `x & 0xFFFF0000` on a float's bits: the usual way to handle bfloat16.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-tree-ter>)
  # A CPU lets a misaligned access through, where a GPU faults.
  target_compile_options(${target} PRIVATE -fsanitize=alignment -fsanitize-undefined-trap-on-error)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    target_link_options(${target} PUBLIC -fuse-ld=bfd)  # See emulated_launch_bounds.hpp.
  endif()
  target_link_libraries(${target} PRIVATE conformance::headers)
endfunction()

function(conformance_add_cuda_sources target)
  target_sources(${target} PRIVATE ${ARGN})
  set_target_properties(${target} PROPERTIES CUDA_STANDARD 20 CUDA_STANDARD_REQUIRED ON)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-lineinfo>)
  target_link_libraries(${target} PRIVATE conformance::headers CUDA::cudart_static)
endfunction()

# Links the objects of NAME_cuda again, with the shared runtime, as NAME_ptx.so. That runs on a GPU too, if the
# toolkit's library is there.
function(_conformance_add_ptx_plugin name)
  set(empty "${CMAKE_CURRENT_BINARY_DIR}/conformance_empty.cpp")
  file(CONFIGURE OUTPUT "${empty}" CONTENT "")
  add_library(${name}_ptx MODULE "${empty}" $<TARGET_OBJECTS:${name}_cuda>)
  set_target_properties(${name}_ptx PROPERTIES PREFIX "" LINKER_LANGUAGE CXX CUDA_RUNTIME_LIBRARY None)
  # With whatever the caller links to NAME_cuda later.
  set(libraries "$<TARGET_PROPERTY:${name}_cuda,LINK_LIBRARIES>")
  target_link_libraries(${name}_ptx PRIVATE "$<FILTER:$<TARGET_GENEX_EVAL:${name}_cuda,${libraries}>,EXCLUDE,cudart_static>" CUDA::cudart)
  add_dependencies(${name}_ptx ${name}_cuda)
endfunction()

# Makes the plugins NAME_emulator.so and, with the CUDA Toolkit, NAME_cuda.so and NAME_ptx.so.
# With PLAIN_CUDA there is no NAME_emulator.so.
function(conformance_add_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 given PLAIN_CUDA "" "")
  set(targets "")
  if(NOT given_PLAIN_CUDA)
    add_library(${name}_emulator MODULE)
    conformance_add_emulated_sources(${name}_emulator ${given_UNPARSED_ARGUMENTS})
    set(targets ${name}_emulator)
  elseif(NOT CONFORMANCE_HAS_CUDA)
    message(FATAL_ERROR "${name} is PLAIN_CUDA, which needs nvcc")
  endif()
  if(CONFORMANCE_HAS_CUDA)
    add_library(${name}_cuda MODULE)
    conformance_add_cuda_sources(${name}_cuda ${given_UNPARSED_ARGUMENTS})
    list(APPEND targets ${name}_cuda)
    _conformance_add_ptx_plugin(${name})
  endif()
  set_target_properties(${targets} PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
endfunction()

# Makes NAME.so, for --reference, from C++ sources that register operators.
function(conformance_add_reference name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE conformance::reference)
  target_compile_options(${name} PRIVATE -ffp-contract=off)
  target_link_options(${name} PRIVATE LINKER:--undefined=conformance_reference LINKER:-Bsymbolic)
  set_target_properties(${name} PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden)
endfunction()

function(_conformance_add_kernel_test name)
  cmake_parse_arguments(PARSE_ARGV 1 given PLAIN_CUDA "" "SOURCES;CASES;REFERENCES;ARGS")
  if(given_UNPARSED_ARGUMENTS OR NOT given_SOURCES)
    message(FATAL_ERROR "usage: conformance_add_kernel_test(NAME [PLAIN_CUDA] SOURCES ... [CASES ...] [REFERENCES ...] [ARGS ...])")
  endif()
  if(given_PLAIN_CUDA)
    list(PREPEND given_SOURCES PLAIN_CUDA)
  endif()
  conformance_add_plugin(${name} ${given_SOURCES})
  foreach(reference IN LISTS given_REFERENCES)
    list(APPEND given_ARGS --reference "$<TARGET_FILE:${reference}>")
  endforeach()
  foreach(backend emulator cuda)
    if(TARGET ${name}_${backend})
      add_test(NAME ${name}.${backend} WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
               COMMAND conformance::run ${given_CASES} --impl "$<TARGET_FILE:${name}_${backend}>" ${given_ARGS})
      set_tests_properties(${name}.${backend} PROPERTIES LABELS "conformance;${backend}")
    endif()
  endforeach()
  if(TARGET ${name}_cuda)
    set_tests_properties(${name}.cuda PROPERTIES SKIP_REGULAR_EXPRESSION "^conformance-run: no usable CUDA device" RESOURCE_LOCK gpu)
  endif()
  set(with_ptx ${CMAKE_CUDA_ARCHITECTURES})
  list(FILTER with_ptx EXCLUDE REGEX "-real$|^native$")
  if(TARGET ${name}_ptx AND with_ptx)
    add_test(NAME ${name}.ptx WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
             COMMAND conformance::run ${given_CASES} --backend ptx --impl "$<TARGET_FILE:${name}_ptx>" ${given_ARGS})
    set_tests_properties(${name}.ptx PROPERTIES LABELS "conformance;ptx")
  endif()
endfunction()

set(CONFORMANCE_CMAKE_DIR "${CMAKE_CURRENT_LIST_DIR}" CACHE INTERNAL "")

# The plugins of conformance_add_plugin, and the tests NAME.emulator, NAME.cuda and NAME.ptx. A macro, since CUDA must be
# enabled in the caller's own folder.
macro(conformance_add_kernel_test)
  if(NOT DEFINED CONFORMANCE_HAS_CUDA)
    include("${CONFORMANCE_CMAKE_DIR}/DetectCuda.cmake")
  endif()
  _conformance_add_kernel_test(${ARGV})
endmacro()
