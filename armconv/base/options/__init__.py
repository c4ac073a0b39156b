"""Each option is declared once, as a field of a frozen dataclass for its group.

The declaration checks a value, parses the flag's text and holds the help. The keyword, the flag and the manifest's key
all follow from it. `declaring` has that mechanism, `values` the types of value, and `groups` the options themselves.
Nothing here imports NumPy, so that --help stays quick.
"""
