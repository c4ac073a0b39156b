"""armconv.Session. `opening` finds it an engine: the loader's library, a runner, or else `reference`.

A board imports this to start an application. So nothing here imports a parser, the compiler or the layers at the top.
"""
