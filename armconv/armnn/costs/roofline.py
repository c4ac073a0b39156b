"""The least time that a kernel takes on the Mali-G610 of an RK3588, by its published rates. None was measured."""

from __future__ import annotations

# LPDDR4X-4266 on 64 bits.
BYTES_PER_NANOSECOND = 34.1
# Four cores at 1 GHz, each with 64 multiply-accumulates of float32 in a cycle. Narrower types are as much quicker.
PRODUCTS_PER_NANOSECOND = 256
# The clock of its Cortex-A76, at one instruction in a cycle. This sets times against counts of instructions.
INSTRUCTIONS_PER_NANOSECOND = 2.4
# The processor spends about 50,000 instructions on queueing a kernel, as `profile --on emulator` shows.
NANOSECONDS_PER_LAUNCH = 50_000 / INSTRUCTIONS_PER_NANOSECOND
