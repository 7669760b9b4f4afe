#pragma once

#include <memory>

#include "common/mutex.hpp"
#include "crypto/message_cipher.hpp"
#include "crypto/page_cipher.hpp"

namespace gpucryptfs {

// Several GPUs as one. Each call goes to the GPU with the fewest calls under way, so a faster GPU gets more.
class CardGroup final : public PageCipher, public MessageCipher {
 public:
  // Before the first call. The ciphers must outlive every call.
  void add(PageCipher& pages, MessageCipher& messages) { cards_.push_back({&pages, &messages}); }

  void encrypt(std::span<const PageRun> runs, ByteView ivs) override { begin_call()->pages->encrypt(runs, ivs); }
  void decrypt(std::span<const PageRun> runs, std::span<PageState> states) override {
    begin_call()->pages->decrypt(runs, states);
  }
  void encrypt(std::span<const AesMessage> messages) override { begin_call()->messages->encrypt(messages); }
  void decrypt(std::span<const AesMessage> messages) override { begin_call()->messages->decrypt(messages); }

 private:
  struct Card {
    PageCipher* pages;
    MessageCipher* messages;
    size_t calls = 0;
  };
  struct EndCall {
    void operator()(Card* card) const {
      const Lock lock(*mutex);
      --card->calls;
    }
    Mutex* mutex;
  };

  std::unique_ptr<Card, EndCall> begin_call() {
    const Lock lock(mutex_);
    Card& card = *std::ranges::min_element(cards_, {}, &Card::calls);
    ++card.calls;
    return {&card, {&mutex_}};
  }

  Mutex mutex_;  // Guards the counts of calls.
  std::vector<Card> cards_;
};

}  // namespace gpucryptfs
