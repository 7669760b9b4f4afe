#include "tools/bench/rsa_workload.hpp"

#include "common/error.hpp"
#include "common/random.hpp"

namespace gpucryptfs {

RsaWorkload::RsaWorkload(RsaEngine& key_maker, RsaEngine& openssl, size_t bits, size_t count)
    : private_page_key(kernel_random<Key256>()),
      key(key_maker.generate(bits, private_page_key)),
      plain(count * bits / 8),
      raised(plain.size()) {
  fill_from_kernel(plain);
  for (size_t at = 0; at < plain.size(); at += key.public_key.size()) plain[at] &= 0x7f;
  std::vector<RsaOutcome> outcomes(count);
  openssl.apply_public(key.public_key, plain, raised, outcomes);
}

RsaBenchBatch::RsaBenchBatch(RsaEngine& engine, const RsaWorkload& workload, RsaOperation operation, size_t count)
    : engine_(engine), key_(workload.key.public_key), outputs_(count * key_.size()), outcomes_(count) {
  const bool is_private = operation == RsaOperation::private_power;
  if (is_private) private_key_ = engine.decrypt_key(workload.key, workload.private_page_key);
  inputs_ = repeated_to(is_private ? workload.raised : workload.plain, outputs_.size());
  expected_ = repeated_to(is_private ? workload.plain : workload.raised, outputs_.size());
}

void RsaBenchBatch::run() {
  if (private_key_) {
    private_key_->apply(inputs_, outputs_, outcomes_);
  } else {
    engine_.apply_public(key_, inputs_, outputs_, outcomes_);
  }
}

void RsaBenchBatch::check_and_clear() {
  if (outputs_ != expected_) throw Error("RSA gave a wrong result: do not use this engine on this machine");
  std::ranges::fill(outputs_, 0);
}

Bytes repeated_to(ByteView items, size_t size) {
  Bytes all(size);
  for (size_t at = 0; at < size; at += items.size())
    std::copy_n(items.data(), std::min(items.size(), size - at), &all[at]);
  return all;
}

void unless_unsupported(const std::function<void()>& measure) {
  try {
    measure();
  } catch (const Error& error) {
    if (error.failure() != Failure::usage) throw;
  }
}

}  // namespace gpucryptfs
