#include <openssl/rand.h>

#include "common/error.hpp"
#include "gpu/aes/message_cipher_cpu.hpp"
#include "gpu/aes/page_cipher_cpu.hpp"
#include "tools/bench/aes/aes_bench.hpp"

namespace gpucryptfs {
namespace {

void fill_quickly(MutableBytes bytes) {
  check_openssl(RAND_bytes(bytes.data(), static_cast<int>(bytes.size())), "cannot make random data");
}

void require_right(bool right) {
  if (!right) throw Error("AES gave a wrong result; do not use this machine for a vault, and report the fault");
}

// By memcmp, which is many times faster than a loop.
bool same_bytes(ByteView left, ByteView right) { return text_of(left) == text_of(right); }

}  // namespace

PageSample::PageSample(Engine& engine, size_t page_count)
    : pages(page_count),
      plain(engine.allocate(pages * kPageDataSize)),
      stored(engine.allocate(pages * kPageSize)),
      ivs(pages * kPageIvSize),
      states(pages),
      right_plain_(pages * kPageDataSize),
      right_stored_(pages * kPageSize) {
  fill_quickly(ivs);
  fill_quickly(right_plain_);
  std::ranges::copy(right_plain_, plain->bytes().begin());
}

void PageSample::choose(PageMode page_mode, size_t pages_per_key) {
  mode = page_mode;
  pages_per_key_ = pages_per_key;
  keys_.assign(pages / pages_per_key, {mode});
  for (PageKey& key : keys_) {
    fill_quickly(key.cipher_key);
    fill_quickly(key.mac_key);
  }
  make_cpu_page_cipher()->encrypt(runs(pages_per_key, right_stored_.data(), right_plain_.data()), ivs);
}

std::vector<PageRun> PageSample::runs(size_t run_pages, uint8_t* stored_end, uint8_t* plain_end) const {
  std::vector<PageRun> all;
  for (size_t page = 0; page < pages; page += run_pages) {
    all.push_back({&keys_[page / pages_per_key_], page, run_pages, 0, stored_end + page * kPageSize,
                   plain_end + page * kPageDataSize});
  }
  return all;
}

void PageSample::checking_stored(const std::function<void()>& work) {
  std::ranges::fill(stored->bytes(), 0);
  work();
  require_right(same_bytes(stored->bytes(), right_stored_));
}

void PageSample::checking_plain(const std::function<void()>& work) {
  std::ranges::fill(plain->bytes(), 0);
  std::ranges::fill(states, PageState::damaged);
  work();
  require_right(same_bytes(plain->bytes(), right_plain_) && states == std::vector(pages, PageState::intact));
}

MessageSample::MessageSample(Engine& engine, size_t bytes)
    : size(bytes), input(engine.allocate(size)), output(engine.allocate(size)), right_(size) {
  fill_quickly(input->bytes());
}

void MessageSample::choose(AesMode mode, aes::Direction direction, size_t message_size) {
  static constexpr std::array<uint8_t, 32> kKey{};
  messages.clear();
  for (size_t at = 0; at < size; at += message_size) {
    messages.push_back({mode, kKey, {}, input->bytes().subspan(at, message_size), &output->bytes()[at]});
  }
  transform(*make_cpu_message_cipher(), direction, messages);
  std::ranges::copy(output->bytes(), right_.begin());
}

void MessageSample::checking(const std::function<void()>& work) {
  std::ranges::fill(output->bytes(), 0);
  work();
  require_right(same_bytes(output->bytes(), right_));
}

}  // namespace gpucryptfs
