"""Runs .armnn files on the real Arm NN: on the emulator, on this machine, or on a board over ssh.

`connecting.connect` starts native/runner.cpp there, and gives the `Runner` that talks to it. `library` runs a
file in this process instead. Both load it through native/loader/, as the starter does.
"""
