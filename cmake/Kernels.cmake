# Builds one .cu source for the GPU and for the emulator.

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
  target_link_libraries(${target} PRIVATE conformance::headers)
endfunction()

function(conformance_add_cuda_sources target)
  target_sources(${target} PRIVATE ${ARGN})
  set_target_properties(${target} PROPERTIES CUDA_STANDARD 20 CUDA_STANDARD_REQUIRED ON)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-lineinfo>)
  target_link_libraries(${target} PRIVATE conformance::headers CUDA::cudart_static)
endfunction()

# Makes the plugins NAME_emulator.so and, with the CUDA Toolkit, NAME_cuda.so.
function(conformance_add_plugin name)
  add_library(${name}_emulator MODULE)
  conformance_add_emulated_sources(${name}_emulator ${ARGN})
  set(targets ${name}_emulator)
  if(CONFORMANCE_HAS_CUDA)
    add_library(${name}_cuda MODULE)
    conformance_add_cuda_sources(${name}_cuda ${ARGN})
    list(APPEND targets ${name}_cuda)
  endif()
  set_target_properties(${targets} PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
endfunction()
