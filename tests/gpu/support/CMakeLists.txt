find_package(Boost REQUIRED CONFIG COMPONENTS context)

gpucryptfs_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
add_library(gpucryptfs_gpu_test_support STATIC ${sources})
target_link_libraries(gpucryptfs_gpu_test_support PUBLIC gpucryptfs_engine GTest::gtest PRIVATE Boost::context)
if(GPUCRYPTFS_SANITIZE STREQUAL "address")
  # Thousands of lanes would share one store of frames kept for this check, and run many times slower.
  target_compile_options(gpucryptfs_gpu_test_support PUBLIC -fsanitize-address-use-after-return=never)
elseif(GPUCRYPTFS_SANITIZE STREQUAL "thread")
  # A fiber never returns from its first frames, which would pile up on the sanitizer's own record of the stack.
  set_source_files_properties(lane_emulator.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread SKIP_PRECOMPILE_HEADERS ON)
endif()
