#include "common/interruption.hpp"
#include "trees/copy.hpp"
#include "trees/host/host_paths.hpp"
#include "vault/live/live_sink.hpp"
#include "vault/transfer/transfer.hpp"

namespace gpucryptfs {
namespace {

namespace fs = std::filesystem;

std::string base_name_of(HostTree& source) {
  if (!source.base_name().empty()) return source.base_name();
  throw usage_error(quote(source.path_of(source.root().node)) + " has no base name to use in the vault; give a PATH");
}

// Makes the directory at `path` and its parents, where they are missing.
NodePtr reach_directory(Tree& tree, const fs::path& path) {
  NodePtr directory = tree.root();
  fs::path reached;
  for (const fs::path& name : path.relative_path()) {
    if (name.empty()) continue;
    reached /= name;
    find_or_make_directory(tree, directory, name.native(), 0777);
    directory = tree.resolve(reached.native() + "/").node;
  }
  return directory;
}

bool is_directory_in(Tree& tree, const std::string& path) {
  try {
    return S_ISDIR(tree.resolve(path).attributes.st_mode);
  } catch (const Error& error) {
    if (error.error_number() != ENOENT) throw;
    return false;
  }
}

CopyRules import_rules(HostTree& source, const VaultDirectories& own, TreeReport& report) {
  const auto takes = [&](const WalkedEntry& walked) {
    const PlainNodePtr& node = walked.entry.node;
    // If these symlinks were stored, their names would be taken for a run that follows them.
    if (!S_ISDIR(walked.entry.attributes.st_mode)) return !HostTree::leads_out(node);
    const DescriptorPtr directory = HostTree::descriptor_of(node);
    if (own.include(directory->get())) {
      report.add({.path = walked.path.text(), .message = "left out, since it is the vault itself"});
      return false;
    }
    if (HostTree::is_followed(node)) own.check_outside(directory->get(), "what it leads to");
    // Its copy would get a mode that keeps a second run out.
    check_os(open_directory(directory->get()).get(), "cannot list it");
    return true;
  };
  return {.takes = takes, .takes_put_off = [&] { return source.judge_symlinks(); }};
}

}  // namespace

void import_tree(Vault& vault, HostTree& source, const std::string& path, TreeReport& report) {
  Tree& tree = vault.tree();
  const VaultDirectories own(vault.path());
  const PlainEntry top = source.root();
  own.check_outside(HostTree::descriptor_of(top.node)->get(), quote(source.path_of(top.node)));
  const bool is_directory = S_ISDIR(top.attributes.st_mode);

  fs::path target = path.empty() ? base_name_of(source) : path;
  if (!is_directory && !path.empty() && (!target.has_filename() || is_directory_in(tree, path))) {
    target /= base_name_of(source);
  } else if (is_directory && is_directory_in(tree, target)) {
    target /= ".";
  } else if (!target.has_filename()) {
    target = target.parent_path();
  }
  if (!is_directory) refuse_partial_name(target.filename().native());
  const DeferredSignals signals;
  try {
    const NodePtr directory = reach_directory(tree, target.parent_path());
    const std::string name = target.filename();
    if (name != "." && tree.lookup(directory, name)) {
      throw Error(quote(target.native()) + " exists in the vault; give another PATH", Failure::failed, EEXIST);
    }
    LiveSink sink(vault, directory);
    copy_tree(source, top, sink, name, import_rules(source, own, report), report);
  } catch (const Interrupted&) {
    vault.close();  // Or its marker would stay, as after a crash.
    throw;
  }
  vault.close();
}

}  // namespace gpucryptfs
