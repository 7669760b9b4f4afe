find_package(nlohmann_json 3 REQUIRED)
gpucryptfs_test(tools gpucryptfs_admin nlohmann_json::nlohmann_json)
add_dependencies(tools_test gpucryptfs)
target_compile_definitions(tools_test PRIVATE PROGRAM_DIRECTORY="$<TARGET_FILE_DIR:gpucryptfs>"
  FIXTURES_DIRECTORY="${PROJECT_SOURCE_DIR}/tests/fixtures")
