# Compiles the runner on a board, unless its cache has one that works, and starts it.
# It is one compound command, so a shell that gets only a part of it runs nothing.
{
    settings=$(echo "$CXX $CXXFLAGS $LDFLAGS $(uname -m)" | cksum | cut -d ' ' -f 1)
    cache=${ARMCONV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/armconv}
    runner=$cache/runner-@DIGEST@-$settings

    if ! "$runner" --check </dev/null >/dev/null 2>&1; then
        compiler=${CXX:-$(command -v g++ || command -v c++ || command -v clang++)}
        $compiler --version </dev/null >/dev/null 2>&1 || exit @NO_COMPILER@
        partial=$runner.$$
        trap 'rm -f "$partial" "$partial.cpp"' EXIT
        trap 'exit 1' HUP INT PIPE TERM
        mkdir -p "$cache" && cat >"$partial.cpp" <<'END_OF_SOURCE' || exit @NO_CACHE@
@SOURCE@
END_OF_SOURCE
        $compiler -std=c++17 $CXXFLAGS -E "$partial.cpp" </dev/null >/dev/null || exit @NO_HEADERS@
        $compiler @FLAGS@ $CXXFLAGS "$partial.cpp" -o "$partial" $LDFLAGS @LIBRARIES@ </dev/null >&2 || exit @NOT_COMPILED@
        mv "$partial" "$runner"
        rm -f "$partial.cpp"
    fi

    # Not by exec: ssh reports a command that a signal ends as it reports a lost connection.
    "$runner"
    exit
}
