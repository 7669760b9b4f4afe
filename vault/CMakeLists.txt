find_package(Boost REQUIRED)
gpucryptfs_library(vault PUBLIC gpucryptfs_keywrap gpucryptfs_gpu gpucryptfs_common PRIVATE Boost::headers)
