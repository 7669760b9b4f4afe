// What the key sets of the live tree and of backups share.
#pragma once

#include <set>

#include "keywrap/generation_keys.hpp"

namespace gpucryptfs {

class RewrappingKeySet : public KeySet, public InLockedMemory {
 public:
  struct Fixed {
    uint32_t id = 0;
    PageMode page_mode = PageMode::aes_256_gcm;
    bool trusts_format_1 = false;
    std::set<uint32_t> retired_generations{};
  };
  RewrappingKeySet(Fixed fixed, Epochs epochs, Generations generations)
      : fixed_(std::move(fixed)),
        generations_(std::move(generations)),
        epochs_(std::make_shared<const Epochs>(std::move(epochs))) {}

  [[nodiscard]] uint32_t id() const override { return fixed_.id; }
  [[nodiscard]] PageMode page_mode() const override { return fixed_.page_mode; }
  [[nodiscard]] size_t wrapped_size() const override { return generations_.rbegin()->second.wrapped_size(); }
  [[nodiscard]] bool trusts_format_1() const override { return fixed_.trusts_format_1; }
  [[nodiscard]] std::shared_ptr<const Epochs> epochs() const override { return source_ ? source_->epochs() : epochs_; }
  bool look_for_new_epochs() override { return source_ && source_->look_for_new_epochs(); }
  EpochPtr hold_newest_epoch() override { return source_ ? source_->hold_newest_epoch() : epochs_->back(); }
  void end_holds_by(std::function<void()> flush) override {
    if (source_) source_->end_holds_by(std::move(flush));
  }
  // Without this the epochs never change. Call it before any other thread has the key set.
  void follow(std::shared_ptr<EpochSource> source) { source_ = std::move(source); }
  [[nodiscard]] const std::shared_ptr<EpochSource>& epoch_source() const { return source_; }

  [[nodiscard]] bool is_retired(uint32_t generation) const override {
    return fixed_.retired_generations.contains(generation);
  }
  [[nodiscard]] uint32_t newest_generation() const override { return generations_.rbegin()->first; }
  [[nodiscard]] std::optional<Key256> header_key(uint32_t generation) const override {
    const auto found = generations_.find(generation);
    return found == generations_.end() ? std::nullopt : std::optional(found->second.header_key());
  }

  std::vector<std::optional<WrappedSecret>> rewrap(std::span<const WrappedSecret> wrapped) override;

 protected:
  const Fixed fixed_;
  Generations generations_;

 private:
  const std::shared_ptr<const Epochs> epochs_;
  std::shared_ptr<EpochSource> source_;
};

}  // namespace gpucryptfs
