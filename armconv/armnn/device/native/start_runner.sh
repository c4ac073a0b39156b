# Compiles the runner on a board, unless its cache has one that works, and starts it. compile.sh comes first.
{
    settings=$(echo "$CXX $CXXFLAGS $LDFLAGS $(uname -m)" | cksum | cut -d ' ' -f 1)
    cache=${ARMCONV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/armconv}
    runner=$cache/runner-@DIGEST@-$settings
    "$runner" --check </dev/null >/dev/null 2>&1 || compile "$runner"

    # Not by exec: ssh reports a command that a signal ends as it reports a lost connection.
    "$runner"
    exit
}
