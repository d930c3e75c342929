# What an outside operator links too, with a copy of its own.
file(GLOB core_sources CONFIGURE_DEPENDS numbers/*.cpp model/*.cpp outside/*.cpp)
add_library(conformance_reference_core STATIC ${core_sources})
add_library(conformance::reference ALIAS conformance_reference_core)
target_link_libraries(conformance_reference_core PUBLIC conformance::headers Eigen3::Eigen)
target_include_directories(conformance_reference_core INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>" $<INSTALL_INTERFACE:include/conformance/internal>)
# Whole cache lines for the widest vectors, whichever instruction set each source is built for.
target_compile_definitions(conformance_reference_core PUBLIC EIGEN_MAX_ALIGN_BYTES=64)

file(GLOB graph_sources CONFIGURE_DEPENDS graph/*.cpp)
add_library(conformance_graph STATIC ${graph_sources})
target_link_libraries(conformance_graph PUBLIC conformance::reference)

file(GLOB sources CONFIGURE_DEPENDS operators/*.cpp)
# Objects rather than an archive: operators register themselves, so nothing refers to them by name.
add_library(conformance_reference OBJECT ${sources})
target_link_libraries(conformance_reference PUBLIC conformance::reference)
target_precompile_headers(conformance_reference PRIVATE ${common_headers} <Eigen/Core> model/evaluation.hpp
  model/operator.hpp)
