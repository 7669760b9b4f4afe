// What the host tells a page kernel. Every pointer is an address as the GPU sees it.
#pragma once

#include "crypto/message_cipher.hpp"
#include "crypto/page_cipher.hpp"
#include "gpu/aes/block.hpp"

namespace gpucryptfs::aes {

// One page. An end that is not 16-byte aligned moves byte by byte, which is slow across the bus, unless it is the input
// of a kernel in which a warp takes a page.
struct PageJob {
  Block iv;         // For encryption.
  uint8_t* stored;  // Past the prefix.
  uint8_t* plain;
  uint64_t number;
  uint32_t key_index;
  uint32_t prefix_size;
};

// Pages that share a key should be neighbours: a change of key costs about half a page.
struct PageBatch {
  PageJob* jobs;
  Key* keys;
  PageState* states;  // Written by decryption.
  uint32_t page_count;
};

// Writes a job for each page of `runs`, and returns how many keys it wrote: at most two a run. `ivs` is empty for
// decryption.
size_t describe_pages(std::span<const PageRun> runs, ByteView ivs, PageJob* jobs, Key* keys);

}  // namespace gpucryptfs::aes
