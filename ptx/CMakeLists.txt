# The interpreter, with its stand-in for CUDA's runtime. It is a library of its own, loaded only when it is asked
# for, since it exports the same names as the real runtime.
find_library(ZSTD_LIBRARY zstd REQUIRED)
find_library(LZ4_LIBRARY lz4 REQUIRED)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/ptx")

file(GLOB syntax CONFIGURE_DEPENDS syntax/*.cpp)
file(GLOB machine CONFIGURE_DEPENDS memory/*.cpp machine/*.cpp analysis/*.cpp instructions/*.cpp matrices/*.cpp
     pipelines/*.cpp execute/*.cpp)
add_library(conformance_ptx_machine OBJECT ${syntax} ${machine} ../device/emulator/schedule.cpp)
target_link_libraries(conformance_ptx_machine PUBLIC conformance::headers Boost::boost fmt::fmt Threads::Threads
                      ${ZSTD_LIBRARY} ${LZ4_LIBRARY})
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  find_path(XBYAK_INCLUDE_DIR xbyak/xbyak.h REQUIRED)
  target_include_directories(conformance_ptx_machine SYSTEM PRIVATE "${XBYAK_INCLUDE_DIR}")
endif()
target_precompile_headers(conformance_ptx_machine PRIVATE ${common_headers} <fmt/format.h> <boost/container/small_vector.hpp>)
# A warp's lanes are the host's vector lanes. device/interpreted/library.cpp asks the CPU first. The generic tuning
# would copy a row in half vectors, and the next instruction's load of a whole one would stall.
target_compile_options(conformance_ptx_machine PUBLIC -fwrapv -fno-strict-aliasing
                       $<$<CXX_COMPILER_ID:GNU>:-fpeel-loops>
                       "$<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-march=x86-64-v3;-mtune=skylake>")

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # Again for AVX-512, which is used only where the CPU has it.
  add_library(conformance_ptx_wide_sums STATIC matrices/usual_sums.cpp)
  target_link_libraries(conformance_ptx_wide_sums PRIVATE conformance::headers Boost::boost)
  target_compile_options(conformance_ptx_wide_sums PRIVATE -fwrapv -fno-strict-aliasing -march=x86-64-v3 -mavx512bw)
  target_link_libraries(conformance_ptx_machine PUBLIC conformance_ptx_wide_sums)
endif()
# It comes with GCC, and gives the lines of host code.
execute_process(COMMAND g++ -print-file-name=libbacktrace.a OUTPUT_VARIABLE of_gcc OUTPUT_STRIP_TRAILING_WHITESPACE)
get_filename_component(of_gcc "${of_gcc}" DIRECTORY)
find_library(BACKTRACE_LIBRARY backtrace HINTS "${of_gcc}" REQUIRED)
find_file(BACKTRACE_HEADER backtrace.h HINTS "${of_gcc}/include" REQUIRED)
# The rest of that folder is GCC's own.
configure_file("${BACKTRACE_HEADER}" include/backtrace.h COPYONLY)

file(GLOB runtime CONFIGURE_DEPENDS host/*.cpp order/*.cpp detectors/*.cpp device/*.cpp cudart/*.cpp driver/*.cpp backend/*.cpp)
list(FILTER runtime EXCLUDE REGEX builtin_plugin)
add_library(conformance-ptx SHARED ${runtime} ../device/emulator/late_stores.cpp ../device/host/host_pages.cpp
            ../device/host/host_runtime.cpp)
target_link_libraries(conformance-ptx PRIVATE conformance_ptx_machine ${BACKTRACE_LIBRARY} ${CMAKE_DL_LIBS})
target_include_directories(conformance-ptx SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/include")
# A finding names the function of the runtime that was called, which must stay on the stack for that.
file(GLOB api CONFIGURE_DEPENDS cudart/*.cpp driver/*.cpp)
set_source_files_properties(${api} PROPERTIES COMPILE_OPTIONS -fno-optimize-sibling-calls)
file(GLOB libraries CONFIGURE_DEPENDS libraries/*.cpp)
set_source_files_properties(${libraries} PROPERTIES COMPILE_OPTIONS -fno-optimize-sibling-calls)
target_sources(conformance-ptx PRIVATE ${libraries})
target_link_libraries(conformance-ptx PRIVATE Eigen3::Eigen)
target_precompile_headers(conformance-ptx REUSE_FROM conformance_ptx_machine)
target_link_options(conformance-ptx PRIVATE LINKER:-Bsymbolic LINKER:--no-undefined LINKER:--exclude-libs,ALL)

# A program asks for the driver and the runtime by these names and versions. They only bring the library in.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(conformance_driver SHARED "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
set_target_properties(conformance_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)
target_link_options(conformance_driver PRIVATE LINKER:--no-as-needed -nostdlib)
target_link_libraries(conformance_driver PRIVATE conformance-ptx)
set(ptx_libraries conformance-ptx conformance_driver)
foreach(version 12 13)
  file(CONFIGURE OUTPUT cudart_${version}.map CONTENT "libcudart.so.@version@ {};\n" @ONLY)
  add_library(conformance_cudart_${version} SHARED "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
  set_target_properties(conformance_cudart_${version} PROPERTIES OUTPUT_NAME cudart SUFFIX .so.${version})
  target_link_options(conformance_cudart_${version} PRIVATE
                      "LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/cudart_${version}.map" LINKER:--no-as-needed -nostdlib)
  target_link_libraries(conformance_cudart_${version} PRIVATE conformance-ptx)
  list(APPEND ptx_libraries conformance_cudart_${version})
endforeach()

if(CONFORMANCE_HAS_CUDA)
  add_library(conformance_builtin_ptx MODULE backend/builtin_plugin.cpp $<TARGET_OBJECTS:conformance_kernels_cuda>
              $<TARGET_OBJECTS:conformance_tensor_core>)
  set_target_properties(conformance_builtin_ptx PROPERTIES PREFIX "" OUTPUT_NAME builtin LINKER_LANGUAGE CXX)
  target_link_libraries(conformance_builtin_ptx PRIVATE conformance::headers conformance-ptx)
  list(APPEND ptx_libraries conformance_builtin_ptx)
endif()
set_target_properties(${ptx_libraries} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
# With a path of its own, it would not take the C++ library from that of a program, which may need a later one.
set_target_properties(conformance-ptx PROPERTIES INSTALL_RPATH "")
set(ptx_libraries ${ptx_libraries} PARENT_SCOPE)
add_custom_target(conformance_ptx_libraries DEPENDS ${ptx_libraries})
