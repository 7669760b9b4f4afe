#include "crypto/modular_engine.hpp"

#include <openssl/err.h>

#include "crypto/openssl_key.hpp"

namespace gpucryptfs {
namespace {

constexpr std::string_view kModularAction = "cannot do modular arithmetic";

// One item's numbers, and the operations on them.
class Calculator {
 public:
  void compute(const ModularWork& work, size_t index) {
    const int size = static_cast<int>(work.moduli.size());
    const auto load = [&](ByteView numbers, const OpenSslNumber& number) {
      check_openssl(BN_bin2bn(&numbers[index * size], size, number.get()) != nullptr ? 1 : 0, kModularAction);
    };
    load(work.moduli.numbers, modulus_);
    load(work.left, left_);
    load(work.right, right_);
    apply(work.operation);
    check_openssl(BN_bn2binpad(result_.get(), &work.outputs[index * size], size), kModularAction);
  }

 private:
  static OpenSslNumber make_number() { return own<BN_clear_free>(BN_secure_new(), kModularAction); }

  void apply(ModularOperation operation) {
    switch (operation) {
      case ModularOperation::multiply:
      case ModularOperation::barrett_multiply:
        return multiply(left_, right_);
      case ModularOperation::power:
      case ModularOperation::barrett_power:
        return raise();
      case ModularOperation::invert:
        return invert();
      case ModularOperation::witness:
        return check_openssl(BN_set_word(result_.get(), passes_round() ? 1 : 0), kModularAction);
    }
  }

  void multiply(const OpenSslNumber& first, const OpenSslNumber& second) {
    check_openssl(BN_mod_mul(result_.get(), first.get(), second.get(), modulus_.get(), scratch_.get()), kModularAction);
  }

  void raise() {
    check_openssl(BN_is_odd(modulus_.get()) != 0
                      ? BN_mod_exp_mont_consttime(result_.get(), left_.get(), right_.get(), modulus_.get(),
                                                  scratch_.get(), nullptr)
                      : BN_mod_exp(result_.get(), left_.get(), right_.get(), modulus_.get(), scratch_.get()),
                  kModularAction);
  }

  void invert() {
    if (BN_mod_inverse(result_.get(), left_.get(), modulus_.get(), scratch_.get()) != nullptr) return;
    if (ERR_GET_REASON(ERR_peek_last_error()) != BN_R_NO_INVERSE) check_openssl(0, kModularAction);
    ERR_clear_error();
    BN_zero(result_.get());
  }

  // FIPS 186-5, B.3.1, step 4. OpenSSL's own test chooses its number of rounds itself.
  bool passes_round() {
    const OpenSslNumber minus_one = make_number();
    check_openssl(BN_sub(minus_one.get(), modulus_.get(), BN_value_one()), kModularAction);
    int twos = 1;
    while (BN_is_bit_set(minus_one.get(), twos) == 0) ++twos;
    check_openssl(BN_rshift(right_.get(), minus_one.get(), twos), kModularAction);
    raise();
    if (BN_is_one(result_.get()) != 0) return true;
    for (; twos > 0; --twos) {
      if (BN_cmp(result_.get(), minus_one.get()) == 0) return true;
      multiply(result_, result_);
    }
    return false;
  }

  Owned<BN_CTX, BN_CTX_free> scratch_ = own<BN_CTX_free>(BN_CTX_secure_new(), kModularAction);
  OpenSslNumber modulus_ = make_number();
  OpenSslNumber left_ = make_number();
  OpenSslNumber right_ = make_number();
  OpenSslNumber result_ = make_number();
};

class CpuModular final : public ModularEngine {
 public:
  void compute(const ModularWork& work) override {
    Calculator calculator;
    for (size_t i = 0; i < work.count(); ++i) calculator.compute(work, i);
  }
};

}  // namespace

std::unique_ptr<ModularEngine> make_cpu_modular() { return std::make_unique<CpuModular>(); }

}  // namespace gpucryptfs
