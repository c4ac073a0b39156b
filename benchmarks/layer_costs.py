"""Measures the tables of costs that come with armconv, and rewrites them: python -m benchmarks.layer_costs

It needs `armconv device install --gpu`, and the release 20.08 too, and takes about six minutes.
"""

import re

from armconv.api.device_calibration import measure_table
from armconv.armnn.costs import shipped
from armconv.armnn.costs.keys import ALL_KEYS, TypeClass
from armconv.armnn.device.options import DeviceOptions

# The entries that a dot product changes.
PRODUCTS_OF_8_BITS = [
    key
    for key in ALL_KEYS
    if key.type_class is not TypeClass.FLOAT and re.search("convolution|depthwise|connected|matmul", key.work_class)
]
TABLES = {
    shipped.USUAL: (DeviceOptions(on="emulator:23.08", backends="CpuAcc,GpuAcc"), ALL_KEYS),
    shipped.OLD_LIBRARY: (DeviceOptions(on="emulator:20.08"), ALL_KEYS),
    shipped.ARMV8_0: (DeviceOptions(on="emulator:A72", backends="CpuAcc"), PRODUCTS_OF_8_BITS),
}


def main() -> None:
    for path, (options, keys) in TABLES.items():
        table = measure_table(options, keys)
        path.write_text(table.to_json(), encoding="utf-8")
        print(f"{path.name}: {len(table.cpu)} entries for the processor and {len(table.gpu)} for the GPU", flush=True)


if __name__ == "__main__":
    main()
