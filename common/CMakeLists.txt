find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
gpucryptfs_library(common PUBLIC fmt::fmt OpenSSL::Crypto Threads::Threads
  PRIVATE Boost::headers spdlog::spdlog PkgConfig::utf8proc)
