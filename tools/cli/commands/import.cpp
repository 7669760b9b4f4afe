#include "tools/cli/tree_job.hpp"
#include "tools/cli/vault_reader.hpp"
#include "vault/transfer/transfer.hpp"

namespace gpucryptfs {
namespace {

class ImportCommand final : public Command {
 public:
  explicit ImportCommand(Arguments& arguments) : reader_(arguments) {
    arguments.positional("SOURCE", source_, "The file or directory to copy");
    arguments.optional_positional("PATH", path_, "Its path in the vault (default: its last name)");
    arguments.json_flag(json_);
  }

  void run() override {
    check_import_source(source_);
    Vault& vault = reader_.open({.writable = true});
    TreeJob job("importing");
    job.run([&](TreeReport& report) { import_tree(vault, source_, path_, report); }, json_, "imported",
            "run 'gpucryptfs fsck'");
  }

 private:
  VaultReader reader_;
  std::string source_;
  std::string path_;
  bool json_ = false;
};

const Registered<ImportCommand> registered({.name = "import",
                                            .summary = "Copy a file or a tree into a vault, with no mount",
                                            .example = "gpucryptfs import vault ~/photos archive/photos"});

}  // namespace
}  // namespace gpucryptfs
