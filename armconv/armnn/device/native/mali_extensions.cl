// What a Mali's compiler has and the PC's lacks. mali_host.py puts this before the source of every kernel.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

// An image shares the memory of a buffer, so it is the ImageHeader of mali.cpp. A pixel has four channels.
typedef struct { long distance, pitch, width, height; } mali_image;
#define image2d_t __global const mali_image*
#define __read_only
#define __write_only

// Outside the image a read gives zeros, and a write does nothing.
#define MALI_IS_INSIDE(image, at) (at.x >= 0 && at.y >= 0 && at.x < image->width && at.y < image->height)
#define MALI_ROW(Channel, image, at) ((__global Channel*)((__global char*)image + image->distance + image->pitch * at.y))
#define MALI_IMAGE_FUNCTIONS(Channel)                                                                   \
    static Channel##4 mali_read_##Channel(image2d_t image, int2 at) {                                   \
        return MALI_IS_INSIDE(image, at) ? vload4(at.x, MALI_ROW(Channel, image, at)) : (Channel##4)0;  \
    }                                                                                                   \
    static void mali_write_##Channel(image2d_t image, int2 at, Channel##4 pixel) {                      \
        if (MALI_IS_INSIDE(image, at)) vstore4(pixel, at.x, MALI_ROW(Channel, image, at));              \
    }
MALI_IMAGE_FUNCTIONS(float)
MALI_IMAGE_FUNCTIONS(half)
#define read_imagef mali_read_float
#define read_imageh mali_read_half
#define write_imagef mali_write_float
#define write_imageh mali_write_half

// Intel's compiler defines this without all of its functions.
#undef cl_khr_integer_dot_product

// The Compute Library defines this if the device lists the extension.
#ifdef ARM_COMPUTE_OPENCL_DOT8_ENABLED
#define cl_arm_integer_dot_product_int8 1
#define cl_arm_integer_dot_product_accumulate_int8 1
#define MALI_DOT_PRODUCTS(Sum, Bytes)                                                       \
    static Sum __attribute__((overloadable)) arm_dot(Bytes a, Bytes b) {                    \
        return (Sum)a.x * b.x + (Sum)a.y * b.y + (Sum)a.z * b.z + (Sum)a.w * b.w;           \
    }                                                                                       \
    static Sum __attribute__((overloadable)) arm_dot_acc(Bytes a, Bytes b, Sum sum) {       \
        return sum + arm_dot(a, b);                                                         \
    }
MALI_DOT_PRODUCTS(int, char4)
MALI_DOT_PRODUCTS(uint, uchar4)
#endif
#line 1
