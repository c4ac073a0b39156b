# Defines `compile OUTPUT`, which builds one source against this machine's Arm NN, or exits with what is missing.
# It is one compound command, so a shell that gets only a part of it runs nothing.
compile() {
    compiler=${CXX:-$(command -v g++ || command -v c++ || command -v clang++)}
    $compiler --version </dev/null >/dev/null 2>&1 || exit @NO_COMPILER@
    partial=$1.$$
    trap 'rm -f "$partial" "$partial.cpp"' EXIT
    trap 'exit 1' HUP INT PIPE TERM
    mkdir -p "$(dirname "$1")" && cat >"$partial.cpp" <<'END_OF_SOURCE' || exit @NO_CACHE@
@SOURCE@
END_OF_SOURCE
    $compiler -std=c++17 $CXXFLAGS -E "$partial.cpp" </dev/null >/dev/null || exit @NO_HEADERS@
    # Arm NN builds its reader of files into both, and a machine may have either.
    for reader in armnnSerializer armnnDeserializer ''; do
        [ -n "$reader" ] || exit @NO_READER@
        $compiler $CXXFLAGS -shared -o "$partial" $LDFLAGS -l$reader </dev/null >/dev/null 2>&1 && break
    done
    $compiler @FLAGS@ $CXXFLAGS "$partial.cpp" -o "$partial" $LDFLAGS -larmnn -l$reader -ldl </dev/null >&2 || exit @NOT_COMPILED@
    mv "$partial" "$1"
    rm -f "$partial.cpp"
}
