"""Integers that may outgrow the 32 bits that Arm NN computes with."""
