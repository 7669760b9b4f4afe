add_executable(odd_store odd_store.cpp)
target_link_libraries(odd_store PRIVATE gpucryptfs_options PkgConfig::fuse3)
target_compile_definitions(odd_store PRIVATE FUSE_USE_VERSION=312)
