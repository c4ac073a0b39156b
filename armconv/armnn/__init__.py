"""What is known of Arm NN, and the way to the real thing.

`optimize_model` says what Arm NN does to a file before it runs it, `constraints` states each limit and bug once, and
`costs` what a layer takes. `equivalents` and `precise` hold the layers that workarounds are made of. `device` runs a
file on a board or on the emulator.
"""
