#include "tools/cli/mount_facts.hpp"

#include "daemon/process/status.hpp"

namespace gpucryptfs {
namespace {

Facts facts_of(const WorkDone& work) {
  return Facts()
      .number("bytes_encrypted", work.bytes_encrypted)
      .number("bytes_decrypted", work.bytes_decrypted)
      .number("rsa_public_operations", work.rsa_public_operations)
      .number("rsa_private_operations", work.rsa_private_operations);
}

Facts facts_of(const VaultMount& mount, const MountStatus& status) {
  Facts facts;
  facts.text("vault", mount.vault.native())
      .text("mount_point", mount.mount_point.native())
      .number("pid", status.process_id)
      .flag("read_only", status.read_only)
      .text("writes", status.direct_writes ? "direct" : "cached")
      .text("cipher", status.cipher)
      .number("rsa_bits", status.rsa_bits)
      .number("key_generation", status.key_generation)
      .text("key_fingerprint", status.key_fingerprint);
  add_engine_facts(facts, status.engine);
  return facts.text("streams", status.engine.streams == Side::gpu ? "gpu" : "cpu")
      .text("reason_for_streams", status.engine.reason_for_streams)
      .group("on_gpu", facts_of(status.engine.on_gpu))
      .group("on_cpu", facts_of(status.engine.on_cpu))
      .number("left_markers", status.left_markers)
      .number("cached_inodes", status.cached_inodes)
      .number("peak_buffer_bytes", status.peak_buffer_bytes)
      .number("peak_gpu_bytes", status.peak_gpu_bytes);
}

}  // namespace

void add_engine_facts(Facts& facts, const EngineReport& engine) {
  facts.text("engine", name_of(engine.choice));
  if (engine.gpu_name.empty()) {
    facts.none("gpu").text("reason_for_no_gpu", engine.reason_for_no_gpu);
  } else {
    facts.text("gpu", engine.gpu_name);
  }
}

Facts facts_of_mount_at(const std::string& mount_point) {
  const VaultMount mount = mount_at(mount_point);
  return facts_of(mount, query_status(mount));
}

std::optional<Facts> facts_of_mount_of(const std::string& vault_path) {
  const std::optional<LiveMount> mount = find_mount_of(vault_path);
  if (!mount) return std::nullopt;
  return facts_of(mount->entry, mount->status);
}

}  // namespace gpucryptfs
