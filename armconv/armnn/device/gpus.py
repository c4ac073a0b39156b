"""The GPUs that the emulator's stand-in Mali can answer as."""

from __future__ import annotations

from armconv.base.frozen import frozen

# Of each driver's extensions, only those that the Compute Library asks for.
_COMMON_EXTENSIONS = ("cl_khr_fp16", "cl_arm_non_uniform_work_group_size", "cl_khr_image2d_from_buffer")
_DOT_PRODUCTS = ("cl_arm_integer_dot_product_int8", "cl_arm_integer_dot_product_accumulate_int8")


@frozen
class Gpu:
    """What a Mali's driver says of it. The Compute Library picks its kernels by these answers."""

    name: str
    version: str
    cores: int
    has_dot_products: bool
    # An image's rows start at multiples of this many pixels.
    pitch_alignment: int

    @property
    def environment(self) -> dict[str, str]:
        """The variables that native/mali.cpp reads."""
        extensions = _COMMON_EXTENSIONS + (_DOT_PRODUCTS if self.has_dot_products else ())
        return {
            "MALI_NAME": self.name,
            "MALI_VERSION": self.version,
            "MALI_CORES": str(self.cores),
            "MALI_EXTENSIONS": " ".join(extensions),
            "MALI_PITCH_ALIGNMENT": str(self.pitch_alignment),
        }


GPUS = {
    "G610": Gpu("Mali-G610 r0p0", "OpenCL 3.0 v1.r38p1", cores=4, has_dot_products=True, pitch_alignment=64),
    "G52": Gpu("Mali-G52 r1p0", "OpenCL 3.0 v1.r38p1", cores=2, has_dot_products=True, pitch_alignment=64),
    "G31": Gpu("Mali-G31 r0p0", "OpenCL 3.0 v1.r38p1", cores=1, has_dot_products=False, pitch_alignment=64),
    "T860": Gpu("Mali-T860", "OpenCL 1.2 v1.r14p0", cores=4, has_dot_products=False, pitch_alignment=16),
}
DEFAULT_GPU = "G610"
