"""The peak memory of a program, from the texts in /proc."""

from armconv.armnn.device.process_memory import peak_bytes_in

STATUS = "Name:\trunner\nVmPeak:\t  900000 kB\nVmHWM:\t    5000 kB\nVmRSS:\t    4000 kB\n"


def mapping(start, resident_kb, name=""):
    return f"{start:x}-{start + 2**24:x} rw-p 00000000 00:00 0    {name}\nSize:  16384 kB\nRss:  {resident_kb} kB\n"


def test_on_a_board_every_mapping_counts():
    smaps = mapping(0xAAAA_0000_0000, 1000, "[heap]") + mapping(0xFFFF_8000_0000, 3000, "/usr/lib/libarmnn.so.33")
    assert peak_bytes_in(STATUS, smaps) == 5000 * 1024


def test_what_qemu_itself_holds_is_left_out():
    emulated = mapping(0x55_0000_0000, 2500) + mapping(0x55_0200_0000, 500, "/usr/lib/libarmnn.so.33")
    qemu = mapping(0x7F00_0000_0000, 300, "/usr/bin/qemu-aarch64") + mapping(0x7F10_0000_0000, 700)
    assert peak_bytes_in(STATUS, emulated + qemu) == 4000 * 1024


def test_a_system_that_does_not_tell_has_no_peak():
    assert peak_bytes_in("", "") is None
