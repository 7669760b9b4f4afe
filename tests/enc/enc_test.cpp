// The real program beside the real `openssl enc`.
#include "tests/support/test_data.hpp"
#include "tests/tools/shell_test.hpp"

namespace gpucryptfs {
namespace {

// $iv carries through all 128 bits after two blocks.
constexpr std::string_view kPrelude = R"sh(
set -e
iv=fffffffffffffffffffffffffffffffe
key() { printf %.$(($1 / 4))s 603deb1015ca71be2b73aef0857d77811f352c073b6108d72d9810a30914dff4; }
flags() { echo "-aes-$1-$2 -K $(key $1)"; [ $2 = ecb ] || echo "-iv $iv"; }
cbc=$(flags 256 cbc) ctr=$(flags 256 ctr)
enc() { gpucryptfs enc "$@"; }
# With OpenSSL's meaning for flags that name no derivation.
like_openssl() { case "$*" in *-pbkdf2* | *-iter*) enc "$@" ;; *) enc -weak-kdf "$@" ;; esac; }
fail() { echo "failed: $*" >&2; exit 1; }
# With these flags, `plain` encrypts to OpenSSL's bytes, and those decrypt.
same() {
  openssl enc "$@" -in plain -out theirs 2>/dev/null || fail openssl "$@"
  like_openssl "$@" -in plain >ours && cmp ours theirs >&2 || fail "$@"
  enc -d "$@" -in theirs >back && cmp back plain >&2 || fail -d "$@"
}
same_through_pipes() {
  cat plain | enc "$@" | cmp - theirs >&2 || fail pipe "$@"
  cat theirs | enc -d "$@" | cmp - plain >&2 || fail pipe -d "$@"
}
# Each reads what the other wrote, for a random salt.
crossed() {
  like_openssl "$@" -in plain | openssl enc -d "$@" 2>/dev/null | cmp - plain >&2 || fail "$@"
  openssl enc "$@" -in plain -out theirs 2>/dev/null
  enc -d "$@" -in theirs | cmp - plain >&2 || fail -d "$@"
}
)sh";

class Enc : public ShellTest {
 protected:
  Enc() { make_data(1000); }

  // `plain` starts as a copy of `data`.
  void make_data(size_t size) {
    for (const char* name : {"data", "plain"}) write_file(home / name, seeded_bytes(size, 1));
  }
  std::string sh(const std::string& script) { return succeed(std::string(kPrelude) + script); }
  void refused(const std::string& script, int status, const std::string& words) {
    expect_refusal(std::string(kPrelude) + script, status, words);
  }
  bool can(const std::string& command) { return run(command).status == 0; }
};

TEST_F(Enc, GivesNistsAnswer) {  // SP 800-38A, F.5.5.
  write_file(home / "plain", hex("6bc1bee22e409f96e93d7e117393172aae2d8a571e03ac9c9eb76fac45af8e51"));
  sh("enc -aes-256-ctr -K $(key 256) -iv f0f1f2f3f4f5f6f7f8f9fafbfcfdfeff -in plain -out ours");
  EXPECT_EQ(read_file(home / "ours"), hex("601ec313775789a5b7a7f504bbf3d228f443e3ca4d62b59aca84e990cacaf5c5"));
}

// A test for each mode, since on a GPU every process takes a while to start.
class EncMode : public Enc, public testing::WithParamInterface<std::string> {
 protected:
  void in_mode(const char* script) { sh(std::string("mode=").append(GetParam()).append("\n").append(script)); }
};

INSTANTIATE_TEST_SUITE_P(, EncMode, testing::Values("ecb", "ctr", "cbc", "cfb"),
                         [](const auto& mode) { return mode.param; });

TEST_P(EncMode, EqualsOpensslWithEveryKeySize) {
  in_mode(R"(for bits in 128 192 256; do
               cp data plain; same $(flags $bits $mode); same -aes-$bits-$mode -nosalt -k word
             done
             for size in 0 1 15 16 17 32; do
               head -c $size data >plain; same $(flags 128 $mode); same_through_pipes $(flags 128 $mode)
             done
             same $(flags 192 $mode) -nopad)");
}

TEST_P(EncMode, EqualsOpensslAcrossChunks) {
  make_data(3 * kMiB + 5);
  in_mode(R"(for size in 1048560 1048575 1048576 3145733; do
               head -c $size data >plain; same $(flags 256 $mode); same_through_pipes $(flags 256 $mode)
             done
             same $(flags 256 $mode) -a; same_through_pipes $(flags 256 $mode) -a)");
}

TEST_F(Enc, EqualsOpensslOnTheGpu) {
  const std::string use_gpu = "unset CUDA_VISIBLE_DEVICES; export GPUCRYPTFS_ENGINE=gpu\n";
  if (!can(use_gpu + "nvidia-smi -L") || can("gpucryptfs --version | grep 'CPU engine only'")) GTEST_SKIP() << "no GPU";
  make_data(13 * kMiB + 5);
  sh(use_gpu + "same $(flags 128 ecb); same $(flags 192 cfb); same $cbc; same $ctr; same_through_pipes $ctr");
}

TEST_F(Enc, DerivesKeysAsOpensslDoes) {
  sh(R"(for flags in '' -pbkdf2 '-iter 3' '-iter 010' '-md md5' '-md sha1 -pbkdf2' '--md=SHA512' '-nosalt -salt' -a \
                     "-iv $iv" "-K $(key 192) -pbkdf2"; do
          crossed -aes-192-cbc -pass pass:word $flags
          same -aes-192-cbc -pass pass:word $flags -S 0011223344556677
        done
        same -aes256 -nosalt -S 0011223344556677 -pass pass:
        same -AES-128-ECB -nosalt -pbkdf2 -pass pass:
        same -aes128 -S 1 -iv 0 -k -e -pass pass:loses
        same -aes128 -S 001122334455667788 -iv ${iv}00 -k word
        openssl enc -aes128 -pbkdf2 -S 0011223344556677 -k word -P >theirs
        enc -aes128 -pbkdf2 -S 0011223344556677 -k word -P | cmp - theirs
        enc -aes128 -iter 1 -k word -in plain -out one; enc -aes128 -iter 1 -k word -in plain -out two
        if cmp -s one two; then fail the salt repeats; fi)");
}

TEST_F(Enc, EncryptsWithTheOneRoundDerivationOnlyIfItIsNamed) {
  for (const char* flags : {"-k word", "-pass pass:word -md sha512", "-k word -iv $iv", "-d -e -k word", ""}) {
    refused(std::string("enc -aes128 -in plain -out new ") + flags, 2, "add -iter 600000");
  }
  refused("enc -aes128 -k word -weak-kdf -iter 5 -in plain", 2, "one derivation");
  sh(R"(enc -aes128 -k word -weak-kdf -in plain -out ours
        enc -d -aes128 -k word -weak-kdf -in ours | cmp - plain
        enc -d -aes128 -k word -in ours | cmp - plain)");
}

TEST_F(Enc, EncryptsWithNoPasswordThatIsEmptyOrCutShortByAccident) {
  sh(R"(printf 'long password\n' | iconv -t UTF-16 >wide; echo >blank)");
  const std::string encrypt = "export EMPTY=; enc -aes128 -iter 1 -in plain -out new ";
  refused(encrypt + "-pass file:wide", 2, "first zero byte");
  for (const char* source : {"-pass file:blank", "-pass env:EMPTY", "-k ''"}) refused(encrypt + source, 2, "is empty");
  sh(R"(for name in wide blank; do
          openssl enc -aes128 -iter 1 -pass file:$name -in plain | enc -d -aes128 -iter 1 -pass file:$name | cmp - plain
        done)");
}

TEST_F(Enc, PrintsNoKeyIntoTheData) {
  sh(R"(same $cbc
        for output in - /dev/stdout; do
          enc $cbc -p -in plain -out $output 2>shown | cmp - theirs; grep -q ^key= shown
        done
        enc $cbc -p -in plain -out ours | cmp - shown)");
}

TEST_F(Enc, ReadsPasswordsAsOpensslDoes) {
  using namespace std::string_literals;
  for (const std::string& text : {"word\nmore"s, "word"s, " word \r\n"s, "\n"s, "\xef\xbb\xbfse\xcc\x81same\n"s,
                                  "\xff\xfew\0o\0\n\0"s, std::string(1022, 'x') + "\n", std::string(3000, 'x')}) {
    save("pw", text);
    sh(R"sh(export WORD="$(tr -d '\0' <pw)"
            for source in file:pw stdin fd:3 env:WORD; do
              openssl enc -aes128 -nosalt -iter 1 -pass $source -P <pw 3<pw >theirs
              enc -aes128 -nosalt -iter 1 -pass $source -P <pw 3<pw | cmp - theirs >&2 || fail $source
            done)sh");
  }
  sh(R"(same -aes128 -nosalt -k word; (echo word; cat plain) >both
        enc -aes128 -weak-kdf -nosalt -pass stdin <both | cmp - theirs
        cat both | enc -aes128 -weak-kdf -nosalt -pass stdin | cmp - theirs)");
}

// A GPU could take the whole pause to start, and leave no time for a progress bar.
TEST_F(Enc, AsksOnTheTerminalAndShowsProgressThere) {
  if (!can("script -qec true /dev/null")) GTEST_SKIP() << "script cannot make a terminal";
  const std::string shown = sh(R"sh(same -aes128 -nosalt -iter 1 -k word
    (sleep 0.3; echo word; echo word) | script -qec "(head -c 99 plain; sleep 1.5; tail -c +100 plain) |
      gpucryptfs enc -aes128 -nosalt -iter 1 -out asked --engine cpu" /dev/null
    cmp asked theirs)sh");
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "Repeat the password", shown);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "\rencrypting  ", shown);
}

TEST_F(Enc, WritesOpensslsBase64AndReadsAnyLineLength) {
  sh(R"(for size in 0 1 2 47 48 49 96 1000; do head -c $size data >plain; same $ctr -a; same $ctr -base64 -A; done
        openssl enc $ctr -in plain -out binary
        for width in 0 1 63 76; do base64 -w $width binary | enc -d $ctr -a | cmp - plain; done
        (printf '\357\273\277\n'; base64 binary | sed 's/^/  /; s/$/\r/') | enc -d $ctr -a | cmp - plain)");
}

TEST_F(Enc, DecryptsRanges) {
  make_data(2 * kMiB + 21);
  sh(R"(for mode in ecb ctr cbc cfb; do
          flags="-aes-128-$mode -iter 1 -k word"; openssl enc $flags -in plain -out theirs
          for range in 0:0 0:1 15:2 16:16 33:1048600 2097150:18 2097170:99 2097173:1 9999999:5; do
            offset=${range%:*} length=${range#*:}
            tail -c +$((offset + 1)) plain | head -c $length >part
            enc -d $flags --offset $offset --length $length -in theirs >ours; cmp ours part
            cat theirs | enc -d $flags --offset $offset --length $length >ours; cmp ours part
          done
        done
        tail -c 21 plain >part; enc -d $flags --offset 2M -in theirs | cmp - part)");
}

TEST_F(Enc, ReadsOnlyWhatARangeNeeds) {  // Reading through the hole would outlast the test.
  sh(R"(same $cbc; truncate -s 1T huge; printf '\377%.0s' $(seq 15) >>huge; printf '\376' >>huge; cat theirs >>huge
        truncate -s 2T huge
        enc -d $cbc -in huge --offset 1099511627792 --length 1000 | cmp - plain)");
}

TEST_F(Enc, PassesOnAStreamThatPauses) {
  sh(R"(same $cbc; : >ours
        (head -c 100 plain; until [ -s ours ]; do sleep 0.02; done; tail -c +101 plain) | enc $cbc >ours
        cmp ours theirs)");
}

TEST_F(Enc, ReadsFilesThatMisstateTheirSize) {
  sh("cat /proc/version >plain; same $ctr; enc $ctr -in /proc/version | cmp - theirs");
}

TEST_F(Enc, RefusesBadInputAndSparesTheOutput) {
  sh(R"(echo precious >old; ln plain link; : >empty; same $cbc; head -c 1001 theirs >cut; head -c 992 theirs >blocks
        enc $cbc -a -in plain -out text; head -c 102 text >cut.txt; (echo 'see:'; cat text) >bad.txt
        enc -aes128 -iter 1 -k word -a -in plain -out salted.txt)");
  struct Case {
    const char* command;
    int status;
    const char* words;
  };
  for (const auto& [command, status, words] :
       std::initializer_list<Case>{{"enc -d $cbc -in cut", 4, "is cut"},
                                   {"cat cut | enc -d $cbc", 4, "is cut"},
                                   {"enc -d $cbc -in empty", 4, "is cut"},
                                   {"enc -d $cbc -in blocks", 12, "bad padding"},
                                   {"cat blocks | enc -d $cbc", 12, "bad padding"},
                                   {"enc -d $cbc -a -in cut.txt", 4, "is cut"},
                                   {"enc -d $cbc -a -in bad.txt", 4, "byte 4 is ':'"},
                                   {"enc -d -aes128 -k word -in empty", 4, "too short"},
                                   {"enc -d -aes128 -k word -in plain", 1, "Salted__"},
                                   {"enc -d -aes128 -k word -in salted.txt", 1, "add -a"},
                                   {"enc $cbc -nopad -in plain", 1, "whole blocks"},
                                   {"enc $cbc -K $(key 128)", 2, "64 hex digits, not 32"},
                                   {"enc $cbc -K $(key 248)zz", 2, "-K is not hex"},
                                   {"enc $cbc -iv 0x12", 2, "-iv is not hex"},
                                   {"enc -aes128 -K $(key 128)", 2, "needs -iv"},
                                   {"enc $cbc -aes-256-gcm", 2, "unknown option '-aes-256-gcm'"},
                                   {"enc $cbc plain", 2, "unexpected argument"},
                                   {"enc -k word", 2, "no cipher"},
                                   {"enc -aes128 -k word -iter 0", 2, "-iter"},
                                   {"enc -aes128 -k word -md none", 2, "unknown digest"},
                                   {"enc -aes128 -pbkdf2 -pass word", 2, "pass:PASSWORD"},
                                   {"enc -aes128 -pbkdf2 -pass file:empty", 2, "holds no password"},
                                   {"enc -aes128 -pbkdf2 -pass env:UNSET_NAME", 2, "is not set"},
                                   {"setsid -w gpucryptfs enc -aes128 -pbkdf2", 2, "no terminal"},
                                   {"enc $cbc --offset 1", 2, "add -d"},
                                   {"enc $cbc -in absent", 1, "No such file"},
                                   {"enc $cbc -in .", 1, "Is a directory"},
                                   {"enc $cbc -in plain --engine gpu", 1, "cannot use the GPU"},
                                   {"ulimit -f 1; enc $cbc -in plain", 1, "File too large"}}) {
    for (const char* output : {" -out old", " -out new"}) refused(std::string(command) + output, status, words);
  }
  refused("enc $cbc -in plain -out link", 2, "same file");
  refused("enc $cbc -out plain <plain", 2, "same file");
  refused("enc $cbc -in plain >>plain", 2, "same file");
  refused("enc $cbc -in plain >/dev/full", 1, "No space left");
  refused("enc $cbc -in plain -out absent/new", 1, "No such file");
  refused("enc $cbc -in", 2, "needs a value");
}

TEST_F(Enc, WritesTmpfsInParallelAndSurvivesItFilling) {
  if (!can("mkdir small && unshare -rm mount -t tmpfs none small")) GTEST_SKIP() << "cannot mount a tmpfs";
  make_data(7 * kMiB + 5);
  save("inner", std::string(kPrelude) + R"sh(mount -t tmpfs -o size=10m none small
    for mode in ctr cbc; do
      flags="-aes-256-$mode -iter 1 -k word"
      enc $flags -in plain -out small/out; openssl enc -d $flags -in small/out | cmp - plain
      mv small/out ours; enc -d $flags -in ours --offset 5 -out small/out; tail -c +6 plain | cmp - small/out
      rm small/out
    done
    cp plain small/old
    for name in old new; do
      status=0; enc $ctr -in plain -out small/$name 2>errors || status=$?
      [ $status = 1 ] && grep -q 'No space left' errors || fail status $status
    done
    cmp plain small/old; [ "$(ls -A small)" = old ])sh");
  sh("unshare -rm sh inner");
}

TEST_F(Enc, KeepsModesLinksAndPipes) {
  EXPECT_EQ(sh(R"(same $cbc; umask 022; mkdir d; echo old >d/file; chmod 640 d/file
                  ln -s file d/link; ln -s new d/dangling; mkfifo d/pipe
                  enc $cbc -in plain -out d/link; cmp d/file theirs
                  enc $cbc -in plain -out d/dangling; cmp d/new theirs
                  enc $cbc -in plain -out d/pipe & cmp d/pipe theirs; wait
                  enc $cbc -in - -out /dev/stdout <plain | cmp - theirs
                  cd d; stat -c '%n %A' $(ls -A))"),
            "dangling lrwxrwxrwx\nfile -rw-r-----\nlink lrwxrwxrwx\nnew -rw-r--r--\npipe prw-r--r--\n");
}

TEST_F(Enc, ADecryptedFileInheritsNoAcl) {
  if (!can("mkdir d && setfacl -d -m u:1234:rwx d")) GTEST_SKIP() << "cannot set an ACL";
  EXPECT_EQ(sh("same $cbc; enc -d $cbc -in theirs -out d/new; getfacl -c d/new"),
            "user::rw-\ngroup::---\nother::---\n\n");
}

// The pipe holds less than is written to it, so the output has been begun by then.
constexpr std::string_view kFileAppears = R"sh(
  gpucryptfs enc $ctr -in pipe -out d/out 2>errors & exec 3>pipe
  head -c 3000000 /dev/zero >&3; echo precious >d/out; exec 3>&-
  if wait $!; then fail it passed; fi
  grep -q 'exists already' errors; cat d/out; ls -A d)sh";

TEST_F(Enc, SparesAFileThatAppearsMeanwhile) {
  EXPECT_EQ(sh("mkdir d; mkfifo pipe" + std::string(kFileAppears)), "precious\nout\n");
}

TEST_F(Enc, LeavesNothingWhenEnded) {
  EXPECT_EQ(sh(R"(mkdir d; mkfifo pipe; gpucryptfs enc $ctr -in pipe -out d/out & exec 3>pipe
                  head -c 3000000 /dev/zero >&3; kill $!; wait; ls -A d)"),
            "");
}

// Without /proc a file with no name could not be linked, so this is the way of filesystems that have no O_TMPFILE.
TEST_F(Enc, RemovesAHiddenFileAfterAnErrorOrASignal) {
  if (kIsSanitized) GTEST_SKIP() << "a sanitizer needs /proc";
  if (!can("unshare -rm mount -t tmpfs none /proc")) GTEST_SKIP() << "cannot mount a tmpfs";
  save("inner", std::string(kPrelude) + R"sh(mount -t tmpfs none /proc; mkdir d; mkfifo pipe
    same $cbc; enc $cbc -in plain -out d/out
    if enc -d $cbc -in plain -out d/out; then fail a cut file passed; fi
    gpucryptfs enc $ctr -in pipe -out d/out & exec 3>pipe
    head -c 3000000 /dev/zero >&3; ls -A d | wc -l; kill $!; wait; cmp d/out theirs; ls -A d)sh");
  EXPECT_EQ(sh("GPUCRYPTFS_ENGINE=cpu unshare -rm sh inner"), "2\nout\n");  // CUDA needs /proc.
}

TEST_F(Enc, RemovesTheHiddenFileOfAKilledRunButNotOfALiveOne) {
  if (kIsSanitized) GTEST_SKIP() << "a sanitizer needs /proc";
  if (!can("unshare -rm mount -t tmpfs none /proc")) GTEST_SKIP() << "cannot mount a tmpfs";
  save("inner", std::string(kPrelude) + R"sh(mount -t tmpfs none /proc; mkdir d; mkfifo pipe
    gpucryptfs enc $ctr -in pipe -out d/out & exec 3>pipe
    head -c 3000000 /dev/zero >&3; enc $ctr -in plain -out d/out; ls -A d | wc -l
    kill -KILL $!; wait; exec 3>&-; rm d/out)sh" +
                    std::string(kFileAppears));
  EXPECT_EQ(sh("GPUCRYPTFS_ENGINE=cpu unshare -rm sh inner"), "2\nprecious\nout\n");
}

TEST_F(Enc, HelpWarnsOfTampering) {
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "detect no tampering", sh("enc -help"));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "openssl enc", sh("gpucryptfs --help"));
}

}  // namespace
}  // namespace gpucryptfs
