"""The intermediate representation: the graph and its layers, and how they are built, analysed, rewritten and run."""
