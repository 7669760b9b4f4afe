find_package(fmt REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
gpucryptfs_library(common PUBLIC fmt::fmt OpenSSL::Crypto Threads::Threads
  PRIVATE Boost::headers PkgConfig::utf8proc)
