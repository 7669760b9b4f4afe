find_package(nlohmann_json 3 REQUIRED)
gpucryptfs_test(keywrap gpucryptfs_keywrap nlohmann_json::nlohmann_json)
