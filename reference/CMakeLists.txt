file(GLOB sources CONFIGURE_DEPENDS *.cpp operators/*.cpp)
# Objects rather than an archive: operators register themselves, so nothing refers to them by name.
add_library(conformance_reference OBJECT ${sources})
target_link_libraries(conformance_reference PUBLIC conformance::headers Eigen3::Eigen)
