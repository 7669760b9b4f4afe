find_package(Boost REQUIRED CONFIG COMPONENTS context)

gpucryptfs_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
add_library(gpucryptfs_gpu_test_support STATIC ${sources})
target_link_libraries(gpucryptfs_gpu_test_support PUBLIC gpucryptfs_gpu GTest::gtest PRIVATE Boost::context)
