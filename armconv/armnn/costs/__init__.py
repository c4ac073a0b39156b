"""What a layer costs on the device. `python -m benchmarks.layer_costs` measures table.json on the emulator."""
