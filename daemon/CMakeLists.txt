pkg_check_modules(fuse3 REQUIRED IMPORTED_TARGET GLOBAL fuse3>=3.14)
find_package(nlohmann_json 3 REQUIRED)
gpucryptfs_library(daemon PUBLIC gpucryptfs_backup PRIVATE PkgConfig::fuse3 nlohmann_json::nlohmann_json)
target_compile_definitions(gpucryptfs_daemon PRIVATE FUSE_USE_VERSION=312)
