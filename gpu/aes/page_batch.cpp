#include "gpu/aes/page_batch.hpp"

#include <cstring>

#include "crypto/page_walk.hpp"

namespace gpucryptfs::aes {

size_t describe_pages(std::span<const PageRun> runs, ByteView ivs, PageJob* jobs, Key* keys) {
  uint32_t key_count = 0;
  uint32_t key_index = 0;
  const PageKey* last_key = nullptr;
  for_each_page(runs, [&](const Page& page, size_t index) {
    if (page.key != last_key) {
      key_index = key_count;
      std::memcpy(&keys[key_count++], page.key->cipher_key.data(), sizeof(Key));
      if (page.key->mode == PageMode::aes_256_cbc)
        std::memcpy(&keys[key_count++], page.key->mac_key.data(), sizeof(Key));
    }
    last_key = page.key;
    const auto prefix_size = static_cast<uint32_t>(kPageDataSize - page.plain.size());
    jobs[index] = {{}, page.iv, page.plain.data(), page.number, key_index, prefix_size};
    if (!ivs.empty()) std::memcpy(&jobs[index].iv, &ivs[index * kPageIvSize], kPageIvSize);
  });
  return key_count;
}

}  // namespace gpucryptfs::aes
