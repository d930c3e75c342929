file(GLOB case_sources CONFIGURE_DEPENDS support/*.cpp json/*.cpp inputs/*.cpp case/*.cpp)
add_library(conformance_cases STATIC ${case_sources})
target_link_libraries(conformance_cases PUBLIC conformance::reference fmt::fmt Threads::Threads PRIVATE Boost::boost nlohmann_json::nlohmann_json)
target_precompile_headers(conformance_cases PRIVATE ${common_headers} <fmt/format.h>)

file(GLOB sources CONFIGURE_DEPENDS values/*.cpp execute/*.cpp procedure/*.cpp check/*.cpp outside/*.cpp
     workers/*.cpp library/*.cpp shrink/*.cpp bench/*.cpp cli/*.cpp)
add_library(conformance_harness STATIC ${sources})
target_link_libraries(conformance_harness
  PUBLIC conformance_cases conformance_reports Boost::boost Eigen3::Eigen Threads::Threads
  PRIVATE conformance_graph CLI11::CLI11 nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_precompile_headers(conformance_harness PRIVATE ${common_headers} <fmt/format.h> <Eigen/Core>
  procedure/checker.hpp)
target_compile_definitions(conformance_harness PUBLIC
  CONFORMANCE_VERSION="${PROJECT_VERSION}" $<$<BOOL:${CONFORMANCE_HAS_CUDA}>:CONFORMANCE_HAS_CUDA>)

add_executable(conformance-run main/run.cpp)
target_link_libraries(conformance-run PRIVATE conformance_harness conformance_reference conformance_device)
add_executable(conformance::run ALIAS conformance-run)
set_source_files_properties(support/bundled.cpp PROPERTIES COMPILE_DEFINITIONS CONFORMANCE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# Its CUDA runtime stays private, since the process may hold PyTorch's too.
add_library(conformance-worker MODULE main/hosted_worker.cpp main/hosted_allocations.cpp)
target_link_libraries(conformance-worker PRIVATE conformance_harness conformance_reference conformance_device)
target_link_options(conformance-worker PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic)
set_target_properties(conformance-worker PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
add_dependencies(conformance-run conformance-worker)

add_executable(conformance-report main/report.cpp)
target_link_libraries(conformance-report PRIVATE conformance_reports CLI11::CLI11)
target_compile_definitions(conformance-report PRIVATE CONFORMANCE_VERSION="${PROJECT_VERSION}")

file(GLOB emulate_sources CONFIGURE_DEPENDS emulate/*.cpp)
add_executable(conformance-emulate main/emulate.cpp ${emulate_sources} ../device/interpreted/library.cpp)
target_link_libraries(conformance-emulate PRIVATE conformance_cases conformance_reports CLI11::CLI11 ${CMAKE_DL_LIBS})
target_compile_definitions(conformance-emulate PRIVATE CONFORMANCE_VERSION="${PROJECT_VERSION}")
add_executable(conformance::emulate ALIAS conformance-emulate)
add_dependencies(conformance-emulate conformance_ptx_libraries)

function(add_python_program name module)
  add_executable(${name} main/in_python.cpp)
  target_compile_definitions(${name} PRIVATE PYTHON_MODULE="${module}")
  target_link_libraries(${name} PRIVATE conformance_cases)
  add_dependencies(conformance-run ${name})
endfunction()
add_python_program(conformance-compare conformance.comparison)
add_python_program(conformance-judge conformance.judge)

set_target_properties(conformance-run conformance-report conformance-compare conformance-judge conformance-emulate PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
