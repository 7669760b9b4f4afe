gpucryptfs_library(vault PUBLIC gpucryptfs_keywrap gpucryptfs_trees PRIVATE Boost::headers)
