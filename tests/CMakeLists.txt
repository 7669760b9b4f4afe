find_package(GTest REQUIRED)
include(GoogleTest)

gpucryptfs_sources(support_sources ${CMAKE_CURRENT_SOURCE_DIR}/support)
add_library(gpucryptfs_test_support STATIC ${support_sources})
target_link_libraries(gpucryptfs_test_support PUBLIC gpucryptfs_common GTest::gtest GTest::gtest_main)

# Makes the current folder the test program <name>_test. Further arguments are the libraries that it tests.
function(gpucryptfs_test name)
  gpucryptfs_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE ${ARGN} gpucryptfs_test_support)
  # Tests compile in half the time, which outweighs what they lose in running.
  target_compile_options(${name}_test PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt */*/CMakeLists.txt)
foreach(suite IN LISTS suites)
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
