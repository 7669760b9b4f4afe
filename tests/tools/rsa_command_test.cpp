// The `rsa` commands against the `openssl` program.
#include "tests/tools/shell_test.hpp"

namespace gpucryptfs {
namespace {

const std::string kOaep = " -pkeyopt rsa_padding_mode:oaep -pkeyopt rsa_oaep_md:sha256 -pkeyopt rsa_mgf1_md:sha256";

class RsaCommands : public ShellTest {
 protected:
  RsaCommands() { succeed("gpucryptfs rsa keygen --bits 2048 --out key && openssl pkey -in key -pubout -out public"); }

  void make_with_openssl(const std::string& options) {
    succeed("openssl genpkey -out other " + options + " 2>/dev/null");
  }
};

TEST_F(RsaCommands, KeygenWritesAPrivateFileThatOpenSslAccepts) {
  EXPECT_EQ(succeed("openssl pkey -in key -check -noout; stat -c %a key"), "Key is valid\n600\n");
  succeed("ln -s nowhere link");
  expect_refusal("gpucryptfs rsa keygen --out key", 1, "'key' exists already");
  expect_refusal("gpucryptfs rsa keygen --out link", 1, "'link' exists already");
  expect_refusal("gpucryptfs rsa keygen --bits 2048 --out no/key", 1, "cannot write 'no/key'");
  expect_refusal("gpucryptfs rsa keygen --bits 2000 --out new", 2, "2000 bits");
  expect_refusal("gpucryptfs rsa keygen --engine gpu --out new", 1, "cannot use the GPU");
  expect_refusal("gpucryptfs rsa keygen", 2, "--out is required");
}

TEST_F(RsaCommands, MessagesPassBothWays) {
  succeed(
      "openssl pkey -in key -traditional -out old && openssl rsa -in key -RSAPublicKey_out -out old.public "
      "2>/dev/null");
  for (const std::string& message : {std::string(), std::string("\0a\n", 3), std::string(190, '\xff')}) {
    save("message", message);
    for (const std::string key : {"key", "public", "old", "old.public"}) {
      succeed("gpucryptfs rsa encrypt <message >sealed --key " + key);
      EXPECT_EQ(succeed("openssl pkeyutl -decrypt -inkey key -in sealed" + kOaep), message);
    }
    succeed("openssl pkeyutl -encrypt -pubin -inkey public -in message -out sealed" + kOaep);
    for (const std::string key : {"key", "old"})
      EXPECT_EQ(succeed("gpucryptfs rsa decrypt <sealed --key " + key), message);
  }
}

TEST_F(RsaCommands, KeysAreReadAsOtherToolsSaveThem) {
  succeed(
      "openssl req -new -x509 -key key -subj /CN=test -out cert; echo message | gpucryptfs rsa encrypt --key key "
      ">sealed");
  for (const std::string saving :
       {"cat cert key", "cat public key cert", "openssl pkey -in key -text", "openssl pkey -in key -outform DER",
        "openssl pkcs8 -topk8 -nocrypt -in key -outform DER", R"(printf '\357\273\277'; sed 's/$/\r/' key)",
        "iconv -t UTF-16 key", R"(tr '\n' '\r' <key)", "echo 'key: |'; sed 's/^/  /' key", "head -c -1 key",
        "openssl pkcs12 -export -inkey key -in cert -passout pass: | openssl pkcs12 -noenc -passin pass:"}) {
    EXPECT_EQ(succeed("(" + saving + ") >saved; gpucryptfs rsa decrypt --key saved <sealed"), "message\n") << saving;
  }
  for (const std::string saving : {"cat cert public", "openssl pkey -in key -pubout -outform DER",
                                   "openssl rsa -in key -RSAPublicKey_out -outform DER"}) {
    succeed("(" + saving + ") >saved; echo other | gpucryptfs rsa encrypt --key saved >sealed");
    EXPECT_EQ(succeed("gpucryptfs rsa decrypt --key key <sealed"), "other\n") << saving;
  }
}

TEST_F(RsaCommands, AnotherFormatIsNamed) {
  succeed("openssl req -new -x509 -key key -subj /CN=test -out cert");
  for (const auto& [saving, words] : std::initializer_list<std::pair<std::string, std::string>>{
           {"cat cert", "is a certificate;"},
           {"openssl x509 -in cert -outform DER", "is a certificate;"},
           {"openssl req -new -key key -subj /CN=test", "is a certificate request"},
           {"openssl pkcs12 -export -inkey key -in cert -passout pass:word", "PKCS #12"},
           {"openssl ecparam -name prime256v1 -genkey", "its type is EC"},
           {"openssl pkcs8 -topk8 -in key -outform DER -passout pass:word", "has a password"},
           {"cat cert public; openssl rsa -in key -traditional -aes128 -passout pass:word", "has a password"},
           {"printf -- '-----%s OPENSSH PRIVATE KEY-----\\nb3BlbnNzaC1rZXktdjEA\\n' BEGIN END",
            "an OpenSSH private key"},
           {"echo ssh-rsa AAAAB3NzaC1yc2E me@here", "an SSH public key"},
           {R"(echo '{"kty": "RSA"}')", "JSON Web Key"}}) {
    succeed("(" + saving + ") >saved");
    expect_refusal("gpucryptfs rsa decrypt --key saved", 2, words);
  }
  succeed("(cat cert public; sed 5d key) >saved");
  expect_refusal("gpucryptfs rsa decrypt --key saved", 4, "no well-formed key");
}

TEST_F(RsaCommands, BadMessagesAreRefused) {
  expect_refusal("head -c 191 /dev/zero | gpucryptfs rsa encrypt --key key", 2, "takes 190 bytes at most");
  expect_refusal("head -c 255 /dev/zero | gpucryptfs rsa decrypt --key key", 4, "too short");
  expect_refusal("gpucryptfs rsa decrypt --key key </dev/zero", 4, "too long");
  save("ones", std::string(256, '\xff'));
  expect_refusal("gpucryptfs rsa decrypt --key key <ones", 4, "cannot decrypt");
  expect_refusal("echo a | openssl pkeyutl -encrypt -inkey key | gpucryptfs rsa decrypt --key key", 4,
                 "cannot decrypt");
  make_with_openssl("-algorithm RSA");
  succeed("echo a | gpucryptfs rsa encrypt --key other >sealed");
  EXPECT_EQ(succeed("gpucryptfs rsa decrypt --key other <sealed"), "a\n");
  expect_refusal("gpucryptfs rsa decrypt --key key <sealed", 4, "another key");
}

TEST_F(RsaCommands, BadKeysAreRefused) {
  const auto expect_bad_key = [&](const std::string& key, int status, const std::string& words) {
    expect_refusal("gpucryptfs rsa decrypt </dev/null --key " + key, status, words);
  };
  expect_refusal("gpucryptfs rsa encrypt", 2, "--key is required");
  expect_bad_key("missing", 1, "cannot open 'missing'");
  expect_bad_key("/dev/zero", 2, "too large");
  expect_bad_key("/dev/null", 4, "no well-formed key");
  expect_bad_key("public", 2, "only a public key");
  succeed("sed 5d key >cut && openssl pkey -in key -aes256 -passout pass:word -out locked");
  expect_bad_key("cut", 4, "no well-formed key");
  expect_bad_key("locked", 2, "has a password");
  // These lines lie within n, p, d mod p-1, d mod q-1 and 1/q mod p.
  for (const int line : {4, 15, 20, 23, 26}) {
    succeed("sed '" + std::to_string(line) + "s/^\\(.\\{20\\}\\).\\{8\\}/\\1Changed0/' key >changed");
    expect_bad_key("changed", 4, "do not match");
  }
  for (const auto& [options, words] : {std::pair{"-algorithm ED25519", "its type is ED25519"},
                                       {"-algorithm RSA -pkeyopt rsa_keygen_bits:768", "768 bits"},
                                       {"-algorithm RSA -pkeyopt rsa_keygen_pubexp:3", "not 65537"},
                                       {"-algorithm RSA -pkeyopt rsa_keygen_primes:3", "more than two primes"}}) {
    make_with_openssl(options);
    expect_bad_key("other", 2, words);
  }
}

}  // namespace
}  // namespace gpucryptfs
