#include "common/error.hpp"

#include <openssl/err.h>

#include <system_error>

namespace gpucryptfs {

Error os_error(std::string_view action, int error_number) {
  return Error(std::string(action) + ": " + std::generic_category().message(error_number), Failure::failed,
               error_number);
}

void check_openssl(int result, std::string_view action) {
  if (result > 0) return;
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  throw Error(std::string(action) + ": " + (reason != nullptr ? reason : "OpenSSL gives no reason"));
}

}  // namespace gpucryptfs
